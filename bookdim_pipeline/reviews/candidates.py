"""Prefilters reviews in SQL, by the rules that need only their metadata and not their text."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from bookdim_pipeline.core.errors import InsufficientDataError
from bookdim_pipeline.reviews import selection
from bookdim_pipeline.reviews.config import ScreeningConfig, UnitConfig
from bookdim_pipeline.storage.duckdb_utils import (
    Connection,
    fetch_int,
    fetch_records,
    quote_identifier,
    quote_literal,
    run_script,
)

_PREFILTER_SCRIPT = Path(__file__).with_name("prefilter_status.sql")
_KEPT_ROWS = "prefilter_status WHERE filter_status = 'kept'"


def get_unit_column(config: UnitConfig) -> str:
    """Return the column of raw_reviews that identifies what is scored: a work or an edition."""
    return "book_id" if config.join_editions else "edition_id"


def _build_parts_query(part_size: int) -> str:
    return f"""
        SELECT book_id, (sum(count(*)) OVER (PARTITION BY shard ORDER BY book_id)
            - count(*)) // {part_size} AS part
        FROM {_KEPT_ROWS} GROUP BY shard, book_id"""


class Candidates:
    """The reviews that pass the prefilter.

    `raw_reviews` and `books` are SQL for tables with those assets' columns. `model_revision`
    selects the model card that `languages = ["auto"]` reads. With `shards`, the reviews of other
    shards may be left out.
    """

    def __init__(
        self,
        connection: Connection,
        raw_reviews: str,
        books: str,
        config: ScreeningConfig,
        shard_count: int = 1,
        model_revision: str | None = None,
        shards: Sequence[int] | None = None,
    ) -> None:
        self.connection = connection
        self.config = config
        self.model_revision = model_revision
        self._raw_reviews = raw_reviews
        self._books = books
        self._shard_count = shard_count
        self._shards = list(range(shard_count) if shards is None else shards)
        self._run_prefilter(self._shards)

    def _run_prefilter(self, shards: list[int]) -> None:
        reviews_query = f"""
            SELECT position, {get_unit_column(self.config)} AS book_id, book_id AS work_id,
                text_hash, characters FROM {self._raw_reviews}"""
        run_script(
            self.connection,
            _PREFILTER_SCRIPT,
            views={"reviews": reviews_query, "included_books": f"FROM {self._books}"},
            **self.config.model_dump(include={"min_characters", "min_reviews", "clean_reviews"}),
            shard_count=self._shard_count,
            shards=shards,
            too_short=selection.TOO_SHORT,
            too_few=selection.TOO_FEW,
        )

    def _count_candidates(self) -> int:
        return fetch_int(self.connection, f"SELECT count(*) FROM {_KEPT_ROWS}")

    def require_candidates(self, genres: Sequence[str] = ()) -> None:
        """Raise InsufficientDataError if no shard has a candidate. `genres` is for the message."""
        if len(self._shards) < self._shard_count and not self._count_candidates():
            self._run_prefilter(list(range(self._shard_count)))
        if not self._count_candidates():
            scope_phrase = " in these genres" if genres else ""
            raise InsufficientDataError(
                f"no book{scope_phrase} has {self.config.min_reviews} reviews of "
                f"{self.config.min_characters} characters or more"
            )

    @property
    def status_query(self) -> str:
        """SQL for every review, with its text, its shard and its prefilter status."""
        return f"""
            SELECT r.* EXCLUDE (book_id, edition_id, text_hash, characters), s.book_id, shard, filter_status
            FROM {self._raw_reviews} r JOIN prefilter_status s USING (position)"""

    def build_partition_query(self, part_size: int) -> str:
        """Return SQL for the candidates, with a `part` column that subdivides each shard.

        A part has about `part_size` reviews of complete books. Parts are in book_id order.
        """
        return f"""
            FROM ({self.status_query}) JOIN ({_build_parts_query(part_size)}) USING (book_id)
            WHERE filter_status = 'kept'"""

    def hash_books(self, part_size: int, seed: str) -> list[dict[str, Any]]:
        """Return each book's shard, part and size, and a hash of `seed` and of its inputs."""
        names = self.connection.sql(f"FROM {self._raw_reviews}").columns
        # text_hash stands for the text, and only the order of the positions matters.
        values = [f"r.{quote_identifier(n)}" for n in names if n not in ("review_text", "position")]
        return fetch_records(
            self.connection,
            f"""
            SELECT book_id, shard, part::BIGINT AS part, review_count, character_count,
                hash({quote_literal(seed)}, title, author, reviews_hash) AS hash
            FROM (
                SELECT s.book_id, shard, count(*) AS review_count,
                    sum(characters)::BIGINT AS character_count,
                    hash(list(hash(hash({", ".join(values)})) ORDER BY position)) AS reviews_hash
                FROM {self._raw_reviews} r JOIN (FROM {_KEPT_ROWS}) s USING (position) GROUP BY ALL)
            JOIN ({_build_parts_query(part_size)}) USING (book_id)
            JOIN included_books USING (book_id)""",
        )

    def fetch_books(self) -> pa.Table:
        """Return the id, title and author of each book that has a candidate."""
        return self.connection.sql(f"""
            SELECT book_id, title, author FROM included_books
            SEMI JOIN (FROM {_KEPT_ROWS}) USING (book_id)""").to_arrow_table()

    def fetch_first_reviews(self, count: int) -> pa.Table:
        """Return up to `count` reviews that are long enough, without scanning the whole table."""
        return self.connection.sql(f"""
            SELECT review_text, spoiler, characters FROM {self._raw_reviews}
            WHERE characters >= {self.config.min_characters} LIMIT {count}""").to_arrow_table()

    def count_rows_by_shard(self) -> dict[int, Counter[str]]:
        """Return each non-empty shard's input count, under "in", and its drops by reason."""
        counts_by_shard: dict[int, Counter[str]] = {}
        query = "SELECT shard, filter_status, count(*) FROM prefilter_status GROUP BY ALL"
        for shard, status, row_count in self.connection.execute(query).fetchall():
            dropped_counts = {} if status == selection.KEPT else {status: row_count}
            counts_by_shard.setdefault(shard, Counter()).update({"in": row_count, **dropped_counts})
        return counts_by_shard

    def sample_texts(self, count: int) -> list[str]:
        """Return up to `count` distinct cleaned texts, with those that pass every filter first.

        The lowest text hashes are selected, so the sample changes little when reviews are added.
        """
        reviews: pa.Table = self.connection.sql(f"""
            SELECT review_text, spoiler FROM {self._raw_reviews} SEMI JOIN (
                FROM {_KEPT_ROWS} ORDER BY text_hash LIMIT {4 * count}
            ) USING (position) ORDER BY text_hash""").to_arrow_table()
        languages = selection.resolve_languages(self.config, self.model_revision)
        filtered_reviews = selection.filter_reviews(reviews, self.config, languages).to_pylist()
        filtered_reviews.sort(key=lambda review: review["filter_status"] != selection.KEPT)
        return list(dict.fromkeys(review["review_text"] for review in filtered_reviews))[:count]
