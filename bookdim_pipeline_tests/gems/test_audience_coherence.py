import numpy as np
import pytest

from bookdim_pipeline.gems.audience_coherence import detect_coherent_audiences
from bookdim_pipeline_tests.gems import simulations
from bookdim_pipeline_tests.ratings.synthetic_ratings import build_ratings

BOOK_COUNT = 2400
RATINGS = simulations.generate_niche_ratings(BOOK_COUNT, niche_affinity=0.1)


def test_well_liked_genuine_books_have_coherent_audiences():
    like_counts = np.bincount(RATINGS.books, RATINGS.stars >= 4, BOOK_COUNT)
    assert detect_coherent_audiences(RATINGS)[like_counts >= 8].mean() > 0.7


def test_books_with_random_readers_have_no_coherent_audience():
    permuted_books = np.random.default_rng(0).permutation(RATINGS.books)
    cells = np.unique(RATINGS.readers.astype(int) * BOOK_COUNT + permuted_books)
    stars = RATINGS.stars[: len(cells)]
    ratings = build_ratings(
        *np.divmod(cells, BOOK_COUNT), stars, RATINGS.n_readers, RATINGS.authors
    )
    assert detect_coherent_audiences(ratings).mean() < 0.03


@pytest.mark.parametrize(("niche_fraction", "is_coherent"), [(0.15, True), (0.5, False)])
def test_near_duplicate_accounts_are_not_a_coherent_audience(niche_fraction, is_coherent):
    rng = np.random.default_rng(2)
    niche_books = np.arange(0, BOOK_COUNT, simulations.NICHE_COUNT)
    samples = [niche_books[rng.random(len(niche_books)) < niche_fraction] for _ in range(15)]
    histories = [(books, np.full(len(books), 4)) for books in samples]
    ratings = simulations.add_ring(simulations.add_book(RATINGS), BOOK_COUNT, histories, [5] * 15)
    assert detect_coherent_audiences(ratings)[BOOK_COUNT] == is_coherent


def test_readers_of_one_book_each_are_not_a_coherent_audience():
    indices = np.arange(40)
    ratings = build_ratings(indices, indices % 4, np.full(40, 5), 40, np.arange(4))
    assert not detect_coherent_audiences(ratings).any()
