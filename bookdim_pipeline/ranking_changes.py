"""The changes in the gem and entropy rankings between two runs, and which of them exceed noise."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from bookdim_pipeline.schemas.metadata import EntropyAttributes
from bookdim_pipeline.storage.tables import Table

SIGNIFICANCE_LEVEL = 0.05
MIN_BOOKS_TO_RESCALE = 20
NOISE = "noise"
CHANGE_COLUMNS = [
    *("ranking", "book_id", "title", "author", "change", "cause"),
    *("rank_before", "rank", "score_before", "score", "p"),
]


def list_ranking_changes(
    baseline: Mapping[str, Table], current: Mapping[str, Table], top_count: int
) -> pd.DataFrame | None:
    """Return `list_changes` for each ranking that both runs have, or None if they share none.

    Args:
        baseline: The earlier run's hidden_gems, book_appeal and book_entropy, where it has them.
        current: The same tables of the later run.
        top_count: The number of top ranks that are compared.
    """
    runs = (baseline, current)
    changes = []
    if all("hidden_gems" in run and "book_appeal" in run for run in runs):
        before, after = map(_read_gem_scores, runs)
        changes.append(list_changes(before, after, top_count).assign(ranking="gems"))
    if all("book_entropy" in run for run in runs):
        column = current["book_entropy"].read_attributes(EntropyAttributes).ranking_column
        before, after = (_read_entropy_scores(run["book_entropy"], column) for run in runs)
        changes.append(list_changes(before, after, top_count).assign(ranking="entropy"))
    return pd.concat(changes, ignore_index=True)[CHANGE_COLUMNS] if changes else None


def _read_scores(table: Table, column: str) -> pd.DataFrame:
    column_renames = {column: "score", f"{column}_low": "low", f"{column}_high": "high"}
    frame = table.read_frame(["book_id", "title", "author", *column_renames])
    frame = frame.rename(columns=column_renames).astype(
        dict.fromkeys(column_renames.values(), float)
    )
    return frame.dropna(subset="score").set_index("book_id")


def _read_gem_scores(tables: Mapping[str, Table]) -> pd.DataFrame:
    ranks = tables["hidden_gems"].read_frame(["book_id", "rank"])
    return _read_scores(tables["book_appeal"], "appeal").join(ranks.set_index("book_id"))


def _read_entropy_scores(book_entropy: Table, column: str) -> pd.DataFrame:
    scores = _read_scores(book_entropy, column).sort_index()
    return scores.assign(rank=scores["score"].rank(method="first", ascending=False))


def list_changes(before: pd.DataFrame, after: pd.DataFrame, top_count: int) -> pd.DataFrame:
    """Compare two rankings, indexed by book id, with `score`, `low`, `high` and an optional `rank`.

    A book is returned if it entered or left the top `top_count`, or if it stayed there and its
    score changed significantly. The test treats the two estimates as independent, which is
    conservative where the runs share their data.
    """
    books = after.join(before.add_suffix("_before"), how="outer")
    common_books = books.dropna(subset=["score", "score_before"])
    scale = 1.0
    offset = 0.0
    # Another encoder or like threshold shifts and scales every score, which changes no rank.
    if len(common_books) >= MIN_BOOKS_TO_RESCALE and common_books["score_before"].std() > 0:
        scale = common_books["score"].std() / common_books["score_before"].std()
        offset = common_books["score"].mean() - scale * common_books["score_before"].mean()
    books = books[(books["rank"] <= top_count) | (books["rank_before"] <= top_count)]
    difference = books["score"] - (scale * books["score_before"] + offset)
    widths = np.hypot(
        books["high"] - books["low"], scale * (books["high_before"] - books["low_before"])
    )
    p = 2 * ndtr(-difference.abs() / (widths / (2 * ndtri(0.975))))
    is_significant = p < SIGNIFICANCE_LEVEL
    is_top = books["rank"] <= top_count
    was_top = books["rank_before"] <= top_count
    change = np.select([~was_top, ~is_top, difference > 0], ["entered", "left", "rose"], "fell")
    cause = np.select(
        [books["score_before"].isna(), books["score"].isna(), is_significant],
        ["newly scored", "no longer scored", "score changed"],
        NOISE,
    )
    books = books.assign(
        change=change,
        cause=cause,
        p=p,
        title=books["title"].fillna(books["title_before"]),
        author=books["author"].fillna(books["author_before"]),
    ).astype({"rank": "Int64", "rank_before": "Int64"})
    books = books[(is_top != was_top) | is_significant].reset_index(names="book_id")
    return books.assign(is_noise=books["cause"] == NOISE).sort_values(
        ["is_noise", "rank", "rank_before"]
    )
