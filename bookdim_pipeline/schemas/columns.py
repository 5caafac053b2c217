"""The schema types, and the columns that several tables share."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa


class ColumnType(NamedTuple):
    name: str  # as the docs and the UI show it
    arrow: pa.DataType
    sql: str

    def to_list_type(self) -> "ColumnType":
        return ColumnType(f"{self.name}[]", pa.list_(self.arrow), f"{self.sql}[]")


TEXT = ColumnType("text", pa.string(), "VARCHAR")
INT = ColumnType("int", pa.int64(), "BIGINT")
HASH = ColumnType("hash", pa.uint64(), "UBIGINT")
FLOAT = ColumnType("float", pa.float64(), "DOUBLE")
FLOAT32 = ColumnType("float32", pa.float32(), "FLOAT")
BYTES = ColumnType("bytes", pa.binary(), "BLOB")
BOOL = ColumnType("bool", pa.bool_(), "BOOLEAN")
TIME = ColumnType("time", pa.timestamp("us"), "TIMESTAMP")
ROW_LIST = ColumnType("int32", pa.int32(), "INTEGER").to_list_type()
TEXT_LIST = TEXT.to_list_type()
INT_LIST = INT.to_list_type()
FLOAT_LIST = FLOAT.to_list_type()
FLOAT32_LIST = FLOAT32.to_list_type()


class Column(NamedTuple):
    name: str
    type: ColumnType
    description: str


class Schema(NamedTuple):
    name: str
    description: str
    columns: Sequence[Column]
    is_sharded: bool = False

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    def add_text_columns(self, names: Sequence[str]) -> "Schema":
        """Return a copy with an additional text column for each of `names`."""
        return self._replace(columns=[*self.columns, *(Column(name, TEXT, "") for name in names)])

    @property
    def arrow(self) -> pa.Schema:
        return pa.schema({column.name: column.type.arrow for column in self.columns})


BOOK_ID = Column(
    "book_id",
    TEXT,
    "The work's id if editions are known; otherwise the input's book id, or a hash if it has none",
)
TITLE_AND_AUTHOR_COLUMNS = [
    Column("title", TEXT, "The title, or the id if no input has a title"),
    Column("author", TEXT, "The first author"),
]
BOOK_COLUMNS = [
    *TITLE_AND_AUTHOR_COLUMNS,
    Column("genre", TEXT, "The genre with the most votes"),
    Column("year", INT, "The year of first publication, if known"),
    Column(
        "language",
        TEXT,
        "The two-letter language code, if known. A work has the language of the edition that supplies its title",
    ),
    Column("average_rating", FLOAT, "The average rating on the source site, if known"),
    Column("ratings_count", INT, "The number of ratings on the source site, if known"),
]
SPEARMAN_COLUMNS = [
    Column("spearman", FLOAT, "Spearman's rank correlation; null with fewer than 5 books"),
    Column("low", FLOAT, "The lower bound of the correlation's 95% interval"),
    Column("high", FLOAT, "The upper bound of the correlation's 95% interval"),
    Column("n_books", INT, "The number of books compared"),
]
REVIEW_COLUMNS = [
    Column("review_id", TEXT, "The review's id in the input, if it has one"),
    Column(
        "review_source",
        TEXT,
        "The input's source column; else its site or file, if there are several",
    ),
    Column(
        "date",
        TIME,
        "When the review was written or last edited, in UTC; null if the order of day and month is ambiguous",
    ),
]
