"""Principal component analysis of the predicted ratings."""

from dataclasses import replace

import numpy as np

from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.ratings.data import FactorModel, LatentFactors, Ratings
from bookdim_pipeline.ratings.engines import fit_model

AXIS_COUNT = 5
MIN_RATIO_TO_NULL = 1.25
MIN_AXIS_STD = 0.05  # In stars.
# A fit to few ratings has high variance, so it is permuted until about this many are fitted.
PERMUTED_RATING_COUNT = 6000
MAX_PERMUTATIONS = 19


def compute_principal_axes(readers: LatentFactors, books: LatentFactors) -> Floats:
    """Return each book's coordinates on the axes, in stars per reader standard deviation.

    Factors are identified only up to a rotation, to which these axes are invariant. Each axis is
    oriented to have positive skew.
    """
    coordinates = _project_books(readers, books)
    return np.asarray(coordinates * np.where((coordinates**3).sum(axis=0) < 0, -1, 1))


def _compute_axis_stds(model: FactorModel) -> Floats:
    return np.asarray(_project_books(model.readers, model.books).std(axis=0))


def _project_books(readers: LatentFactors, books: LatentFactors) -> Floats:
    """Return the leading principal components of the books, in a basis that whitens the readers."""
    variances, basis = np.linalg.eigh(np.cov(readers.factors.T, ddof=0))
    scaled_factors = (books.factors - books.factors.mean(axis=0)) @ (
        basis * np.sqrt(variances.clip(0))
    )
    return np.asarray(
        scaled_factors
        @ np.linalg.eigh(scaled_factors.T @ scaled_factors)[1][:, ::-1][:, :AXIS_COUNT]
    )


def count_significant_axes(
    engine: str, ratings: Ratings, seed: int, model: FactorModel | None = None
) -> int:
    """Count the axes whose standard deviation is over MIN_RATIO_TO_NULL times any null model's.

    A null model is fitted to ratings whose residuals from the bias terms are permuted.
    `model` is the fit of `ratings`, if the caller has it.
    """
    rng = np.random.default_rng([seed, 5])
    model = model or fit_model(engine, ratings, seed)
    baseline = model.mean + model.readers.bias[ratings.readers] + model.books.bias[ratings.books]
    max_null_std = 0.0
    for _ in range(np.clip(PERMUTED_RATING_COUNT // len(ratings), 1, MAX_PERMUTATIONS)):
        stars = (baseline + rng.permutation(ratings.stars - baseline)).astype(np.float32)
        null_model = fit_model(engine, replace(ratings, stars=stars), seed)
        max_null_std = max(max_null_std, _compute_axis_stds(null_model).max())
    threshold = max(MIN_RATIO_TO_NULL * max_null_std, MIN_AXIS_STD)
    return int(np.sum(_compute_axis_stds(model) > threshold))
