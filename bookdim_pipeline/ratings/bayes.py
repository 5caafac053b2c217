"""Bayesian matrix factorization by Gibbs sampling.

The model follows Salakhutdinov and Mnih (2008), with prior means that are regressions on side
information, as in Macau (Simm et al., 2017). All precisions are sampled, so none needs tuning.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from threadpoolctl import threadpool_limits

from bookdim_pipeline.core.simd import allocate_aligned
from bookdim_pipeline.ratings import kernels, reference_kernel
from bookdim_pipeline.ratings.data import (
    CsrMatrix,
    FactorModel,
    Floats32,
    Ints32,
    LatentFactors,
    Ratings,
    ReaderPrior,
    build_csr_matrix,
)
from bookdim_pipeline.ratings.implicit_embedding import build_book_features, build_reader_features

RANK = kernels.WIDTH - 2  # The Numba kernel's rank. Any other rank uses the reference kernel.
# A reader's row is (factors, bias, 1) and a book's is (factors, 1, bias), so that their dot
# product is the centred rating.
READER_BIAS_COLUMN = -2
BOOK_BIAS_COLUMN = -1
SWEEP_COUNT = 44
WARMUP_SWEEPS = 12  # Noise-free sweeps, which find the main factors before precisions adapt.
BURN_IN_SWEEPS = 14
PRIOR_UPDATE_INTERVAL = 2
INITIAL_PRECISION = 13.0
INITIAL_BIAS_PRECISION = 5.0
EIGENVALUE_TOLERANCE = 1e-6  # Relative to the largest eigenvalue of a float32 Gram matrix.


def _sample_normal(
    weighted_mean: np.ndarray, precision: np.ndarray, noise_scale: float, rng: np.random.Generator
) -> np.ndarray:
    """Sample Normal(weighted_mean / precision, 1 / precision) (the mean at `noise_scale` 0)."""
    if noise_scale:
        indices = rng.integers(len(kernels.NORMAL_QUANTILES), size=weighted_mean.shape)
        weighted_mean = weighted_mean + kernels.NORMAL_QUANTILES[indices] * np.sqrt(precision)
    return np.asarray(weighted_mean / precision)


def _sample_precision(residuals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample each column's precision from its posterior under a Gamma(1, rate=0.1) prior."""
    sums_of_squares = np.diag(residuals.T @ residuals)
    return np.asarray(rng.gamma(1 + len(residuals) / 2, 1 / (0.1 + sums_of_squares / 2)))


class _RegressionSampler:
    """The Gibbs state of a ridge regression of `width` factor columns on `features`.

    Each column's weights have their own precision, so uninformative features shrink towards 0.
    """

    def __init__(self, features: Floats32, width: int) -> None:
        self.features = features
        self.weights = np.zeros((features.shape[1], width), np.float32)
        self.rotated_weights = self.weights.astype(float)
        self.precision = np.full(width, INITIAL_PRECISION)
        eigenvalues, eigenvectors = np.linalg.eigh((features.T @ features).astype(float))
        # Drop the null space of collinear features: weights fitted to rounding error diverge.
        is_nonzero = eigenvalues > EIGENVALUE_TOLERANCE * eigenvalues[-1]
        self.eigenvalues = (eigenvalues * is_nonzero)[:, None]
        self.eigenvectors = eigenvectors * is_nonzero

    def sample_weights(
        self,
        targets: Floats32,
        target_precision: Floats32,
        noise_scale: float,
        rng: np.random.Generator,
    ) -> Floats32:
        """Resample the weights, and return the fitted values of `targets`."""
        # In the eigenbasis of X'X, the posterior of the weights is diagonal.
        posterior_precision = self.eigenvalues * target_precision + self.precision
        weighted_mean = self.eigenvectors.T @ (self.features.T @ targets) * target_precision
        self.rotated_weights = _sample_normal(weighted_mean, posterior_precision, noise_scale, rng)
        self.weights = (self.eigenvectors @ self.rotated_weights).astype(np.float32)
        return self.features @ self.weights


