"""The holdout split, and the labelled examples on which the ranker is trained and evaluated."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.content.vectors import ContentVectors
from bookdim_pipeline.picks import item_similarity
from bookdim_pipeline.picks.features import ItemModel, Links, UserHistory
from bookdim_pipeline.ratings.config import LIKE_STARS
from bookdim_pipeline.ratings.data import Floats32, Ints32, Ratings
from bookdim_pipeline.ratings.engines import fit_model

HOLDOUT_FRACTION = 0.2
MIN_HISTORY_LENGTH = 10
MIN_HOLDOUT_READERS = 30
MAX_READERS = 1200
TRUNCATED_HISTORY_LENGTH = 3  # Every fourth history is truncated, to simulate `--like` queries.


class RankingExample(NamedTuple):
    """One reader's candidate books, with their features and labels."""

    books: NDArray[np.intp]
    features: Floats32
    predicted_stars: Floats32
    true_stars: Floats32  # The held-out rating of each candidate, or 0 if it has none.
    liked_books: Ints32  # All held-out books that the reader liked, including non-candidates.
    is_truncated: bool


class HoldoutSplit(NamedTuple):
    train: Ratings
    test: Ratings
    readers: NDArray[np.intp]  # The readers whose ratings were split.
    rng: np.random.Generator


class BaseModels:
    """The factor model and the item-item models that supply the ranker's features.

    They are fitted on `split.train`, but the rating counts include `split.test`. Many data sets
    have a fixed number of ratings for each book, and there a lower count would reveal the label.
    """

    def __init__(
        self, engine: str, split: HoldoutSplit, seed: int, content: ContentVectors | None
    ) -> None:
        ratings = split.train
        model = fit_model(engine, ratings, seed)
        test_counts = np.bincount(split.test.books, minlength=ratings.n_books)
        rating_counts = (ratings.by_book.row_lengths + test_counts).astype(np.int32)
        self.ratings = ratings
        self.item_model = ItemModel(
            rating_counts,
            ratings.authors,
            model.books,
            model.mean,
            model.noise,
            model.reader_prior,
            content,
        )
        self.ease = item_similarity.fit_ease(ratings, content)
        self._ease_rows = np.full(ratings.n_books, -1)
        self._ease_rows[self.ease.books] = np.arange(len(self.ease.books))

    def iter_histories(self, rows: Sequence[tuple[Ints32, Floats32]]) -> Iterator[UserHistory]:
        """Yield a history per (books, stars) pair, lazily: a long one has megabytes of links."""
        all_books = np.unique(np.concatenate([np.empty(0, np.int32), *(row[0] for row in rows)]))
        neighbours = item_similarity.find_neighbours(
            self.ratings, all_books, self.item_model.rating_counts
        )
        for books, stars in rows:
            neighbour_rows = np.searchsorted(all_books, books)
            yield UserHistory(
                books,
                stars,
                self.ratings.implicit_embedding[books],
                _gather_links(self._ease_rows[books], self.ease.targets, self.ease.weights),
                _gather_links(neighbour_rows, neighbours.books, neighbours.cosines),
                self.item_model.score_content(books, stars),
            )


def _gather_links(row_indices: NDArray[np.intp], targets: Ints32, weights: Floats32) -> Links:
    """Return `targets` and `weights` at `row_indices` as links, omitting indices of -1."""
    sources, column_indices = np.nonzero((row_indices >= 0)[:, None] & (targets[row_indices] >= 0))
    cell_indices = (row_indices[sources], column_indices)
    return Links(sources.astype(np.int32), targets[cell_indices], weights[cell_indices])


def split_ratings(ratings: Ratings, seed: int) -> HoldoutSplit:
    """Hold out HOLDOUT_FRACTION of the ratings of up to a third of the eligible readers.

    The test set is empty if that selects fewer than MIN_HOLDOUT_READERS readers.
    """
    rng = np.random.default_rng([seed, 3])
    eligible_readers = np.flatnonzero(np.bincount(ratings.readers) >= MIN_HISTORY_LENGTH)
    reader_count = min(MAX_READERS, len(eligible_readers) // 3)
    readers = rng.choice(
        eligible_readers, reader_count if reader_count >= MIN_HOLDOUT_READERS else 0, replace=False
    )
    is_test = np.isin(ratings.readers, readers, kind="table")
    is_test[is_test] = rng.random(is_test.sum()) < HOLDOUT_FRACTION
    return HoldoutSplit(ratings.filter_rows(~is_test), ratings.filter_rows(is_test), readers, rng)


def build_ranking_examples(
    engine: str,
    split: HoldoutSplit,
    is_little_read: NDArray[np.bool_],
    seed: int,
    content: ContentVectors | None = None,
) -> tuple[BaseModels, list[RankingExample]]:
    """Fit the base models on `split.train`, and label each reader's candidates from `split.test`.

    Candidates are generated from all unread books, and again from those in `is_little_read`.
    """
    train, test, readers, rng = split
    models = BaseModels(engine, split, seed, content)
    rows = [train.by_reader.get_row(reader) for reader in readers]
    queries = [truncate_history(*row, rng) if n % 4 == 3 else row for n, row in enumerate(rows)]
    examples = []
    for reader_index, history in enumerate(models.iter_histories(queries)):
        is_unread = np.ones(train.n_books, bool)
        is_unread[rows[reader_index][0]] = False
        masks = (is_unread, is_unread & is_little_read)
        books = np.union1d(*(models.item_model.find_candidates(history, mask) for mask in masks))
        test_books, test_stars = test.by_reader.get_row(readers[reader_index])
        labels = np.zeros(train.n_books, np.float32)
        labels[test_books] = test_stars
        features, stars = models.item_model.compute_features(history, books)
        liked_books = test_books[test_stars >= LIKE_STARS]
        examples.append(
            RankingExample(
                books, features, stars, labels[books], liked_books, reader_index % 4 == 3
            )
        )
    return models, examples


def truncate_history(
    books: Ints32, stars: Floats32, rng: np.random.Generator
) -> tuple[Ints32, Floats32]:
    """Return the TRUNCATED_HISTORY_LENGTH highest-rated books, breaking ties at random."""
    indices = np.argsort(-stars + rng.random(len(stars)) / 10)[:TRUNCATED_HISTORY_LENGTH]
    return books[indices], stars[indices]
