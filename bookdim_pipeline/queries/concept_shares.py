"""The share of reviews that raise a concept, with tests between books or groups of reviews.

`reviews` has a row per review, with the columns book_id, title, length and is_match.
"""

import numpy as np
import pandas as pd

from bookdim_pipeline.core.permutation import extrapolate_p_values, permute_counts
from bookdim_pipeline.core.significance import compute_wilson_interval, decide_claims
from bookdim_pipeline.core.types import Floats, Row

PERMUTATION_COUNT = 1999


def compare_books(reviews: pd.DataFrame, rng: np.random.Generator) -> list[Row]:
    """Return a row for each book, which is tested against the other books together."""
    books = pd.factorize(reviews["book_id"])[0]
    (deviations,) = _permute_matches(reviews, books, np.zeros_like(books), rng)
    overall_p = _test_overall(deviations) if books.max() else None
    rows = _build_rows(reviews, books, deviations, ["book_id", "title"])
    return _add_decisions(rows, overall_p, overall_p is not None and _is_significant(overall_p))


def compare_groups(reviews: pd.DataFrame, rng: np.random.Generator) -> list[Row]:
    """Return a row for each book and `group`, which is tested against the book's other groups.

    Several books are preceded by rows that pool them, with no book_id.
    """
    books = pd.factorize(reviews["book_id"])[0]
    groups = reviews["group"].cat.codes.to_numpy(np.intp)
    deviations = _permute_matches(reviews, groups, books, rng)
    columns = ["book_id", "title", "group"]
    rows = []
    for index, book_deviations in enumerate(deviations):
        is_book = books == index
        rows += _build_rows(reviews[is_book], groups[is_book], book_deviations, columns)
    pooled_deviations = deviations.sum(axis=0)
    has_comparison = (reviews.groupby("book_id")["group"].nunique() > 1).any()
    overall_p = _test_overall(pooled_deviations) if has_comparison else None
    is_significant = overall_p is not None and _is_significant(overall_p)
    if len(deviations) == 1:
        return _add_decisions(rows, overall_p, is_significant)
    pooled_reviews = reviews.assign(book_id=None, title=f"all {len(deviations):,} books")
    pooled_rows = _build_rows(pooled_reviews, groups, pooled_deviations, columns)
    # Books may differ in opposite directions, so their own tests do not require the pooled one.
    return _add_decisions(pooled_rows, overall_p, is_significant) + _add_decisions(
        rows, overall_p, True
    )


def _permute_matches(
    reviews: pd.DataFrame, groups: np.ndarray, blocks: np.ndarray, rng: np.random.Generator
) -> Floats:
    is_match = reviews["is_match"].to_numpy()
    return permute_counts(
        is_match, groups, blocks, reviews["length"].to_numpy(), PERMUTATION_COUNT, rng
    )


def _test_overall(deviations: Floats) -> float:
    """Return the p-value of the sum of the groups' squared standardized `deviations`."""
    statistics = np.sum(deviations**2 / (deviations.var(axis=0) + 1e-9), axis=1, keepdims=True)
    return float(extrapolate_p_values(statistics)[0])


def _is_significant(p_value: float) -> bool:
    return bool(decide_claims([p_value]).is_significant[0])


def _build_rows(
    reviews: pd.DataFrame, groups: np.ndarray, deviations: Floats, key_columns: list[str]
) -> list[Row]:
    """Return each group's share. Its `p` is 1 if adjusting for length reverses the difference."""
    p_values = extrapolate_p_values(deviations**2)
    is_match = reviews["is_match"].to_numpy()
    rows = []
    for group in np.unique(groups):
        is_member = groups == group
        review_count = int(is_member.sum())
        match_count = int(is_match[is_member].sum())
        share = match_count / review_count
        share_low, share_high = compute_wilson_interval(match_count, review_count)
        has_same_sign = (share - is_match.mean()) * deviations[0, group] > 0
        rows.append(
            {name: reviews[name].iloc[is_member.argmax()] for name in key_columns}
            | {
                "review_count": review_count,
                "match_count": match_count,
                "share": share,
                "share_low": share_low,
                "share_high": share_high,
                "difference": "higher" if deviations[0, group] > 0 else "lower",
                "p": None if is_member.all() else float(p_values[group] if has_same_sign else 1),
            }
        )
    return rows


def _add_decisions(rows: list[Row], overall_p: float | None, may_differ: bool) -> list[Row]:
    """Add the adjusted p-values to one family of `rows`, and clear insignificant differences."""
    decisions = decide_claims([np.nan if row["p"] is None else row["p"] for row in rows], "fdr")
    return [
        row
        | {
            "difference": row["difference"] if is_significant and may_differ else None,
            "q": None if np.isnan(q) else float(q),
            "overall_p": overall_p,
        }
        for row, q, is_significant in zip(rows, *decisions, strict=True)
    ]
