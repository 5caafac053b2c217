"""Builds the data for the report's scripts. Books are referenced by row index."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from bookdim_pipeline.core.significance import Z_95, compute_critical_ratio
from bookdim_pipeline.gems.neighbours import SIMILAR_BOOK_COUNT
from bookdim_pipeline.missing_scores import MissingScoreExplainer, Score
from bookdim_pipeline.report.book_content import BookContent
from bookdim_pipeline.report.catalogue import (
    APPEAL_COLUMNS,
    ENTROPY_COLUMNS,
    ENTROPY_SCORES,
    Catalogue,
    build_url_keys,
)
from bookdim_pipeline.report.like_thresholds import list_like_thresholds
from bookdim_pipeline.report.pick_payload import build_pick_payload
from bookdim_pipeline.report.review_maps import build_review_maps
from bookdim_pipeline.report.serialization import Column
from bookdim_pipeline.report.topic_payload import build_topic_payload
from bookdim_pipeline.schemas.metadata import EntropyAttributes
from bookdim_pipeline.settings.model import ListedConfig
from bookdim_pipeline.storage.arrays import to_array
from bookdim_pipeline.storage.tables import Table

# These columns need fewer decimals than their branch's scores.
_DECIMALS = {
    **dict.fromkeys(("n_reviews", "n_used", "n_ratings", "times_rated"), 0),
    **dict.fromkeys(("like_count", "excluded_count"), 0),
    **dict.fromkeys(("order2_dimensions", "polarisation", "average_rating", "mean_stars"), 2),
    **dict.fromkeys(("mean", *(f"factor_{n}" for n in range(1, 6))), 3),
}


class Payload:
    def __init__(
        self,
        tables: Mapping[str, Table],
        catalogue: Catalogue,
        config: ListedConfig,
        content: BookContent,
        explainer: MissingScoreExplainer,
    ) -> None:
        self._tables = tables
        self._books = catalogue.books.assign(language=content.load_languages())
        self._explainer = explainer
        self._config = config
        self.metadata: dict[str, Any] = {"omitted_count": catalogue.omitted_count}
        self.columns: dict[str, Column] = {}
        self._add_names()
        self._add_content(content)
        # For each score that no book has, the reason.
        self.metadata["run_reasons"] = {
            score: reason.sentence
            for score in ("entropy", "appeal")
            if (reason := explainer.explain_run(score))
        }
        if "book_entropy" in tables:
            self._add_entropy()
        if "book_appeal" in tables:
            self._add_appeal()
            metadata, columns = build_pick_payload(tables, self._books.index)
            self.metadata |= metadata
            self.columns |= columns

    def _add_names(self) -> None:
        self.metadata["keys"] = self._books.index.tolist()
        self.metadata["titles"] = self._books["title"].fillna("").tolist()
        for name in ("author", "genre", "language"):
            self._add_category_column(name)

    def _add_content(self, content: BookContent) -> None:
        tags = content.load_tags()
        descriptions = content.load_descriptions()
        self.metadata |= {
            "tags": tags.names,
            "max_tags_per_book": tags.max_count,
            "descriptions": descriptions.text_by_row,
        }
        is_omitted = np.bincount(descriptions.omitted_rows, minlength=len(self._books))
        self.columns |= {
            "tag_count": (tags.counts, 0),
            "tag_index": (tags.indices, 0),
            "is_description_omitted": (is_omitted, 0),
        }

    def _add_missing_score_reasons(self, score: Score) -> None:
        rows, reasons = self._explainer.explain_books(score, self._books["book_id"].tolist())
        frame = rows.to_pandas()
        indices = pd.Series(frame["reason_index"].array, build_url_keys(frame)).astype(float)
        self.metadata[f"{score}_reasons"] = [reason.sentence for reason in reasons]
        self.columns[f"{score}_reason"] = (indices.reindex(self._books.index), 0)

    def _add_category_column(self, name: str) -> None:
        codes, categories = pd.factorize(self._books[name].replace("", None))
        self.metadata[f"{name}s"] = categories.tolist()
        self.columns[name] = (_replace_negatives_with_nan(codes), 0)

    def _add_numeric_columns(self, names: list[str], decimals: int) -> None:
        for name in names:
            values = self._books[name].to_numpy(float, na_value=np.nan)
            self.columns[name] = (values, _DECIMALS.get(name, decimals))

    def _add_entropy(self) -> None:
        books = self._books
        table = self._tables["book_entropy"]
        self._add_numeric_columns(ENTROPY_COLUMNS, 5)
        self._add_numeric_columns([f"{score}_rank" for score in ENTROPY_SCORES], 0)
        self._add_numeric_columns(["is_unscored"], 0)
        has_quotes = self._config.quotes
        with ThreadPoolExecutor(1) as executor:  # Python builds the maps while DuckDB runs.
            review_maps = executor.submit(build_review_maps, self._tables, books, has_quotes)
            self._add_missing_score_reasons("entropy")
        self.columns["work"] = (
            _replace_negatives_with_nan(books.index.get_indexer(books["work_id"])),
            0,
        )
        row_indices = pd.Series(np.arange(len(books)), books["book_id"])[
            books["n_used"].notna().array
        ]
        self._add_similar_books("similar_by_reviews", row_indices, ["reviews"])
        diagnostics = self._tables["entropy_diagnostics"].read().to_pylist()
        book_count = int(table.read_frame(["entropy"])["entropy"].count())
        min_dof = self._config.draw_size - 1
        self.metadata["entropy"] = {
            "headline": table.read_attributes(EntropyAttributes).ranking_column,
            "count": book_count,
            "pair_critical_ratio": compute_critical_ratio(2, min_dof),
            "ranking_critical_ratio": compute_critical_ratio(book_count, min_dof),
            "draw_size": self._config.draw_size,
            "rating_verdicts": {
                row["score"]: row["verdict"] for row in diagnostics if row["against"] == "rating"
            },
            "review_maps": review_maps.result(),
            **build_topic_payload(self._tables["book_topics"], row_indices, has_quotes),
        }

    def _add_similar_books(self, name: str, rows: "pd.Series[int]", bases: list[str]) -> None:
        """Add SIMILAR_BOOK_COUNT rows per book, and their shared readers. `rows` is by book id."""
        pairs = self._tables["similar_books"].read().filter(pc.field("basis").isin(bases))
        pairs = pairs.filter(pc.field("rank") <= SIMILAR_BOOK_COUNT).to_pandas()
        source_rows = rows.reindex(pairs["book_id"]).to_numpy()
        pairs = pairs[np.isfinite(source_rows)]
        indices = source_rows[np.isfinite(source_rows)].astype(int) * SIMILAR_BOOK_COUNT
        for column_name, values in (
            (name, rows.reindex(pairs["similar_id"])),
            (f"{name}_shared", pairs["shared_readers"].where(pairs["basis"] == "readers")),
        ):
            column = np.full(len(self._books) * SIMILAR_BOOK_COUNT, np.nan)
            column[indices + pairs["rank"].to_numpy() - 1] = values
            self.columns[column_name] = (column, 0)

    def _add_appeal(self) -> None:
        table = self._tables["book_appeal"]
        self._add_numeric_columns(APPEAL_COLUMNS, 4)
        self._add_numeric_columns(["gem", "appeal_rank"], 0)
        self._add_missing_score_reasons("appeal")
        row_indices = pd.Series(np.arange(len(self._books)), self._books.index)
        self._add_similar_books("comparable", row_indices, ["readers", "content"])
        thresholds = list_like_thresholds(self._tables, self._config)
        curves = to_array(table.read(["appeal_curve"])["appeal_curve"])
        is_rated = self._books["appeal_row"].notna().to_numpy()
        appeal_indices = self._books["appeal_row"].fillna(0).to_numpy(int)
        for curve_index in (
            threshold["step"] for threshold in thresholds if threshold["step"] is not None
        ):
            self.columns[f"curve_{curve_index}"] = (
                np.where(is_rated, curves[appeal_indices, curve_index], np.nan),
                4,
            )
        gem_count = self._tables["hidden_gems"].metadata.row_count
        self.metadata["appeal"] = {
            "count": table.metadata.row_count,
            "gem_count": gem_count,
            "interval_width_in_errors": 2 * Z_95,
            "pair_critical_ratio": compute_critical_ratio(2),
            "ranking_critical_ratio": compute_critical_ratio(gem_count or table.metadata.row_count),
            "thresholds": thresholds,
        }


def _replace_negatives_with_nan(rows: np.ndarray) -> np.ndarray:
    return np.where(rows >= 0, rows, np.nan)
