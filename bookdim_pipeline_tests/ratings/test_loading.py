import numpy as np
import pandas as pd
import pytest

from bookdim_pipeline.ratings.loading import load_ratings
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb
from bookdim_pipeline_tests.ratings.synthetic_ratings import RATINGS

BOOKS_QUERY = """(SELECT range::VARCHAR AS book_id, 'Title' AS title, 'Author' AS author,
    ['fiction'] AS genres, 2000 AS year, 0 AS ratings_count FROM range(300))"""


def load_with_random_pseudonyms(seed, limit):
    pseudonym_numbers = np.random.default_rng(seed).permutation(RATINGS.n_readers)[RATINGS.readers]
    user_ids = [f"anon_{number:016x}" for number in pseudonym_numbers]
    columns = {"user_id": user_ids, "book_id": RATINGS.books.astype(str), "rating": RATINGS.stars}
    connection = connect_duckdb()
    connection.register("ratings", pd.DataFrame(columns))
    return load_ratings(connection, "ratings", BOOKS_QUERY, 5, limit).ratings


@pytest.mark.parametrize(("limit", "expected_count"), [(None, 40_000), (10_000, 10_000)])
def test_loaded_arrays_are_independent_of_pseudonyms(limit, expected_count):
    first_ratings, second_ratings = (load_with_random_pseudonyms(seed, limit) for seed in (0, 1))
    assert len(first_ratings) == pytest.approx(expected_count, rel=0.25)
    for field_name in ("readers", "books", "stars"):
        assert np.array_equal(
            getattr(first_ratings, field_name), getattr(second_ratings, field_name)
        )