class _FactorSampler:
    """The Gibbs state of one factor matrix, the readers' or the books', and of its prior.

    Row i has the prior Normal(mean[i], diag(1 / precision)), where mean[i] is effect[groups[i]]
    plus a regression on row i of each of `feature_blocks`. `matrix` holds the centred ratings,
    and `constant_column` is the column that is fixed at 1.
    """

    def __init__(
        self,
        matrix: CsrMatrix,
        feature_blocks: Sequence[Floats32],
        constant_column: int,
        groups: Ints32 | None,
        rng: np.random.Generator,
        rank: int = RANK,
    ) -> None:
        width = rank + 2
        self.matrix = matrix
        self.constant_column = constant_column
        self.rng = rng
        self.kernel = kernels.sample_rows if rank == RANK else reference_kernel.sample_rows
        shape = (len(feature_blocks[0]), width)
        self.factors = allocate_aligned(*shape)  # A row then takes one cache miss, not two.
        self.factors[:] = np.float32(0.05) * rng.standard_normal(shape, np.float32)
        self.factors[:, constant_column] = 1
        self.conditional_mean = self.factors.copy()
        self.conditional_mean_sum = np.zeros(shape, np.float32)
        self.prior_mean = np.zeros(shape, np.float32)
        self.precision = np.full(width, INITIAL_PRECISION, np.float32)
        self.precision[rank:] = INITIAL_BIAS_PRECISION
        self.regressions = [_RegressionSampler(features, width) for features in feature_blocks]
        self.fitted_blocks = [np.zeros(shape, np.float32) for _ in feature_blocks]
        self.groups = groups
        self.group_effects = np.zeros(shape, np.float32)
        self.group_precision = np.full(width, 3 * INITIAL_PRECISION)
        if groups is not None:
            rows = np.arange(len(groups), dtype=np.int32)
            ones = np.ones(len(groups), np.float32)
            self.membership = build_csr_matrix(groups, rows, ones, int(groups.max()) + 1)

    def sample_factors(self, fixed: Floats32, noise_precision: float, noise_scale: float) -> float:
        """Resample all rows given `fixed`, and return the squared error minus sum(ratings**2)."""
        errors = self.kernel(
            *self.matrix,
            self.factors,
            fixed,
            self.constant_column % self.factors.shape[1],
            self.prior_mean,
            self.precision,
            noise_precision,
            noise_scale,
            self.rng.integers(2**63, dtype=np.uint64),
            self.conditional_mean,
        )
        return float(errors.sum())

    def sample_prior(self, noise_scale: float) -> None:
        """Resample the weights and group effects, and the precisions unless `noise_scale` is 0."""
        for index, regression in enumerate(self.regressions):
            targets = self.factors if self.groups is None else self.factors - self.group_effects
            for other_fit in self.fitted_blocks[:index] + self.fitted_blocks[index + 1 :]:
                targets = targets - other_fit
            self.fitted_blocks[index] = regression.sample_weights(
                targets, self.precision, noise_scale, self.rng
            )
        self.prior_mean = reduce(np.add, self.fitted_blocks)
        if self.groups is not None:
            group_sums = self.membership.sum_embeddings(self.factors - self.prior_mean)
            group_sizes = self.membership.row_lengths.astype(np.float32)[:, None]
            posterior_precision = group_sizes * self.precision + self.group_precision.astype(
                np.float32
            )
            effects = _sample_normal(
                group_sums * self.precision, posterior_precision, noise_scale, self.rng
            )
            self.group_effects = effects.take(self.groups, axis=0)
            self.prior_mean = self.prior_mean + self.group_effects
            if noise_scale:
                self.group_precision = _sample_precision(effects, self.rng)
        if noise_scale:
            residuals = self.factors - self.prior_mean
            self.precision = _sample_precision(residuals, self.rng).astype(np.float32)
            for regression in self.regressions:
                regression.precision = _sample_precision(regression.rotated_weights, self.rng)

    def compute_posterior_mean(self, sample_count: int) -> LatentFactors:
        mean = self.conditional_mean_sum / np.float32(sample_count)
        bias_column = READER_BIAS_COLUMN + BOOK_BIAS_COLUMN - self.constant_column
        return LatentFactors(mean[:, bias_column].copy(), mean[:, :READER_BIAS_COLUMN].copy())


