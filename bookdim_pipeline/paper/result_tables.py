"""The scores and topics of the exported books, as CSV files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bookdim_pipeline.core.types import Row
from bookdim_pipeline.queries.topics import get_book_topics, list_published_topics
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import TopicAttributes
from bookdim_pipeline.storage.data_directory import DataDirectory

type TopicsByBook = Mapping[str, Sequence[Row]]
type SharesByConcept = Mapping[str, Sequence[Row]]
_QUOTE_COLUMNS = ["quote", "lover_quote", "hater_quote"]


def collect_topics(data_directory: DataDirectory, selected_books: Sequence[Row]) -> TopicsByBook:
    """Return the topics of `selected_books`, or else of every book whose topics the run extracted."""
    table = data_directory.get_table("book_topics")
    if not table.path.exists():
        return {}
    if selected_books:
        return {
            b["book_id"]: get_book_topics(data_directory, b)["book_topics"] for b in selected_books
        }
    topics: dict[str, list[Row]] = {
        book_id: [] for book_id in table.read_attributes(TopicAttributes).book_ids
    }
    for row in list_published_topics(data_directory):
        topics[row["book_id"]].append(row)
    return topics


def build_result_tables(
    data_directory: DataDirectory, selected_books: Sequence[Row], topics_by_book: TopicsByBook
) -> dict[str, pd.DataFrame]:
    """Return scores.csv and topics.csv by name. `n_topics` is missing if none were extracted."""
    books = data_directory.require_table("book_entropy").read().to_pandas(integer_object_nulls=True)
    books.insert(
        0, "rank", pd.Series(books.index + 1, dtype="Int64").where(books["entropy"].notna())
    )
    if selected_books:
        books = books[books["book_id"].isin([book["book_id"] for book in selected_books])]
    topic_counts = {book_id: len(rows) for book_id, rows in topics_by_book.items()}
    books = books.assign(n_topics=books["book_id"].map(topic_counts).astype("Int64"))
    columns = [name for name in SCHEMAS["book_topics"].column_names if name not in _QUOTE_COLUMNS]
    topics = pd.DataFrame(
        [row for rows in topics_by_book.values() for row in rows], columns=columns
    )
    return {
        "scores.csv": books,
        "topics.csv": books[["book_id", "title"]].merge(topics, on="book_id"),
    }


def build_concept_table(shares_by_concept: SharesByConcept) -> pd.DataFrame:
    """Return concepts.csv, with a row for each concept and book, and without quotes."""
    rows = [{"concept": text} | row for text, shares in shares_by_concept.items() for row in shares]
    return pd.DataFrame(rows).drop(columns="quotes")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` with lists joined, and with text escaped that a spreadsheet would evaluate."""

    def format_cell(value: object) -> object:
        if isinstance(value, list | np.ndarray):
            value = "; ".join(map(str, value))
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    text_columns = frame.select_dtypes(["object", "string"])
    cells = {
        name: pd.Series(list(map(format_cell, c)), c.index, object)
        for name, c in text_columns.items()
    }
    frame.assign(**cells).to_csv(path, index=False, lineterminator="\n")
