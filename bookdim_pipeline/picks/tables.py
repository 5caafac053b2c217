"""Construction of book_neighbours, book_links and recommendation_evaluation."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bookdim_pipeline.content.vectors import load_content_vectors
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.picks.evaluation import evaluate_ranker
from bookdim_pipeline.picks.holdout import build_ranking_examples, split_ratings
from bookdim_pipeline.picks.item_similarity import EaseModel, find_neighbours
from bookdim_pipeline.picks.kernels import count_shared_readers
from bookdim_pipeline.picks.ranker import Ranker
from bookdim_pipeline.picks.series_constraints import find_previous_volumes
from bookdim_pipeline.picks.training import fit_ranker
from bookdim_pipeline.ratings.content_features import add_content_features
from bookdim_pipeline.ratings.data import LatentFactors, Ratings
from bookdim_pipeline.ratings.loading import RatingDataset
from bookdim_pipeline.schemas.metadata import RankerAttributes
from bookdim_pipeline.storage.arrays import pack_matrix, to_record
from bookdim_pipeline.storage.table_writer import TableOutput
from bookdim_pipeline.storage.tables import Table

MIN_ACTIVE_READER_RATINGS = 5


def build_neighbour_table(dataset: RatingDataset, books: Table) -> pa.Table:
    """Return the rows of book_neighbours, in the order of the book indices."""
    neighbours = find_neighbours(dataset.ratings)
    is_valid = neighbours.books >= 0
    columns = {
        "book_id": dataset.book_ids,
        "n_ratings": dataset.ratings.by_book.row_lengths,
        "n_regulars": _count_active_readers(dataset.ratings),
        "author_number": dataset.ratings.authors,
        "follows": find_previous_volumes(
            dataset.ratings, _add_stored_series(dataset, books), neighbours
        ),
    }
    for name, matrix in neighbours._asdict().items():
        columns[name] = _build_list_array(matrix[is_valid], is_valid.sum(axis=1))
    return pa.table(columns)


def _add_stored_series(dataset: RatingDataset, books: Table) -> pa.Table:
    """Return year, series and volume. A position in `books` overrides the one in the title."""
    stored_series = books.read(["book_id", "series", "series_position"])
    stored_series = stored_series.take(pc.index_in(dataset.book_ids, stored_series["book_id"]))
    has_position = pc.is_valid(stored_series["series_position"])
    attributes = dataset.book_attributes
    series = pc.if_else(has_position, pc.utf8_lower(stored_series["series"]), attributes["series"])
    volumes = pc.coalesce(stored_series["series_position"], attributes["volume"])
    return pa.table({"year": attributes["year"], "series": series, "volume": volumes})


def _count_active_readers(ratings: Ratings) -> NDArray[np.intp]:
    is_active = ratings.by_reader.row_lengths >= MIN_ACTIVE_READER_RATINGS
    return np.bincount(ratings.books[is_active[ratings.readers]], minlength=ratings.n_books)


def build_pick_tables(
    load_dataset: Callable[[], RatingDataset],
    rating_model: Table,
    content_tables: tuple[Table, Table],
    engine: str,
    seed: int,
) -> tuple[TableOutput, list[Row]]:
    """Return book_links, with the ranker in its footer, and recommendation_evaluation.

    `content_tables` is (book_content, tag_vectors). The dataset is loaded twice, so that the
    unsplit ratings are not in memory during training.
    """
    ease, ranker, evaluation = _train_models(load_dataset, content_tables, engine, seed)
    dataset = load_dataset()
    ratings = dataset.ratings
    shared_counts = count_shared_readers(
        ratings.by_book, ratings.by_reader, ease.books, ease.targets
    )
    order = np.argsort(ease.books)
    lengths = np.zeros(ratings.n_books, int)
    lengths[ease.books] = ease.targets.shape[1]
    book_factors = to_record(LatentFactors, rating_model.read(["bias", "factors"]))
    columns = {
        "book_id": dataset.book_ids,
        "books": _build_list_array(ease.targets[order].ravel(), lengths),
        "weights": _build_list_array(ease.weights[order].ravel(), lengths),
        "shared": _build_list_array(shared_counts[order].ravel(), lengths),
        "side": pack_matrix(book_factors.stack_columns()),
    }
    attributes = RankerAttributes(ranker_parameters=ranker.to_dict())
    return TableOutput(pa.table(columns), attributes=attributes), evaluation


def _train_models(
    load_dataset: Callable[[], RatingDataset],
    content_tables: tuple[Table, Table],
    engine: str,
    seed: int,
) -> tuple[EaseModel, Ranker, list[Row]]:
    dataset = load_dataset()
    dataset = add_content_features(dataset, *content_tables)
    split = split_ratings(dataset.ratings, seed)
    dataset = dataset._replace(ratings=split.train)  # Releases the unsplit ratings.
    content = load_content_vectors(*content_tables, dataset.book_ids)
    times_rated = dataset.book_attributes["times_rated"].to_numpy()
    is_little_read = times_rated <= np.median(times_rated)
    models, examples = build_ranking_examples(engine, split, is_little_read, seed, content)
    rating_counts = models.ratings.by_book.row_lengths.astype(np.int32)
    evaluation = evaluate_ranker(examples, rating_counts, is_little_read, seed, bool(content))
    return models.ease, fit_ranker(examples, seed, bool(content)), evaluation


def _build_list_array(values: NDArray[Any], lengths: NDArray[np.integer]) -> pa.Array:
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype(np.int32), values)
