"""Tests of whether the readers who mention a topic rate a book differently from the rest."""

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.core.permutation import compute_p_values, permute_labels
from bookdim_pipeline.core.significance import decide_claims
from bookdim_pipeline.core.types import Floats, Row
from bookdim_pipeline.reviews.rating_thresholds import MAX_HATER_STARS, MIN_LOVER_STARS

PERMUTATION_COUNT = 3999
MIN_SIDE_SIZE = 10  # With fewer lovers or haters, their proportion is null and is not tested.
MIN_RATED_MENTIONS = 4  # A topic with fewer has no mean_stars.


def compute_topic_claims(
    has_topic: NDArray[np.bool_], stars: Floats, lengths: Floats, rng: np.random.Generator
) -> list[Row]:
    """Return the columns of book_topics that relate each topic of one book to its stars.

    All of the book's tests form one family, whose false discovery rate is controlled.

    Args:
        has_topic: A row for each review, and a column for each topic.
        stars: Each review's rating, or NaN.
        lengths: The number of each review's sentences that were searched for topics.
        rng: The source of the permutations.
    """
    is_rated = np.isfinite(stars)
    is_lover = stars >= MIN_LOVER_STARS
    is_hater = stars <= MAX_HATER_STARS
    topic_count = has_topic.shape[1]

    def run_test(labels: NDArray[np.generic], row_mask: NDArray[np.bool_]) -> Floats:
        """Return each topic's p-value, or 1 if adjusting for length reverses its direction."""
        outcomes = has_topic[row_mask]
        values = labels[row_mask].astype(float)
        products = permute_labels(
            values, outcomes, lengths[row_mask], PERMUTATION_COUNT, rng
        ).products
        has_same_sign = products[0] * ((values - values.mean()) @ outcomes) > 0
        return np.where(has_same_sign, compute_p_values(np.abs(products)), 1)

    side_p_values, star_difference_p_values = p_values = np.full((2, topic_count), np.nan)
    if min(is_lover.sum(), is_hater.sum()) >= MIN_SIDE_SIZE:
        side_p_values[:] = run_test(is_lover, is_lover | is_hater)
    has_mean = has_topic[is_rated].sum(axis=0) >= MIN_RATED_MENTIONS
    if has_mean.any():
        star_difference_p_values[has_mean] = run_test(stars, is_rated)[has_mean]
    decisions = decide_claims(p_values.ravel(), "fdr")
    q_values = [None if np.isnan(q) else float(q) for q in decisions.adjusted_p]
    rows = []
    for index, is_mentioned in enumerate(has_topic.T):
        mean_stars = float(stars[is_mentioned & is_rated].mean()) if has_mean[index] else None
        side = None
        if decisions.is_significant[index]:
            side = (
                "lovers"
                if is_mentioned[is_lover].mean() > is_mentioned[is_hater].mean()
                else "haters"
            )
        rows.append(
            {
                "mean_stars": mean_stars,
                "stars_gap": mean_stars and mean_stars - float(np.nanmean(stars)),
                "lovers_share": _compute_side_proportion(is_mentioned[is_lover]),
                "haters_share": _compute_side_proportion(is_mentioned[is_hater]),
                "n_lovers": int(is_lover.sum()),
                "n_haters": int(is_hater.sum()),
                "side_q": q_values[index],
                "significant_side": side,
                "stars_gap_q": q_values[topic_count + index],
                "stars_gap_significant": bool(decisions.is_significant[topic_count + index]),
            }
        )
    return rows


def _compute_side_proportion(mentions: NDArray[np.bool_]) -> float | None:
    return float(mentions.mean()) if len(mentions) >= MIN_SIDE_SIZE else None
