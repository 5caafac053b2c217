from dataclasses import replace

import numpy as np
import pytest

from bookdim_pipeline.ratings.engines import fit_model
from bookdim_pipeline_tests.ratings.synthetic_ratings import RATINGS, TRUE_BOOK_BIAS

RNG = np.random.default_rng(0)
IS_SPARSE = np.arange(RATINGS.n_books) % 2 == 0
# Every book has its own author, so that only ratings and content inform its bias.
TRAIN = replace(
    RATINGS.filter_rows(~IS_SPARSE[RATINGS.books] | (RNG.random(len(RATINGS)) < 0.02)),
    authors=np.arange(RATINGS.n_books, dtype=np.int32),
)
NOISE_FEATURES = RNG.normal(0, 0.15, (RATINGS.n_books, 48)).astype(np.float32)
INFORMATIVE_FEATURE = TRUE_BOOK_BIAS + RNG.normal(0, 0.1, RATINGS.n_books)


def compute_bias_errors(features):
    """Return the RMSE of the fitted bias, for the sparse books and for the others."""
    model = fit_model("bayes", replace(TRAIN, content_features=features), 0)
    errors = model.books.bias - TRUE_BOOK_BIAS
    return errors[IS_SPARSE].std(), errors[~IS_SPARSE].std()


@pytest.fixture(scope="module")
def baseline_errors():
    return compute_bias_errors(None)


def test_informative_content_lowers_the_error_of_sparse_books(baseline_errors):
    sparse_error, dense_error = compute_bias_errors(
        np.column_stack([INFORMATIVE_FEATURE, NOISE_FEATURES]).astype(np.float32)
    )
    assert sparse_error < 0.8 * baseline_errors[0]
    assert dense_error == pytest.approx(baseline_errors[1], abs=0.02)


@pytest.mark.parametrize("features", [NOISE_FEATURES, 0 * NOISE_FEATURES], ids=["noise", "zero"])
def test_uninformative_content_keeps_the_error(baseline_errors, features):
    assert compute_bias_errors(features) == pytest.approx(baseline_errors, abs=0.02)
