import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import jarque_bera

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.gems.prediction_distribution import (
    compute_normality_p_values,
    compute_prediction_distribution,
)
from bookdim_pipeline.ratings import bayes, kernels, reference_kernel
from bookdim_pipeline.ratings.bayes import READER_BIAS_COLUMN, _FactorSampler
from bookdim_pipeline.ratings.data import LatentFactors
from bookdim_pipeline.ratings.engines import fit_model
from bookdim_pipeline.ratings.evaluation import cross_validate
from bookdim_pipeline_tests.ratings.synthetic_ratings import (
    RATINGS,
    TRUE_BOOK_BIAS,
    compare_fold_in_rmse,
)

PRINT_MODEL_HASH_SCRIPT = """
from bookdim_pipeline_tests.ratings.synthetic_ratings import RATINGS, fit_model
model = fit_model("bayes", RATINGS, 3)
print(hash(tuple(model.books.factors.ravel())), model.noise.hex())
"""


@pytest.mark.parametrize("engine", ["bayes", "surprise"])
def test_engine_recovers_biases_deterministically_and_matches_closed_form_moments(engine):
    train = RATINGS.filter_rows((RATINGS.books != 0) & (RATINGS.readers != 0))
    model = fit_model(engine, train, 0)
    reader_factors, book_factors = model.readers, model.books
    assert np.corrcoef(book_factors.bias[1:], TRUE_BOOK_BIAS[1:])[0, 1] > 0.9
    assert np.array_equal(fit_model(engine, replace(train), 0).books.factors, book_factors.factors)
    cold_start_prediction = model.predict(np.zeros(1, np.int32), np.zeros(1, np.int32))
    assert cold_start_prediction == pytest.approx(3.5, abs=0.8)
    dense_predictions = (
        model.mean
        + reader_factors.bias[:, None]
        + book_factors.bias
        + reader_factors.factors @ book_factors.factors.T
    )
    distribution = compute_prediction_distribution(model.mean, reader_factors, book_factors)
    assert np.allclose(
        distribution, [dense_predictions.mean(axis=0), dense_predictions.std(axis=0)], atol=1e-4
    )
    assert np.mean(dense_predictions < distribution.find_threshold(70)) == pytest.approx(
        0.7, abs=0.02
    )
    subset = LatentFactors(reader_factors.bias[:200], reader_factors.factors[:200])
    expected = jarque_bera(dense_predictions[:200], axis=0).pvalue
    assert np.allclose(compute_normality_p_values(subset, book_factors, 0), expected, atol=1e-3)


def test_bayes_model_is_independent_of_thread_count_and_numba_cache(tmp_path):
    """The first process compiles the kernels, and the second loads them from the cache."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", PRINT_MODEL_HASH_SCRIPT],
            env=environment
            | {"NUMBA_NUM_THREADS": thread_count, "OPENBLAS_NUM_THREADS": thread_count},
        )
        for thread_count in ("1", "3")
    }
    assert len(outputs) == 1


@pytest.mark.parametrize(("noise_scale", "constant_column"), [(0.0, 15), (1.0, 14)])
def test_numba_kernel_matches_reference_kernel(noise_scale, constant_column):
    rng = np.random.default_rng(0)
    initial_factors, fixed_factors, prior_mean = (
        rng.normal(0, 0.3, (row_count, kernels.WIDTH)).astype(np.float32)
        for row_count in (RATINGS.n_books, RATINGS.n_readers, RATINGS.n_books)
    )
    precision = rng.uniform(2, 20, kernels.WIDTH).astype(np.float32)
    arguments = (
        fixed_factors,
        constant_column,
        prior_mean,
        precision,
        1.3,
        noise_scale,
        np.uint64(7),
    )
    outputs = []
    for kernel in (kernels.sample_rows, reference_kernel.sample_rows):
        factors = initial_factors.copy()
        conditional_mean = np.zeros_like(initial_factors)
        errors = kernel(*RATINGS.by_book, factors, *arguments, conditional_mean)
        outputs.append((factors, conditional_mean, errors))
    for actual, expected in zip(*outputs, strict=True):
        assert np.allclose(actual, expected, rtol=1e-3, atol=1e-3)


def test_non_default_rank_recovers_biases(monkeypatch):
    monkeypatch.setattr(bayes, "SWEEP_COUNT", 16)
    model = bayes.fit_bayes(RATINGS, 0, rank=2)
    assert model.books.factors.shape[1] == 2
    assert np.corrcoef(model.books.bias, TRUE_BOOK_BIAS)[0, 1] > 0.9


def test_diverged_fit_raises_error():
    with pytest.raises(BookdimError, match="NaN"):
        fit_model("surprise", replace(RATINGS, stars=RATINGS.stars * 660), 0)


def compute_mean_rmse(ratings):
    return pd.DataFrame(cross_validate(ratings, 2, 0)).groupby("engine")["rmse"].mean()


def test_bayes_has_lowest_cross_validated_rmse():
    rmse = compute_mean_rmse(RATINGS)
    assert rmse["bayes"] < rmse["surprise"] < rmse["mean"]
    assert rmse["bayes"] < rmse["biases"] - 0.05


def test_no_predictor_outperforms_global_mean_on_permuted_ratings():
    """A lower error would mean that test ratings leak into training."""
    permuted_stars = np.random.default_rng(1).permutation(RATINGS.stars)
    rmse = compute_mean_rmse(replace(RATINGS, stars=permuted_stars))
    assert rmse.min() > rmse["mean"] - 0.002


def test_fold_in_rmse_matches_retraining():
    is_new_reader = np.arange(RATINGS.n_readers) < 60
    is_test = np.arange(len(RATINGS)) % 3 == 0
    train, test = RATINGS.filter_rows(~is_test), RATINGS.filter_rows(is_test)
    fold_in_rmse, retrained_rmse = compare_fold_in_rmse(train, test, is_new_reader)
    assert fold_in_rmse < retrained_rmse + 0.015


def test_prior_weights_stay_bounded_with_collinear_features():
    rng = np.random.default_rng(0)
    row_count = 100_000
    genres = np.eye(8)[rng.integers(8, size=row_count)]
    constants = np.tile([1 / 3, 1], (row_count, 1))
    features = np.column_stack([rng.random((row_count, 4)), genres, constants])
    sampler = _FactorSampler(None, [features.astype(np.float32)], READER_BIAS_COLUMN, None, rng)
    for _ in range(12):
        sampler.sample_prior(1.0)
    assert np.abs(sampler.regressions[0].weights).max() < 2
    assert np.allclose(sampler.prior_mean[:, READER_BIAS_COLUMN], 1, atol=0.01)
