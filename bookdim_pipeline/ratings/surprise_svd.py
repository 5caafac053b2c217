"""Matrix factorization with Surprise's SVD, as in the hidden-gems article."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import surprise

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ratings.data import FactorModel, LatentFactors, Ratings, ReaderPrior
from bookdim_pipeline.ratings.implicit_embedding import COMPONENT_COUNT

ARTICLE_SETTINGS = {"n_factors": 40, "lr_all": 0.005, "reg_all": 0.01}
MAX_RATINGS = 20_000_000  # Surprise uses over 300 bytes of memory per rating.


def fit_surprise(ratings: Ratings, seed: int) -> FactorModel:
    """Fit the model by stochastic gradient descent. Raise BookdimError above MAX_RATINGS."""
    if len(ratings) > MAX_RATINGS:
        raise BookdimError(
            f"The surprise engine supports at most {MAX_RATINGS:,} ratings; got {len(ratings):,}. "
            "Use --engine bayes."
        )
    frame = pd.DataFrame({"reader": ratings.readers, "book": ratings.books, "stars": ratings.stars})
    trainset = surprise.Dataset.load_from_df(frame, surprise.Reader()).build_full_trainset()
    svd = surprise.SVD(random_state=seed, **ARTICLE_SETTINGS).fit(trainset)
    reader_indices = map(trainset.to_raw_uid, trainset.all_users())
    book_indices = map(trainset.to_raw_iid, trainset.all_items())
    readers = _scatter_factors(ratings.n_readers, reader_indices, svd.bu, svd.pu)
    books = _scatter_factors(ratings.n_books, book_indices, svd.bi, svd.qi)
    variances = np.column_stack([svd.pu, svd.bu]).var(axis=0).astype(np.float32)
    weights = np.zeros((COMPONENT_COUNT + 2, len(variances)), np.float32)
    prior = ReaderPrior(weights, 1 / (variances + 1e-4))
    noise = float(ratings.stars.std()) or 1.0
    return FactorModel(trainset.global_mean, readers, books, noise, prior)


def _scatter_factors(
    row_count: int, indices: Iterable[int], bias: Any, factors: Any
) -> LatentFactors:
    """Copy `bias` and `factors` to `indices` of `row_count` rows. Other rows are 0, as in Surprise."""
    matrix = np.zeros((row_count, 1 + factors.shape[1]), np.float32)
    matrix[list(indices)] = np.column_stack([bias, factors])
    return LatentFactors(matrix[:, 0].copy(), matrix[:, 1:].copy())
