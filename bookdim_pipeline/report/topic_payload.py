"""Builds the report's topics, by book and across books."""

from collections import Counter
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bookdim_pipeline.schemas.metadata import TopicAttributes
from bookdim_pipeline.storage.tables import Table

MAX_TOPIC_BOOKS = 2000
QUOTE_COLUMNS = ["quote", "lover_quote", "hater_quote"]
DECIMALS = 4


def build_topic_payload(
    book_topics: Table, rows: "pd.Series[int]", has_quotes: bool
) -> dict[str, Any]:
    """Return the topics by report row, and the topics that several of those books share.

    Args:
        book_topics: The table. A book that it processed without result has an empty list.
        rows: The report row of each book id, most popular first.
        has_quotes: Whether to include the quotes.
    """
    topics = book_topics.read()
    processed_ids = {
        *book_topics.read_attributes(TopicAttributes).book_ids,
        *topics["book_id"].unique().to_pylist(),
    }
    row_by_id = rows[rows.index.isin(processed_ids)][:MAX_TOPIC_BOOKS].to_dict()
    topics = topics.filter(pc.is_in(topics["book_id"], pa.array(row_by_id, pa.string())))
    if not has_quotes:
        topics = topics.drop_columns(QUOTE_COLUMNS)
    topics_by_row: dict[int, list[dict[str, Any]]] = {row: [] for row in row_by_id.values()}
    book_counts: Counter[tuple[int, str]] = Counter()
    for topic in topics.sort_by("topic").to_pylist():
        label = topic.pop("shared_topic_label", None)
        if label:
            book_counts[topic["shared_topic_id"], label] += 1
        topics_by_row[row_by_id[topic.pop("book_id")]].append(
            {k: round(v, DECIMALS) if isinstance(v, float) else v for k, v in topic.items()}
        )
    shared_topics = [
        {"id": topic_id, "label": label, "book_count": book_count}
        for (topic_id, label), book_count in sorted(book_counts.items())
        if book_count > 1
    ]
    return {"topics": topics_by_row, "shared_topics": shared_topics}