def fit_bayes(ratings: Ratings, seed: int, rank: int = RANK) -> FactorModel:
    """Return the posterior mean model, which is identical for any thread count."""
    # The summation order of BLAS depends on its thread count, and MCMC amplifies any difference.
    with threadpool_limits(1, "blas"):
        return _run_gibbs_sampler(ratings, seed, rank)


def _run_gibbs_sampler(ratings: Ratings, seed: int, rank: int) -> FactorModel:
    rng = np.random.default_rng(seed)
    mean = float(ratings.stars.mean(dtype=float))
    sum_of_squares = float(np.einsum("i,i", ratings.stars, ratings.stars, dtype=float))
    sum_of_squares -= len(ratings) * mean**2
    reader_features = build_reader_features(
        ratings.by_reader.sum_embeddings(ratings.implicit_embedding), ratings.by_reader.row_lengths
    )
    book_features = [build_book_features(ratings)]
    if ratings.content_features is not None:
        book_features.append(ratings.content_features)
    by_reader = ratings.by_reader._replace(data=ratings.by_reader.data - np.float32(mean))
    by_book = ratings.take_by_book()  # A centred copy would take 4 more bytes a rating.
    by_book.data[:] -= np.float32(mean)
    reader_sampler = _FactorSampler(by_reader, [reader_features], BOOK_BIAS_COLUMN, None, rng, rank)
    book_sampler = _FactorSampler(
        by_book, book_features, READER_BIAS_COLUMN, ratings.authors, rng, rank
    )
    # Initializing from the implicit embedding makes all seeds converge to similar factors.
    book_sampler.factors[:, :rank] = 0.5 * ratings.implicit_embedding[:, 1 : rank + 1]
    noise_precision = 1.0
    noise_sum = 0.0
    weight_sum = np.zeros_like(reader_sampler.regressions[0].weights)
    precision_sum = np.zeros_like(reader_sampler.precision)
    for sweep in range(SWEEP_COUNT):
        noise_scale = float(sweep >= WARMUP_SWEEPS)
        reader_sampler.sample_factors(book_sampler.factors, noise_precision, noise_scale)
        squared_error = sum_of_squares + book_sampler.sample_factors(
            reader_sampler.factors, noise_precision, noise_scale
        )
        if noise_scale:
            noise_precision = rng.gamma(1 + len(ratings) / 2, 1 / (1 + max(squared_error, 0) / 2))
        if sweep % PRIOR_UPDATE_INTERVAL == 0 or not noise_scale:
            reader_sampler.sample_prior(noise_scale)
            book_sampler.sample_prior(noise_scale)
        if sweep >= BURN_IN_SWEEPS:
            noise_sum += noise_precision**-0.5
            reader_sampler.conditional_mean_sum += reader_sampler.conditional_mean
            book_sampler.conditional_mean_sum += book_sampler.conditional_mean
            weight_sum += reader_sampler.regressions[0].weights
            precision_sum += reader_sampler.precision
    sample_count = SWEEP_COUNT - BURN_IN_SWEEPS
    prior = ReaderPrior(
        weight_sum[:, :BOOK_BIAS_COLUMN] / np.float32(sample_count),
        precision_sum[:BOOK_BIAS_COLUMN] / np.float32(sample_count),
    )
    reader_mean = reader_sampler.compute_posterior_mean(sample_count)
    book_mean = book_sampler.compute_posterior_mean(sample_count)
    return FactorModel(mean, reader_mean, book_mean, noise_sum / sample_count, prior)
