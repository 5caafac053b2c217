"""Loads the tags, descriptions and inferred languages of the report's books."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from bookdim_pipeline.content.tags import build_subject_tag_query
from bookdim_pipeline.reviews.book_languages import load_inferred_languages
from bookdim_pipeline.storage.duckdb_utils import Connection
from bookdim_pipeline.storage.tables import Table

MAX_TAGS_PER_BOOK = 12
MIN_TAGS_PER_BOOK = 3
MAX_TAG_LINKS = (
    500_000  # (book, tag) pairs in the whole report, unless MIN_TAGS_PER_BOOK needs more
)
MAX_DESCRIPTION_CHARACTERS = 700
# A larger catalogue leaves less of the page's size for descriptions.
DESCRIPTION_LIMIT_BY_BOOK_COUNT = {20_000: 12_000, 100_000: 3000}


class Tags(NamedTuple):
    names: list[str]  # most frequent first
    counts: np.ndarray  # the number of tags of each report row
    indices: np.ndarray  # indices in `names`, by report row and then by descending use
    max_count: int  # the limit for one book


class Descriptions(NamedTuple):
    text_by_row: dict[int, str]
    omitted_rows: np.ndarray  # the report rows whose description exceeds the report's limit


class BookContent:
    """Queries the books table for the works among `books`, the catalogue's frame."""

    def __init__(
        self, connection: Connection, tables: Mapping[str, Table], books: pd.DataFrame
    ) -> None:
        self._connection = connection
        self._tables = tables
        self._books = books
        work_rows = pa.table({"book_id": books.index.tolist(), "row": np.arange(len(books))})
        connection.register("report_rows", work_rows)
        self._books_sql = f"(FROM {tables['books'].scan} JOIN report_rows USING (book_id))"

    def load_languages(self) -> "pd.Series[str]":
        """Return each book's language, inferred as for `--language` where the input has none."""
        tables = (self._tables["books"], self._tables["ratings"])
        inferred = load_inferred_languages(self._connection, *tables, self._books.index.tolist())
        language_by_id = inferred.to_pandas().set_index("book_id")["language"]
        return self._books["language"].fillna(language_by_id)

    def load_tags(self) -> Tags:
        """Return each book's genres and most used subject tags."""
        max_count = int(
            np.clip(MAX_TAG_LINKS // len(self._books), MIN_TAGS_PER_BOOK, MAX_TAGS_PER_BOOK)
        )
        links = self._connection.sql(f"""
            SELECT row, tag FROM ({build_subject_tag_query(self._books_sql)})
            JOIN report_rows USING (book_id)
            QUALIFY row_number() OVER (PARTITION BY row ORDER BY frequency DESC, tag) <= {max_count}
            ORDER BY row, frequency DESC, tag""").df()
        names = links["tag"].value_counts().index
        counts = np.bincount(links["row"], minlength=len(self._books))
        return Tags(names.tolist(), counts, names.get_indexer(links["tag"]), max_count)

    def load_descriptions(self) -> Descriptions:
        """Return the shortened descriptions of the books nearest the top of any list."""
        described_rows = self._connection.sql(
            f"SELECT row FROM {self._books_sql} WHERE description <> '' ORDER BY row"
        ).fetchnumpy()["row"]
        ranks = self._books.filter(["gem", "appeal_rank", "entropy_rank", "entropy_adjusted_rank"])
        best_ranks = ranks.assign(popularity=np.arange(len(ranks))).min(axis=1).to_numpy()
        described_rows = described_rows[np.argsort(best_ranks[described_rows], kind="stable")]
        book_counts, limits = zip(*DESCRIPTION_LIMIT_BY_BOOK_COUNT.items(), strict=True)
        limit = int(np.interp(len(self._books), book_counts, limits))
        self._connection.register("described_rows", pa.table({"row": described_rows[:limit]}))
        descriptions = self._connection.sql(f"""
            SELECT row, left(description, {MAX_DESCRIPTION_CHARACTERS + 1}) FROM {self._books_sql}
            SEMI JOIN described_rows USING (row) ORDER BY row""").fetchall()
        text_by_row = {row: _shorten_description(text) for row, text in descriptions}
        return Descriptions(text_by_row, described_rows[limit:])


def _shorten_description(text: str) -> str:
    if len(text) <= MAX_DESCRIPTION_CHARACTERS:
        return text
    # The last word may be incomplete. A script without spaces is cut at any character.
    last_space_index = text.rfind(" ", MAX_DESCRIPTION_CHARACTERS // 2)
    return f"{text[:last_space_index]} …"
