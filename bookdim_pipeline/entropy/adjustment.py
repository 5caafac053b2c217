"""Regression adjustment of entropy for review length and star rating.

The slopes are estimated within books, where the subject is fixed, by contrasting draws of short
and long reviews, and of low and high ratings. A regression across books would also remove real
differences that correlate with length or rating.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bookdim_pipeline.core.spectrum import compute_draw_entropies
from bookdim_pipeline.core.types import Floats

KNOT_CHARACTERS = 600  # Approximately the encoder's token limit, where the length slope changes.
CONTRAST_JITTER = 0.3  # The standard deviation of the noise added to the sort key of each draw.
RIDGE = 1e-3
COVARIATE_COUNT = 3
STARS_COLUMN = 2  # The column index of the rating covariate.


def build_covariates(character_counts: ArrayLike, stars: ArrayLike) -> Floats:
    """Return a row per review: log length below the knot, log length above it, and the rating."""
    log_lengths = np.log(np.maximum(np.asarray(character_counts, float), 1) / KNOT_CHARACTERS)
    return np.column_stack(
        [np.minimum(log_lengths, 0), np.maximum(log_lengths, 0), np.asarray(stars, float)]
    )


def center_covariates(covariates: Floats) -> Floats:
    """Subtract the column means, and impute NaN with 0."""
    return np.nan_to_num(covariates - compute_nan_means(covariates))


def compute_nan_means(matrix: Floats) -> Floats:
    """Return the column means ignoring NaN. An all-NaN column yields NaN without a warning."""
    finite_counts = np.isfinite(matrix).sum(axis=0)
    return np.where(finite_counts > 0, np.nansum(matrix, 0) / np.maximum(finite_counts, 1), np.nan)


def compute_regression_products(
    gram: Floats, covariates: Floats, draw_size: int, rng: np.random.Generator
) -> Floats:
    """Return one book's X'X with X'y as a further column, for covariates X and entropy y.

    Two draws are taken at each extreme of each covariate. Each draw is one observation: the mean
    covariates and the entropy of its reviews.
    """
    centred_covariates = center_covariates(covariates)
    standardized_covariates = (centred_covariates / (centred_covariates.std(axis=0) + 1e-9)).T
    sort_keys = np.concatenate([standardized_covariates, -standardized_covariates] * 2)
    jittered_keys = sort_keys + CONTRAST_JITTER * rng.standard_normal(sort_keys.shape)
    draws = np.argsort(jittered_keys, axis=1)[:, : min(draw_size, len(gram) // 2)]
    observations = np.column_stack(
        [centred_covariates[draws].mean(axis=1), compute_draw_entropies(gram, draws)]
    )
    observations -= observations.mean(axis=0)
    return observations[:, :-1].T @ observations


class Slopes(NamedTuple):
    """The regression coefficients of entropy on the covariates, and their covariance matrix."""

    values: Floats
    covariance: Floats

    @property
    def weights(self) -> Floats:
        """The vector w for which adjusted entropy = (centred covariates, entropy) @ w."""
        return np.append(-self.values, 1)


def fit_slopes(products: Floats) -> Slopes:
    """Fit a ridge regression to the books' stacked results of `compute_regression_products`.

    The covariance is the cluster-robust sandwich estimator, with books as clusters.
    """
    pooled_products = products.sum(axis=0)
    inverse = np.linalg.inv(pooled_products[:, :-1] + RIDGE * np.eye(len(pooled_products)))
    slopes = inverse @ pooled_products[:, -1]
    influences = products @ np.append(-slopes, 1) @ inverse
    return Slopes(slopes, influences.T @ influences * len(products) / max(len(products) - 1, 1))


def compute_corrections(means: Floats, slopes: Slopes) -> tuple[Floats, Floats]:
    """Return each book's additive correction, and its variance due to the estimated `slopes`.

    The correction moves the book's covariate `means` to the mean over books.
    """
    deviations = center_covariates(means)
    variances = np.einsum("bi,ij,bj->b", deviations, slopes.covariance, deviations)
    return -deviations @ slopes.values, variances
