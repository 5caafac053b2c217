"""The prefilter of some shards, as a backfill runs it."""

import pytest

from bookdim_pipeline.core.errors import InsufficientDataError
from bookdim_pipeline.reviews.candidates import Candidates
from bookdim_pipeline.reviews.config import ScreeningConfig
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb

SHARD_COUNT = 4


def find_candidates(book_count, shards, **settings):
    """Each book has 20 reviews, of which the first is pasted under three books."""
    connection = connect_duckdb()
    connection.execute(f"""
        CREATE TABLE input AS SELECT n AS position, (n // 20)::VARCHAR AS book_id, 200 AS characters,
            CASE WHEN n % 20 = 0 THEN -(n // 60) ELSE n END AS text_hash
        FROM range({20 * book_count}) numbers(n)""")
    config = ScreeningConfig(**settings)
    return Candidates(connection, "input", "input", config, SHARD_COUNT, shards=shards)


def test_one_shard_is_filtered_alone_with_the_same_result():
    expected = find_candidates(12, None).count_rows_by_shard()
    assert sum(counts["pasted under several books"] for counts in expected.values()) == 12
    for shard, counts in expected.items():
        assert find_candidates(12, [shard]).count_rows_by_shard() == {shard: counts}


@pytest.mark.parametrize("shard", range(SHARD_COUNT))
def test_empty_shard_is_an_error_only_if_all_shards_are_empty(shard):
    find_candidates(1, [shard]).require_candidates()
    with pytest.raises(InsufficientDataError, match="no book has 21 reviews"):
        find_candidates(1, [shard], min_reviews=21).require_candidates()
