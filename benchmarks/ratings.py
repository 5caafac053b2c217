"""Accuracy, fit time and fold-in error, on books and readers with at least 5 ratings."""

from dataclasses import replace
from functools import partial

import myfm
import numpy as np
import pandas as pd
import scipy.sparse as sparse
import surprise
from scipy import stats

from benchmarks.measuring import (
    GOODBOOKS,
    MINI,
    build_data_directory,
    get_unpublished_table,
    measure_time,
    print_result,
)
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.gems.principal_axes import compute_principal_axes
from bookdim_pipeline.ratings.engines import fit_model
from bookdim_pipeline.ratings.loading import load_ratings
from bookdim_pipeline.ratings.surprise_svd import ARTICLE_SETTINGS
from bookdim_pipeline.schemas.metadata import RatingModelAttributes
from bookdim_pipeline.settings.file import save_options
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb
from bookdim_pipeline_tests.ratings.synthetic_ratings import compare_fold_in_rmse, compute_rmse

TUNED_SETTINGS = dict(n_factors=40, lr_all=0.01, reg_all=0.08, n_epochs=40, init_std_dev=0.02)
BOOK_STRIDE = 50


def load_filtered_ratings(data_directory):
    """Drop the books with fewer than 5 ratings, and then the readers with fewer than 5."""
    query = get_unpublished_table(data_directory, "ratings").scan
    for column in ("book_id", "user_id"):
        query = f"(FROM {query} QUALIFY count(*) OVER (PARTITION BY {column}) >= 5)"
    return load_ratings(
        connect_duckdb(), query, get_unpublished_table(data_directory, "books").scan, 1
    ).ratings


def predict_with_bookdim(train, test):
    # replace() drops the cached matrices, so that every engine is timed from the same three arrays.
    return fit_model("bayes", replace(train), 0).predict(test.readers, test.books)


def predict_with_surprise(settings, train, test):
    frame = pd.DataFrame({"reader": train.readers, "book": train.books, "stars": train.stars})
    trainset = surprise.Dataset.load_from_df(frame, surprise.Reader()).build_full_trainset()
    svd = surprise.SVD(random_state=0, **settings).fit(trainset)
    pairs = zip(test.readers.tolist(), test.books.tolist(), strict=True)
    return np.array([svd.predict(*pair).est for pair in pairs])


def build_one_hot_matrix(ratings):
    indices = np.column_stack([ratings.readers, ratings.books + ratings.n_readers]).ravel()
    indptr = np.arange(0, len(indices) + 1, 2)
    shape = (len(ratings), ratings.n_readers + ratings.n_books)
    return sparse.csr_matrix((np.ones(len(indices)), indices, indptr), shape)


def predict_with_myfm(train, test):
    model = myfm.MyFMRegressor(rank=14, random_seed=0)
    group_sizes = [train.n_readers, train.n_books]
    design_matrix = build_one_hot_matrix(train)
    model.fit(design_matrix, train.stars, n_iter=90, n_kept_samples=80, group_shapes=group_sizes)
    return model.predict(build_one_hot_matrix(test), n_workers=2).clip(1, 5)


def measure_accuracy(train, test):
    predict_with_bookdim(train, test)  # Loads the compiled kernels.
    predictions, bookdim_seconds = measure_time(partial(predict_with_bookdim, train, test), 3)
    bookdim_rmse = compute_rmse(predictions, test)
    print_result("  bookdim", f"RMSE {bookdim_rmse:.4f}, {bookdim_seconds:.2f} s")
    for name, predict, repeat_count in (
        ("Surprise, the article's settings", partial(predict_with_surprise, ARTICLE_SETTINGS), 3),
        ("Surprise, tuned", partial(predict_with_surprise, TUNED_SETTINGS), 1),
        ("myFM, rank 14, 90 sweeps", predict_with_myfm, 1),
    ):
        predictions, seconds = measure_time(partial(predict, train, test), repeat_count)
        rmse = compute_rmse(predictions, test)
        speedup = seconds / bookdim_seconds
        print_result(
            f"  {name}", f"RMSE {rmse:.4f}, {seconds:.2f} s; bookdim's speedup {speedup:.1f}x"
        )
        assert bookdim_rmse < rmse


def measure_fold_in(train, test):
    is_new_reader = np.random.default_rng(1).random(train.n_readers) < 0.05
    fold_in_rmse, retrained_rmse = compare_fold_in_rmse(train, test, is_new_reader)
    print_result(
        "  RMSE of new readers: folded in; retrained", f"{fold_in_rmse:.4f}; {retrained_rmse:.4f}"
    )


def measure_axis_stability(ratings):
    subset = ratings.filter_rows(np.random.default_rng(2).random(len(ratings)) < 0.99)
    models = (fit_model("bayes", ratings, 0), fit_model("bayes", subset, 1))
    full_axes, subset_axes = (
        compute_principal_axes(model.readers, model.books).T for model in models
    )
    print_result(
        "  correlation of each axis, with another seed and 1% fewer ratings",
        " ".join(
            f"{np.corrcoef(x, y)[0, 1]:.2f}" for x, y in zip(full_axes, subset_axes, strict=True)
        ),
    )


def measure_appeal_time(data_directory):
    """Time book_appeal against the article's loop with biases, run on every BOOK_STRIDE-th book."""
    save_options(data_directory, {"engine": "surprise", "appeal_method": "normal"})
    run_locally(data_directory, ["description_encoder", "book_content"])
    run_locally(data_directory, ["rating_model", "appeal_rehearsal", "book_appeal"])
    get_unpublished_table(data_directory, "book_appeal").get_file().unlink()
    _, bookdim_seconds = measure_time(lambda: run_locally(data_directory, ["book_appeal"]))
    model = get_unpublished_table(data_directory, "rating_model")
    books = model.read_frame()[::BOOK_STRIDE]
    readers = get_unpublished_table(data_directory, "reader_factors").read_frame()
    reader_factors = np.stack(readers["factors"])
    baseline = readers["bias"].to_numpy() + model.read_attributes(RatingModelAttributes).mean

    def iter_tail_areas():
        for book in books.itertuples():
            predictions = reader_factors @ book.factors + baseline + book.bias
            stats.normaltest(predictions)
            yield stats.norm.sf(4, predictions.mean(), predictions.std())

    expected, seconds = measure_time(lambda: list(iter_tail_areas()))
    seconds *= BOOK_STRIDE
    print_result(
        "  appeal for every book; the article's loop",
        f"{bookdim_seconds:.2f} s; {seconds:.1f} s; {seconds / bookdim_seconds:.0f}x",
    )
    appeal = (
        get_unpublished_table(data_directory, "book_appeal")
        .read_frame()
        .set_index("book_id")["appeal"]
    )
    assert np.allclose(appeal[books["book_id"]], expected, atol=1e-4)


for source in (MINI, GOODBOOKS):
    data_directory = build_data_directory(source)
    ratings = load_filtered_ratings(data_directory)
    print_result(source.name, f"{len(ratings):,} ratings, a third held out")
    is_test = np.random.default_rng(0).random(len(ratings)) < 1 / 3
    measure_accuracy(ratings.filter_rows(~is_test), ratings.filter_rows(is_test))
    measure_fold_in(ratings.filter_rows(~is_test), ratings.filter_rows(is_test))
    measure_axis_stability(ratings)
    measure_appeal_time(data_directory)
