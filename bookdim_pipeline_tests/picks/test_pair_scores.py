import numpy as np
import pytest
from scipy.sparse import csr_array

from bookdim_pipeline.content.vectors import ContentVectors
from bookdim_pipeline.picks import pair_scores
from bookdim_pipeline.picks.evidence import mark_agreement
from bookdim_pipeline.picks.item_similarity import fit_ease
from bookdim_pipeline.picks.series_constraints import NO_PREDECESSOR
from bookdim_pipeline.picks.title_rules import mark_spin_offs
from bookdim_pipeline_tests.ratings.synthetic_ratings import build_ratings


def build_tag_content(tag_matrix):
    """Return content without descriptions, whose subject vectors equal the tag vectors."""
    book_count, tag_count = tag_matrix.shape
    tags = (tag_matrix / np.linalg.norm(tag_matrix, axis=1, keepdims=True)).astype(np.float32)
    return ContentVectors(
        csr_array(tags),
        [f"tag{index}" for index in range(tag_count)],
        np.eye(tag_count, dtype=np.float32),
        np.ones(book_count, np.float32),
        np.zeros(book_count, int),
        np.zeros((1, 0), np.float32),
        np.zeros(0, np.float32),
    )


def build_binary_ratings(matrix, authors=None):
    readers, books = np.nonzero(matrix)
    authors = np.arange(matrix.shape[1]) if authors is None else authors
    return build_ratings(readers, books, np.full(len(books), 4), len(matrix), authors)


def build_catalogue(matrix, authors=None, **fields):
    book_count = matrix.shape[1]
    default_fields = dict(
        ratings=build_binary_ratings(matrix, authors),
        content=None,
        ease_weights=csr_array((book_count, book_count), dtype=np.float32),
        neighbours=csr_array((book_count, book_count)),
        predecessors=np.full(book_count, NO_PREDECESSOR),
        embeddings=np.ones((book_count, 1), np.float32),
        scripts=np.zeros(book_count, int),
        biases=np.zeros(book_count, np.float32),
        is_eligible=np.ones(book_count, bool),
        is_discovery=np.zeros(book_count, bool),
        gems=np.empty(0, int),
    )
    return pair_scores.LinkCatalogue(**default_fields | fields)


def list_targets(catalogue):
    return pair_scores.find_pick_links(catalogue, np.array([0])).targets.tolist()


def test_broad_genres_alone_are_not_agreement():
    tag_matrix = np.random.default_rng(0).random((2000, 12)) < 0.3
    tag_matrix[:, 0] = True
    tag_matrix[:, -1] = np.arange(2000) < 2  # Only books 0 and 1 have the specific tag.
    tag_matrix[1:3, :-1] = tag_matrix[0, :-1]
    content = build_tag_content(tag_matrix)
    other_books = np.arange(1, 2000)
    similarities = content.compute_similarities(other_books, np.array([0]))[:, 0]
    assert similarities[1] > 0.8
    assert other_books[mark_agreement(content, np.array([0]), other_books, similarities)] == [1]


def test_ease_links_books_by_tags_and_authors_where_readers_are_missing():
    matrix = np.kron(np.eye(4), np.ones((3, 2)))  # Each pair of books has its own readers.
    tag_matrix = np.eye(8)[[0, 1, 0, 3, 4, 5, 6, 7]]
    ratings = build_binary_ratings(matrix, np.array([0, 1, 2, 3, 0, 4, 5, 6]))
    ease = fit_ease(ratings, build_tag_content(tag_matrix))
    row_index = list(ease.books).index(0)
    assert {*ease.targets[row_index, ease.weights[row_index] > 0.01]} == {1, 2, 4}


def test_weak_overlap_needs_a_similar_audience_and_the_same_script():
    matrix = np.zeros((300, 6), bool)
    matrix[:50, 0] = True
    for book, shared_count in enumerate([4, 4, 4, 12, 2], 1):
        matrix[50 - shared_count : 50, book] = matrix[50 * book : 50 * book + 50, book] = True
    embeddings = np.eye(2, dtype=np.float32)[[0, 0, 1, 0, 1, 0]]
    catalogue = build_catalogue(matrix, embeddings=embeddings, scripts=np.array([0, 0, 0, 1, 0, 0]))
    assert list_targets(catalogue) == [1, 4]


def test_links_reserve_room_for_gems_and_cap_one_author(monkeypatch):
    monkeypatch.setattr(pair_scores, "LINKS_PER_BOOK_RANGE", (6, 6))
    matrix = np.arange(60)[:, None] < 60 - np.arange(30)  # Later books share fewer readers.
    authors = np.append(np.zeros(20, int), np.arange(1, 11))
    catalogue = build_catalogue(matrix, authors, gems=np.array([29]))
    assert list_targets(catalogue) == [1, 2, 3, 4, 20, 29]


@pytest.mark.parametrize("source_count", [1, 10_000, pair_scores.MAX_SOURCE_BOOKS])
def test_link_allocation_is_bounded(source_count):
    link_counts = pair_scores.allocate_links(source_count)
    assert link_counts.sum() <= pair_scores.MAX_LINKS
    assert link_counts[0] == 100 and link_counts[-1] >= 4


def test_adaptations_and_companions_are_spin_offs():
    famous_books = [
        dict(title="The Hunger Games (Panem, #1)", series="Panem", author="Suzanne Collins"),
        dict(title="Night", series=None, author="Elie Wiesel"),
    ]
    expected = {
        "The World of the Hunger Games": True,
        "Suzanne Collins: A Life": True,
        "Kindred: A Graphic Novel Adaptation": True,
        "The Night Circus": False,
        "The Constant Companion": False,
    }
    assert mark_spin_offs(list(expected), famous_books).tolist() == list(expected.values())
