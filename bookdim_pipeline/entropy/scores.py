"""The scores of one book, and their sampling errors.

Throughout, `gram` is the Gram matrix of the book's review embeddings, `covariates` has a row per
review, and each row of `draws` holds the review indices of one draw.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from bookdim_pipeline.core import spectrum
from bookdim_pipeline.core.spectrum import DRAW_COUNT, estimate_mean_entropy, sample_balanced_draws
from bookdim_pipeline.core.types import Floats

JACKKNIFE_DRAWS = 4


@dataclass(frozen=True)
class Scores:
    """The diversity scores of one book's reviews, as returned by `score_vectors`.

    A draw is a random subset of `draw_size` reviews. With fewer reviews than that, every field
    except `n_used` and `order2_dimensions` is None.

    Attributes:
        n_used: The number of reviews scored.
        order2_dimensions: The order-2 Vendi score: 1 / the mean squared cosine of distinct pairs
            of reviews, with a jackknife bias correction.
        entropy: The mean over draws of the Shannon entropy of the normalized singular values, in
            nats. It lies between 0 and log(draw_size).
        entropy_low: The lower bound of the 95% confidence interval of `entropy`.
        entropy_high: The upper bound of that interval.
        effective_dimensions: exp(entropy), the effective rank of a draw.
        vendi: The mean over draws of the Vendi score.
        n_directions: The number of significant principal components of a draw, by parallel
            analysis. It is the median of three draws.
        entropy_error: The jackknife standard error of `entropy`.

    Example:
        >>> import numpy as np
        >>> from bookdim_pipeline import api
        >>> scores = api.score_vectors(np.eye(50))  # 50 orthogonal reviews
        >>> scores.n_used, round(scores.entropy, 3), round(scores.effective_dimensions)
        (50, 3.912, 50)
    """

    n_used: int
    order2_dimensions: float
    entropy: float | None = None
    entropy_low: float | None = None
    entropy_high: float | None = None
    effective_dimensions: float | None = None
    vendi: float | None = None
    n_directions: int | None = None
    entropy_error: float | None = None


def compute_influences(gram: Floats, draws: NDArray[np.intp]) -> Floats:
    """Return the jackknife influence of each review on the entropy of its draw.

    A bootstrap is unsuitable, because duplicated rows lower the entropy.
    """
    entropies = spectrum.compute_leave_one_out_entropies(gram, draws)
    return np.asarray((draws.shape[1] - 1) * (entropies.mean(axis=1, keepdims=True) - entropies))


def estimate_covariance(gram: Floats, covariates: Floats, draws: NDArray[np.intp]) -> Floats:
    """Return the sampling covariance matrix of (the means of `covariates`, the entropy).

    The mean over draws is a U-statistic, whose variance is about draw_size / n times that of one
    draw (Hoeffding).
    """
    deviations = covariates[draws] - covariates[draws].mean(axis=1, keepdims=True)
    influences = np.dstack([deviations, compute_influences(gram, draws)]).reshape(draws.size, -1)
    return np.asarray(influences.T @ influences / (draws.size - len(draws)) / len(gram))


def get_degrees_of_freedom(review_count: ArrayLike) -> Floats:
    """Return n - 1. Heavy tails imply fewer, but the jackknife is conservative (Efron and Stein)."""
    return np.asarray(review_count, float) - 1


def compute_margin(standard_error: ArrayLike, review_count: ArrayLike) -> Floats:
    """Return the half-width of a 95% Student's t interval."""
    return np.asarray(stdtrit(get_degrees_of_freedom(review_count), 0.975) * standard_error)


def score_book(
    vectors: Floats, gram: Floats, covariates: Floats, draw_size: int, rng: np.random.Generator
) -> tuple[Scores, Floats | None]:
    """Return the scores and `estimate_covariance`, which is None with under `draw_size` reviews."""
    review_count = len(gram)
    order2_dimensions = spectrum.compute_order2_dimensions(gram)
    if review_count < draw_size:
        return Scores(review_count, order2_dimensions), None
    draws = sample_balanced_draws(review_count, draw_size, DRAW_COUNT, rng)
    eigenvalues = spectrum.compute_eigenvalues(gram, draws)
    entropy = float(spectrum.compute_shannon_entropy(np.sqrt(eigenvalues)).mean())
    covariance = estimate_covariance(gram, covariates, draws[:JACKKNIFE_DRAWS])
    standard_error = float(np.sqrt(covariance[-1, -1]))
    margin = float(compute_margin(standard_error, review_count))
    scores = Scores(
        n_used=review_count,
        order2_dimensions=order2_dimensions,
        entropy=entropy,
        entropy_low=max(entropy - margin, 0.0),
        entropy_high=min(entropy + margin, max(float(np.log(draw_size)), entropy)),
        effective_dimensions=float(np.exp(entropy)),
        vendi=float(np.exp(spectrum.compute_shannon_entropy(eigenvalues)).mean()),
        n_directions=_count_median_directions(vectors, draws),
        entropy_error=standard_error,
    )
    return scores, covariance


def _count_median_directions(vectors: Floats, draws: NDArray[np.intp]) -> int:
    """Return the median over the first three draws. The third matters only if two differ."""
    counts = [spectrum.count_significant_directions(vectors[draw]) for draw in draws[:2]]
    if len({*counts}) > 1:
        counts.append(spectrum.count_significant_directions(vectors[draws[2]]))
    return sorted(counts)[len(counts) // 2]


def score_halves(
    gram: Floats, covariates: Floats, draw_size: int, rng: np.random.Generator
) -> Floats | None:
    """Return `score_subset` of two random halves, or None if a half is smaller than `draw_size`."""
    half_size = len(gram) // 2
    if half_size < draw_size:
        return None
    halves = rng.permutation(len(gram))[: 2 * half_size].reshape(2, half_size)
    return np.stack([score_subset(gram, covariates, rows, draw_size, rng) for rows in halves])


def score_subset(
    gram: Floats, covariates: Floats, rows: np.ndarray, draw_size: int, rng: np.random.Generator
) -> Floats:
    """Return the means of `covariates`, followed by the entropy, for the reviews at `rows`."""
    entropy = estimate_mean_entropy(gram[np.ix_(rows, rows)], draw_size, rng, DRAW_COUNT // 4)
    return np.append(covariates[rows].mean(axis=0), entropy)
