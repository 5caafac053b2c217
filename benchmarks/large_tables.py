"""Enlarges a run's tables to every limit of the report."""

import numpy as np
import pyarrow as pa

from bookdim_pipeline.picks.pair_scores import allocate_links
from bookdim_pipeline.report.review_maps import MAX_DOTS
from bookdim_pipeline.report.topic_payload import MAX_TOPIC_BOOKS, QUOTE_COLUMNS
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.columns import FLOAT
from bookdim_pipeline.schemas.metadata import EntropyAttributes
from bookdim_pipeline.storage.arrays import to_column
from bookdim_pipeline.storage.table_writer import write_table

BOOK_COUNT = 100_000
NEIGHBOUR_COUNT = 30
SIMILAR_COUNT = 5
TOPIC_COUNT = 6
TAG_COUNT = 12
PHRASE_POOL_SIZE = 20_000  # A repeat at this distance is outside gzip's window.
rng = np.random.default_rng(0)
WORDS = np.array(
    ["".join(rng.choice(list("etaoinshrdlucm"), rng.integers(3, 9))) for _ in range(20_000)]
)


def generate_phrases(phrase_count, word_count):
    return [" ".join(row) for row in rng.choice(WORDS, (phrase_count, word_count)).tolist()]


def generate_sentences(sentence_count, word_count):
    pool = [f"{text.capitalize()}." for text in generate_phrases(PHRASE_POOL_SIZE, word_count)]
    return pa.array(pool).take(rng.integers(PHRASE_POOL_SIZE, size=sentence_count))


def split_into_lists(values, list_count=BOOK_COUNT):
    offsets = np.linspace(0, len(values), list_count + 1).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values)


def generate_pick_links():
    """Return the list columns of pick_links at its limit, with uniformly random targets."""
    offsets = np.append(0, allocate_links(BOOK_COUNT).cumsum()).astype(np.int32)
    link_count = offsets[-1]
    columns = {
        "books": rng.integers(BOOK_COUNT, size=link_count),
        "scores": np.rint(2 ** (rng.normal(8, 1, link_count) * 16 // 1 / 16)).astype(int),
        "shared": rng.zipf(1.5, link_count).clip(max=2000) + 2,
        "agreement": pa.array(
            rng.choice(WORDS[:1000], link_count), mask=rng.random(link_count) < 0.5
        ),
    }
    return {name: pa.ListArray.from_arrays(offsets, values) for name, values in columns.items()}


def write_large_tables(data_directory, output_directory):
    """Write the enlarged tables to `output_directory`, and return the path of every table."""
    paths = {path.stem: path for path in data_directory.tables.glob("*.parquet")}

    def enlarge_table(name, ids, **columns):
        """Resample the table to `ids`, with noise so that it compresses no better than real data."""
        table = data_directory.get_table(name)
        schema = SCHEMAS[name]
        columns["book_id"] = ids
        rows = table.read([column for column in schema.column_names if column not in columns])
        rows = rows.take(rng.integers(len(rows), size=len(ids)))
        for column in schema.columns:
            values = rows[column.name] if column.name in rows.column_names else pa.nulls(len(ids))
            if column.type == FLOAT and column.name in rows.column_names:
                noisy_values = values.to_numpy() * rng.uniform(0.9, 1, len(ids))
                values = pa.array(noisy_values, from_pandas=True)
            columns.setdefault(column.name, values)
        paths[name] = output_directory / f"{name}.parquet"
        write_table(paths[name], schema, pa.table(columns), table.shard_metadata[0])
        return columns

    ids = np.arange(BOOK_COUNT).astype(str)
    name_columns = {
        "title": generate_phrases(BOOK_COUNT, 5),
        "author": rng.choice(generate_phrases(BOOK_COUNT // 2, 2), BOOK_COUNT),
    }
    tag_indices = (len(WORDS) ** rng.random(BOOK_COUNT * TAG_COUNT)).astype(int)  # Zipf's law
    enlarge_table(
        "books",
        ids,
        tags=split_into_lists(pa.array(WORDS).take(tag_indices)),
        tag_counts=split_into_lists(rng.integers(1, 100, len(tag_indices))),
        description=generate_sentences(BOOK_COUNT, 120),
        **name_columns,
    )
    enlarge_table(
        "book_appeal",
        ids,
        times_rated=rng.zipf(1.4, BOOK_COUNT).clip(5, 10**7),
        appeal_curve=to_column(rng.random((BOOK_COUNT, 9), np.float32)),
        **name_columns,
    )
    entropy_columns = enlarge_table("book_entropy", ids, work_id=ids, **name_columns)
    enlarge_table("hidden_gems", ids[::4], rank=np.arange(BOOK_COUNT // 4) + 1)
    topic_ids = ids[:MAX_TOPIC_BOOKS].repeat(TOPIC_COUNT)
    quotes = {name: generate_phrases(len(topic_ids), 20) for name in QUOTE_COLUMNS}
    enlarge_table("book_topics", topic_ids, **quotes)

    # The report maps the reviews of books with topics, and of the median book.
    attributes = data_directory.get_table("book_entropy").read_attributes(EntropyAttributes)
    scores = entropy_columns[attributes.ranking_column].to_pandas().dropna()
    median_index = (
        scores.rank(method="first", ascending=False).sort_values().index[len(scores) // 2]
    )
    review_ids = np.union1d(topic_ids, ids[median_index]).repeat(MAX_DOTS)
    texts = generate_sentences(len(review_ids), 17)
    enlarge_table("selected_reviews", review_ids, review_text=texts, embedded_text=texts)
    vectors = rng.normal(0.1, 0.15, (len(review_ids), 32)).astype(np.float32)
    enlarge_table("review_embeddings", review_ids, vector=to_column(vectors))

    # Only the author numbers reach this page. Version 0.5.0 embeds the neighbours too.
    neighbour_count = BOOK_COUNT * NEIGHBOUR_COUNT
    enlarge_table(
        "book_neighbours",
        ids,
        author_number=rng.integers(BOOK_COUNT // 2, size=BOOK_COUNT),
        books=split_into_lists(rng.integers(BOOK_COUNT, size=neighbour_count)),
        shared=split_into_lists(rng.integers(2, 500, neighbour_count)),
        cosines=split_into_lists(rng.random(neighbour_count, np.float32) / 2),
    )
    enlarge_table("pick_links", ids, **generate_pick_links())
    pair_count = BOOK_COUNT * SIMILAR_COUNT
    enlarge_table(
        "similar_books",
        np.tile(ids.repeat(SIMILAR_COUNT), 2),
        rank=np.tile(np.arange(SIMILAR_COUNT) + 1, 2 * BOOK_COUNT),
        similar_id=np.append(rng.choice(ids[:5000], pair_count), rng.choice(ids, pair_count)),
        shared_readers=rng.integers(3, 500, 2 * pair_count),
        basis=np.repeat(["reviews", "readers"], pair_count),
    )
    return paths
