"""Permutation tests of the association between a label and outcomes, given review length.

Review length confounds mention counts. Outcomes are therefore regressed on log length, and
labels are exchanged only between reviews of similar length.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaincc

from bookdim_pipeline.core.types import Floats

MAX_STRATA = 5
# The ratio of lengths that a stratum of `permute_counts` spans. Quantiles would separate books
# whose reviews differ only slightly in length.
STRATUM_LENGTH_RATIO = 1.5
MIN_STRATUM_SIZE = 15
MIN_P_VALUE = 1e-6  # The lower bound of a p-value extrapolated from the gamma tail.


class PermutedSample(NamedTuple):
    """Labels and outcomes at equal review length. Reviews are sorted by length.

    Attributes:
        labels: A column for each review, centred within strata. Row 0 is observed, and each later
            row is a permutation.
        residuals: The outcomes' residuals, with a row for each review.
        label_variation: The residual sum of squares of the labels. `products[0]` divided by it is
            each outcome's regression slope on the label.
    """

    labels: Floats
    residuals: Floats
    label_variation: float

    @property
    def products(self) -> Floats:
        """The cross-product of each row of `labels` with each outcome."""
        return self.labels @ self.residuals


def permute_labels(
    labels: ArrayLike,
    outcomes: ArrayLike,
    lengths: ArrayLike,
    permutation_count: int,
    rng: np.random.Generator,
) -> PermutedSample:
    """Permute the numeric `labels`, and adjust `outcomes`. Every array has a row per review."""
    lengths = np.asarray(lengths, float)
    order = np.lexsort([rng.random(len(lengths)), lengths])  # Input order may follow the labels.
    values = np.column_stack([np.asarray(labels, float), np.asarray(outcomes, float)])[order]
    stratum_count = int(np.clip(len(order) // MIN_STRATUM_SIZE, 1, MAX_STRATA))
    strata = np.arange(len(order)) * stratum_count // len(order)
    log_lengths = np.log1p(lengths[order])
    design = np.column_stack([np.eye(stratum_count)[strata], log_lengths])
    residuals = values - design @ (np.linalg.pinv(design, rtol=1e-9) @ values)
    residuals[np.abs(residuals) < 1e-9] = 0  # A constant outcome must not leave rounding noise.
    permuted_labels = np.tile(values[:, 0], (permutation_count + 1, 1))
    for stratum in np.split(permuted_labels, np.flatnonzero(np.diff(strata)) + 1, axis=1):
        stratum -= stratum[0].mean()
        rng.permuted(stratum[1:], axis=1, out=stratum[1:])
    return PermutedSample(
        permuted_labels, residuals[:, 1:], float(residuals[:, 0] @ residuals[:, 0])
    )


def permute_counts(
    is_counted: NDArray[np.bool_],
    groups: NDArray[np.intp],
    blocks: NDArray[np.intp],
    lengths: NDArray[np.intp],
    permutation_count: int,
    rng: np.random.Generator,
) -> Floats:
    """Permute `is_counted` within each block's strata of length, and count it in each group.

    Every array has a row per review, and `groups` and `blocks` are numbered from 0. A permutation's
    counts are multivariate hypergeometric, so their cost is independent of the review count.

    Returns:
        The counts minus their expectation, indexed by block, permutation and group. Permutation 0
        is observed.
    """
    group_count = groups.max() + 1
    deviations = np.zeros((blocks.max() + 1, permutation_count + 1, group_count))
    length_bins = (np.log1p(lengths) / np.log(STRATUM_LENGTH_RATIO)).astype(int)
    strata = blocks * (length_bins.max() + 1) + length_bins
    order = np.argsort(strata, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        sizes = np.bincount(groups[rows], minlength=group_count)
        counts = np.bincount(groups[rows[is_counted[rows]]], minlength=group_count)
        permuted_counts = rng.multivariate_hypergeometric(
            sizes, int(counts.sum()), permutation_count
        )
        deviations[blocks[rows[0]]] += np.vstack(
            [counts, permuted_counts]
        ) - sizes * counts.sum() / len(rows)
    return deviations


def compute_p_values(statistics: Floats) -> Floats:
    """Return each column's upper-tail p-value. Row 0 is observed, and the rest are permutations."""
    return np.asarray(np.mean(statistics >= statistics[0] - 1e-9, axis=0))


def extrapolate_p_values(statistics: Floats) -> Floats:
    """Return `compute_p_values`, refined where the observed statistic exceeds every permutation.

    A large family of tests needs smaller p-values than the permutations resolve. They are read
    from a gamma distribution with the first three moments of the permuted `statistics`.
    """
    p_values = compute_p_values(statistics)
    is_extreme = (p_values < 1.5 / len(statistics)) & (statistics[1:].std(axis=0) > 0)
    extreme_statistics = statistics[:, is_extreme]
    z_scores = (extreme_statistics - extreme_statistics[1:].mean(axis=0)) / extreme_statistics[
        1:
    ].std(axis=0)
    shape = 4 / np.mean(z_scores[1:] ** 3, axis=0).clip(min=0.1) ** 2
    tail_probabilities = gammaincc(shape, shape + z_scores[0] * np.sqrt(shape))
    p_values[is_extreme] = tail_probabilities.clip(MIN_P_VALUE, 1 / len(statistics))
    return p_values
