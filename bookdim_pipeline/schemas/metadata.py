"""Typed records for the metadata that each table stores in its parquet footer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self


def _store_as(key: str, default: Any) -> Any:
    """Declare a field whose footer key differs from its name. Footer keys never change."""
    return field(default_factory=lambda: default, metadata={"key": key})


@dataclass(frozen=True, kw_only=True)
class FooterRecord:
    """A record that is stored as a JSON object."""

    @classmethod
    def from_footer(cls, footer: Mapping[str, Any]) -> Self:
        """Build the record. Unknown keys are ignored, and missing keys take their defaults."""
        keys = cls._get_footer_keys()
        return cls(**{name: footer[key] for name, key in keys.items() if key in footer})

    def to_footer(self) -> dict[str, Any]:
        return {key: getattr(self, name) for name, key in self._get_footer_keys().items()}

    @classmethod
    def _get_footer_keys(cls) -> dict[str, str]:
        return {item.name: item.metadata.get("key", item.name) for item in fields(cls)}


@dataclass(frozen=True, kw_only=True)
class TableAttributes(FooterRecord):
    """The attributes that any table may have. Subclasses add those of specific tables."""

    # The time budget ended the step early. The table is usable, and the next run rebuilds it.
    is_partial: bool = _store_as("provisional", False)
    is_deferred: bool = False  # The time budget skipped the step, so the table is also empty.
    # Text columns from the `keep_columns` setting, in addition to the schema's columns.
    extra_columns: Sequence[str] = _store_as("adds_columns", ())


@dataclass(frozen=True, kw_only=True)
class TableMetadata(FooterRecord):
    """The provenance of one parquet file. It is in the footer, so it is written with the rows."""

    cache_key: str = _store_as("recipe", "")  # hash of the code version, config and inputs
    content_hash: str = _store_as("identity", "")  # of the rows and `content_attributes`
    counts: Mapping[str, int] = field(default_factory=dict)  # input, kept and dropped rows
    encoded_attributes: Mapping[str, Any] = _store_as("facts", {})
    row_count: int = _store_as("rows", 0)

    def get_attributes[T: TableAttributes](self, record_type: type[T]) -> T:
        return record_type.from_footer(self.encoded_attributes)

    @property
    def content_attributes(self) -> dict[str, Any]:
        """The encoded attributes, except `embedded_count`, which depends on the vector cache."""
        return {key: value for key, value in self.encoded_attributes.items() if key != "embedded"}

    @property
    def is_partial(self) -> bool:
        return self.get_attributes(TableAttributes).is_partial


@dataclass(frozen=True, kw_only=True)
class DumpAttributes(TableAttributes):
    """The attributes of dump_files."""

    content_and_path_hash: str = _store_as("inputs", "")
    content_hash: str = _store_as("content", "")
    staged_files: Sequence[str] = _store_as("staged", ())
    review_columns: Sequence[str] = _store_as("kept_columns", ())  # `extra_columns` of reviews
    ignored_files: Mapping[str, str] = _store_as("ignored", {})  # path -> reason
    is_synthetic: bool = _store_as("invented", False)


@dataclass(frozen=True, kw_only=True)
class GenreAttributes(TableAttributes):
    """The attributes of genre_books."""

    genres: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class SampleAttributes(TableAttributes):
    """The attributes of a shard of selected_reviews."""

    unscored_reasons: Mapping[str, str] = _store_as("unscored", {})  # book_id -> reason
    keep_terms: Sequence[str] = ()  # the setting with which names were masked


@dataclass(frozen=True, kw_only=True)
class EmbeddingAttributes(SampleAttributes):
    """The attributes of a shard of review_embeddings."""

    embedded_count: int = _store_as("embedded", 0)  # reviews that were not in the vector cache


@dataclass(frozen=True, kw_only=True)
class EncoderAttributes(TableAttributes):
    """The attributes of encoder: the request and the sample of its backend selection."""

    request_hash: str = _store_as("question", "")
    sample_keys: Sequence[int] = _store_as("sample", ())


@dataclass(frozen=True, kw_only=True)
class EntropyAttributes(TableAttributes):
    """The attributes of entropy_shards and book_entropy."""

    draw_size: int = 0
    ranking_column: str = _store_as("headline", "entropy")


@dataclass(frozen=True, kw_only=True)
class TopicAttributes(TableAttributes):
    """The attributes of book_topics and review_topics."""

    book_ids: Sequence[str] = _store_as("books", ())  # processed books, with or without topics
    fingerprints: Mapping[str, str] = _store_as("fingerprints", {})  # book_id -> hash of its inputs


@dataclass(frozen=True, kw_only=True)
class RatingModelAttributes(TableAttributes):
    """The attributes of rating_model: the parameters that belong to no book."""

    engine: str = ""
    mean: float = 0
    noise: float = 0
    prior_weights: Sequence[Any] = _store_as("weights", ())
    prior_precision: Sequence[Any] = _store_as("precision", ())


@dataclass(frozen=True, kw_only=True)
class CalibrationAttributes(TableAttributes):
    """The attributes of appeal_rehearsal."""

    axis_count: int = _store_as("axes", 0)  # principal axes that are stronger than noise


@dataclass(frozen=True, kw_only=True)
class AppealAttributes(CalibrationAttributes):
    """The attributes of book_appeal."""

    like_description: str = _store_as("bar", "")  # completes "readers who would ..."
    like_percentile: float = _store_as("percentile", 0)


@dataclass(frozen=True, kw_only=True)
class EvaluationAttributes(TableAttributes):
    """The age of a backtest or cross-validation, which a refresh may keep."""

    evaluation_date: str = ""  # ISO 8601, in UTC
    rating_count: int = 0  # the rows of ratings on that date
    rating_sketch: Sequence[int] = ()  # their lowest hashes
    lineage_hash: str = ""  # of the code versions and settings that it depends on
    changed_fraction: float | None = None  # of the ratings since then; None unless it was kept


@dataclass(frozen=True, kw_only=True)
class BacktestAttributes(TableAttributes):
    """The attributes of backtest."""

    empty_reason: str = _store_as("note", "")


@dataclass(frozen=True, kw_only=True)
class RankerAttributes(TableAttributes):
    """The attributes of book_links."""

    ranker_parameters: Mapping[str, Any] = _store_as("blend", {})


@dataclass(frozen=True, kw_only=True)
class GemAttributes(TableAttributes):
    """The attributes of hidden_gems."""

    definition: str = ""
    empty_reason: str = _store_as("why_none", "no book qualifies")


@dataclass(frozen=True, kw_only=True)
class RunAttributes(TableAttributes):
    """The attributes of row_counts."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
