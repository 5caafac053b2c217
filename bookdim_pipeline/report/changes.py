"""Builds the report's list of changes since the previous run."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ranking_changes import NOISE, list_ranking_changes
from bookdim_pipeline.storage.tables import Table

TOP_COUNT = 100


def describe_changes(
    baseline_tables: Mapping[str, Table], tables: Mapping[str, Table], books: pd.DataFrame
) -> dict[str, Any] | None:
    """Return each common ranking's changes, or None if the runs have no ranking to compare.

    Args:
        baseline_tables: The score tables of the previous run, by name.
        tables: The tables of this run, by name.
        books: The catalogue's frame, which has the URL key of each book.
    """
    try:
        changes = list_ranking_changes(baseline_tables, tables, TOP_COUNT)
    except (BookdimError, KeyError) as error:  # A table is corrupt, or lacks a column.
        progress.emit_warning(f"The report does not list changes since the previous run: {error}")
        return None
    if changes is None:
        return None
    rankings = {}
    for ranking, table_name, rank_column, id_marker in (
        ("entropy", "book_entropy", "entropy", "n_used"),
        ("gems", "hidden_gems", "rank", "n_ratings"),
    ):
        versions = [run[table_name] for run in (baseline_tables, tables) if table_name in run]
        ranked_counts = [table.read_frame([rank_column])[rank_column].count() for table in versions]
        if len(versions) < 2 or not any(ranked_counts):
            continue
        # An edition can have the id of a work, so the rows with a value in `id_marker` come first.
        ids = books.sort_values(id_marker)["book_id"].drop_duplicates()
        rows = changes[changes["ranking"] == ranking]
        rows = rows.assign(key=rows["book_id"].map(pd.Series(ids.index, ids)))
        records = rows.astype(object).where(rows.notna(), None).to_dict("records")
        rankings[ranking] = {
            "significant": [record for record in records if record["cause"] != NOISE],
            "within_noise": [record for record in records if record["cause"] == NOISE],
        }
    return {"top_count": TOP_COUNT, "rankings": rankings} if rankings else None
