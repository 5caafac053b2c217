"""Significance tests for a difference in entropy or in mean stars between groups of reviews.

In every function, `weights` defines the score as (covariate means, entropy) @ weights, and a
difference is the first group's score minus the second's.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from bookdim_pipeline.core import spectrum
from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.entropy import scores

PERMUTATION_COUNT = 100
MIN_POOLED_BOOKS = 5  # At or above this count, the standard error uses the between-book variance.
type Groups = Sequence[NDArray[np.intp]]  # The review indices of each of two groups.


class Difference(NamedTuple):
    """A difference with its 95% interval and two-sided p-value. Field names are column names."""

    difference: float
    low: float
    high: float
    p: float


class ReviewSample(NamedTuple):
    """The Gram matrix of one book's review embeddings, and each review's covariates."""

    gram: Floats
    values: Floats


def run_t_test(difference: float, standard_error: float, dof: float) -> Difference:
    """Test `difference` against 0 with Student's t on `dof` degrees of freedom."""
    margin = float(stdtrit(dof, 0.975) * standard_error)
    p = 2 * stdtr(dof, -abs(difference) / standard_error) if standard_error else not difference
    return Difference(float(difference), difference - margin, difference + margin, float(p))


def compare_estimates(
    estimates: Floats, standard_errors: Floats, sample_sizes: Sequence[int]
) -> Difference:
    """Run Welch's t-test on two `estimates`, given each independent sample's error and size."""
    variances = standard_errors**2
    denominator = np.sum(variances**2 / scores.get_degrees_of_freedom(sample_sizes))
    dof = variances.sum() ** 2 / (denominator or 1)
    return run_t_test(float(estimates[0] - estimates[1]), float(np.sqrt(variances.sum())), dof or 1)


def estimate_scores(
    books: Sequence[ReviewSample], draw_size: int, weights: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return each book's score at `draw_size`, and its jackknife standard error."""
    estimates, standard_errors = np.empty((2, len(books)))
    for index, (gram, covariates) in enumerate(books):
        draws = spectrum.sample_balanced_draws(len(gram), draw_size, scores.JACKKNIFE_DRAWS, rng)
        entropy = spectrum.estimate_mean_entropy(gram, draw_size, rng)
        covariance = scores.estimate_covariance(gram, covariates, draws)
        estimates[index] = np.append(covariates.mean(axis=0), entropy) @ weights
        standard_errors[index] = np.sqrt(weights @ covariance @ weights)
    return estimates, standard_errors


def compute_group_difference(
    book: ReviewSample, groups: Groups, draw_size: int, weights: Floats, rng: np.random.Generator
) -> float:
    first_scores, second_scores = (
        scores.score_subset(*book, rows, draw_size, rng) for rows in groups
    )
    return float((first_scores - second_scores) @ weights)


def compare_within_books(
    grouped_books: Sequence[tuple[ReviewSample, Groups]],
    draw_size: int,
    weights: Floats,
    rng: np.random.Generator,
) -> Difference:
    """Test the mean group difference of a few books, with a permutation standard error."""
    differences, variances = [], []
    for book, groups in grouped_books:
        pooled_indices = np.concatenate(groups)
        squared_differences = []
        for _ in range(PERMUTATION_COUNT):
            permuted_groups = np.split(rng.permutation(pooled_indices), [len(groups[0])])
            squared_differences.append(
                compute_group_difference(book, permuted_groups, draw_size, weights, rng) ** 2
            )
        variances.append(np.mean(squared_differences))
        differences.append(compute_group_difference(book, groups, draw_size, weights, rng))
    standard_error = float(np.sqrt(sum(variances))) / len(grouped_books)
    return run_t_test(float(np.mean(differences)), standard_error, PERMUTATION_COUNT)


def compare_across_books(differences: Sequence[float]) -> Difference:
    """Run a one-sample t-test on per-book `differences`, treating the books as a random sample."""
    standard_error = float(np.std(differences, ddof=1) / np.sqrt(len(differences)))
    return run_t_test(float(np.mean(differences)), standard_error, len(differences) - 1)


def compare_group_means(first: Floats, second: Floats) -> Difference:
    """Test the difference between two groups' means, averaged over books.

    Each argument has a row per book, with the group's mean, its standard error and its size. Under
    `MIN_POOLED_BOOKS` books, this is Welch's t-test with Satterthwaite's degrees of freedom.
    """
    differences = first[:, 0] - second[:, 0]
    if len(differences) >= MIN_POOLED_BOOKS:
        return compare_across_books(differences.tolist())
    _, standard_errors, sample_sizes = np.concatenate([first, second]).T
    means = np.array([first[:, 0].mean(), second[:, 0].mean()])
    return compare_estimates(means, standard_errors / len(differences), sample_sizes.tolist())
