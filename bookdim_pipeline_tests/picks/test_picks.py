import numpy as np

from bookdim_pipeline.picks import item_similarity
from bookdim_pipeline.picks.evaluation import evaluate_ranker
from bookdim_pipeline.picks.features import POPULAR_CANDIDATE_COUNT, ItemModel, Links, UserHistory
from bookdim_pipeline.picks.holdout import BaseModels, build_ranking_examples, split_ratings
from bookdim_pipeline.picks.kernels import count_shared_readers
from bookdim_pipeline.picks.series_constraints import (
    MISSING_PREDECESSOR,
    NO_PREDECESSOR,
    apply_list_constraints,
)
from bookdim_pipeline_tests.ratings.synthetic_ratings import RATINGS, build_ratings


def build_binary_matrix(ratings):
    matrix = np.zeros((ratings.n_readers, ratings.n_books))
    matrix[ratings.readers, ratings.books] = 1
    return matrix


def test_blockwise_ease_matches_dense_closed_form(monkeypatch):
    monkeypatch.setattr(item_similarity, "BLOCK_ROWS", 64)
    matrix = build_binary_matrix(RATINGS)
    lengths = matrix.sum(axis=1)
    gram = matrix.T @ (matrix * (2 * lengths.mean() / (lengths + lengths.mean()))[:, None])
    ridge = max(item_similarity.RIDGE_SCALE * lengths.mean(), item_similarity.MIN_RIDGE)
    ridge += item_similarity.DROPOUT * np.diag(gram)
    gram += item_similarity.AUTHOR_READERS * (RATINGS.authors[:, None] == RATINGS.authors)
    inverse = np.linalg.inv(gram + np.diag(ridge))
    expected = np.eye(len(gram)) - inverse / np.diag(inverse)
    ease = item_similarity.fit_ease(RATINGS)
    assert np.allclose(ease.weights, expected[ease.books[:, None], ease.targets], atol=1e-5)


def test_shared_reader_counts_match_dense_co_occurrence_matrix():
    matrix = build_binary_matrix(RATINGS)
    neighbours = item_similarity.find_neighbours(RATINGS)
    expected = np.take_along_axis(matrix.T @ matrix, neighbours.books, axis=1)
    assert (neighbours.shared > 0).all()
    assert (neighbours.shared == expected).all()


def test_ranker_outperforms_popularity_baseline_on_clustered_readers():
    rng = np.random.default_rng(0)
    is_same_cluster = np.arange(400)[:, None] % 5 == np.arange(200) % 5
    reader_indices, book_indices = np.nonzero(
        rng.random(is_same_cluster.shape) < 0.02 + 0.5 * is_same_cluster
    )
    ratings = build_ratings(
        reader_indices, book_indices, rng.integers(3, 6, len(book_indices)), 400, np.arange(200)
    )
    is_little_read = np.arange(200) < 100
    models, examples = build_ranking_examples("bayes", split_ratings(ratings, 0), is_little_read, 0)
    rows = evaluate_ranker(examples, models.item_model.rating_counts, is_little_read, 0)
    ndcg = {(row["books"], row["ranking"]): row["ndcg"] for row in rows}
    for subset in ("all", "little-read"):
        assert ndcg[subset, "picks"] > 2 * ndcg[subset, "most read"]


def test_list_constraints_cap_books_per_author_and_require_previous_volume():
    author_indices = np.array([0, 0, 0, 1, 1, 2, 3, 3])
    predecessors = np.array(
        [
            NO_PREDECESSOR,
            NO_PREDECESSOR,
            NO_PREDECESSOR,
            NO_PREDECESSOR,
            3,
            MISSING_PREDECESSOR,
            NO_PREDECESSOR,
            6,
        ]
    )
    book_indices = apply_list_constraints(
        [4, 0, 1, 2, 5, 3, 7], author_indices, predecessors, read_books=[6]
    )
    assert list(book_indices) == [0, 1, 3, 7]


def test_list_constraints_omit_the_sequel_of_a_recommended_book():
    predecessors = np.array([NO_PREDECESSOR, 0])
    assert list(apply_list_constraints([0, 1], np.array([0, 0]), predecessors, [])) == [0]


def test_pair_counts_match_dense_co_occurrence_matrix():
    matrix = build_binary_matrix(RATINGS)
    book_indices = np.arange(RATINGS.n_books, dtype=np.int32)
    target_indices = np.random.default_rng(0).integers(
        -1, len(book_indices), (len(book_indices), 20), np.int32
    )
    expected = np.take_along_axis(matrix.T @ matrix, target_indices, axis=1) * (target_indices >= 0)
    assert (
        count_shared_readers(RATINGS.by_book, RATINGS.by_reader, book_indices, target_indices)
        == expected
    ).all()


def test_rating_counts_do_not_leak_the_held_out_books():
    split = split_ratings(RATINGS, 0)
    rating_counts = BaseModels("bayes", split, 0, None).item_model.rating_counts
    assert len(split.test) and (rating_counts == RATINGS.by_book.row_lengths).all()


def test_candidates_of_one_author_are_capped_at_the_most_rated():
    rating_counts = np.arange(1, 30_001, dtype=np.int32)
    item_model = ItemModel(rating_counts, np.zeros_like(rating_counts), None, 0, 1, None)
    no_links = Links(*np.empty((3, 0), np.int32))
    history = UserHistory(np.array([0]), np.array([5]), None, no_links, no_links, [])
    candidates = item_model.find_candidates(history, np.ones(len(rating_counts), bool))
    assert candidates.tolist() == list(
        range(len(rating_counts) - POPULAR_CANDIDATE_COUNT, len(rating_counts))
    )
