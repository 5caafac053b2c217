"""Synthetic ratings with known book biases and two latent factors."""

import numpy as np

from bookdim_pipeline.ratings.data import LatentFactors, Ratings
from bookdim_pipeline.ratings.engines import fit_model
from bookdim_pipeline.ratings.fold_in import fold_in_reader


def build_ratings(readers, books, stars, reader_count, authors):
    """Return Ratings with the engines' dtypes and with all side features 0."""
    zeros = np.zeros((len(authors), 1), np.float32)
    triples = (readers.astype(np.int32), books.astype(np.int32), stars.astype(np.float32))
    return Ratings(*triples, reader_count, authors.astype(np.int32), zeros, zeros[:, 0])


def generate_ratings(rating_count=40_000, reader_count=600, book_count=300):
    """Return the ratings and the true book biases."""
    rng = np.random.default_rng(0)
    cell_indices = np.sort(rng.choice(reader_count * book_count, rating_count, replace=False))
    reader_indices, book_indices = np.divmod(cell_indices, book_count)
    author_indices = np.arange(book_count) // 4
    book_bias = rng.normal(0, 0.35, book_count)[author_indices] + rng.normal(0, 0.15, book_count)
    reader_factors = rng.normal(0, 0.7, (reader_count, 2))
    book_factors = rng.normal(0, 0.5, (book_count, 2))
    reader_bias = rng.normal(0, 0.3, reader_count)
    noise = rng.normal(0, 0.5, rating_count)
    interaction = np.sum(reader_factors[reader_indices] * book_factors[book_indices], axis=1)
    stars = np.rint(
        3.5 + book_bias[book_indices] + reader_bias[reader_indices] + interaction + noise
    )
    return build_ratings(
        reader_indices, book_indices, stars.clip(1, 5), reader_count, author_indices
    ), book_bias


RATINGS, TRUE_BOOK_BIAS = generate_ratings()


def compute_rmse(predicted, test):
    return float(np.sqrt(np.mean((predicted - test.stars) ** 2)))


def compare_fold_in_rmse(train, test, is_new_reader):
    """Return the new readers' test RMSE after folding them in, and after training on them."""
    other_ratings = train.filter_rows(~is_new_reader[train.readers])
    test = test.filter_rows(is_new_reader[test.readers])
    model = fit_model("bayes", other_ratings, 0)
    for reader_index in np.flatnonzero(is_new_reader):
        book_indices, stars = train.by_reader.get_row(reader_index)
        factors = LatentFactors(model.books.bias[book_indices], model.books.factors[book_indices])
        embeddings = other_ratings.implicit_embedding[book_indices]
        row = fold_in_reader(
            model.mean, model.noise, model.reader_prior, factors, embeddings, stars
        )
        model.readers.factors[reader_index] = row[:-1]
        model.readers.bias[reader_index] = row[-1]
    models = (model, fit_model("bayes", train, 0))
    return [compute_rmse(fitted.predict(test.readers, test.books), test) for fitted in models]
