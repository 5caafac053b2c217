from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, field_validator

from bookdim_pipeline.core.config import Config, ModelConfig, SeedConfig, define_setting
from bookdim_pipeline.embedding.config import EmbeddingConfig


def _split_names(value: Any) -> Any:
    """Convert a comma-separated string, or a list, to a list of lower-case names."""
    names = value.split(",") if isinstance(value, str) else value
    return [str(name).strip().lower() for name in names] if isinstance(names, list) else names


Names = Annotated[list[str], BeforeValidator(_split_names)]


class UnitConfig(Config):
    """Whether works or editions are scored for entropy."""

    join_editions: bool = define_setting(True, "Score a work's editions as one book.")


class GenreConfig(UnitConfig):
    """Which books are scored for entropy."""

    genres: Names = define_setting([], "Top genres to score for entropy. Empty means all.")

    @field_validator("genres")
    @classmethod
    def _normalize_genres(cls, names: list[str]) -> list[str]:
        """Drop empty names. "all" maps to an empty list, which disables the filter."""
        return [] if "all" in names else [name for name in names if name]


class ScreeningConfig(SeedConfig, ModelConfig, UnitConfig):
    """Which reviews are usable."""

    clean_reviews: bool = define_setting(True, "Strip markup and disclaimers, and drop duplicates.")
    keep_shop_sentences: bool = define_setting(
        False, "When cleaning, keep sentences about delivery, price, format and the seller."
    )
    languages: Names = define_setting(
        ["auto"], "ISO codes to keep, or all. auto keeps those on the model card.", min_length=1
    )
    min_characters: int = define_setting(100, "The minimum length of a usable review.", ge=1)
    min_reviews: int = define_setting(15, "The minimum review count of a scored book.", ge=5)


class SelectionConfig(ScreeningConfig):
    """How a book's usable reviews are sampled and masked."""

    remove_names: bool = define_setting(True, "Remove a book's title, author and characters.")
    keep_terms: Names = define_setting([], "Words and phrases that are never removed as names.")
    max_reviews: int = define_setting(200, "The maximum reviews embedded per book.", ge=5, le=5000)
    sampling: Literal["hash", "first"] = define_setting(
        "hash", "Choose reviews by seeded hash, or in file order."
    )


class EncoderConfig(EmbeddingConfig, ScreeningConfig):
    """How reviews are embedded, and which reviews the encoder is validated on."""
