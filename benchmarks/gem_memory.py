"""Peak memory of each step of the gems branch, on generated tables of the UCSD Book Graph's size.

The ingest tables are written directly, and each step runs in a new process. Loops whose memory
does not grow with their length are cut short, so the results and timings mean nothing. The encoder
is a stub. SCALE=0.05 shrinks the tables.
"""

import os
import resource
import sys
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.measuring import DATA, SCRATCH, print_result, run_process
from bookdim_pipeline.picks import comparables, pair_scores
from bookdim_pipeline.picks.item_similarity import Neighbours, find_neighbours
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import TableMetadata
from bookdim_pipeline.storage.arrays import to_column
from bookdim_pipeline.storage.table_writer import TableOutput, write_table
from bookdim_pipeline.storage.tables import Table
from bookdim_pipeline.synthetic import words
from bookdim_pipeline.synthetic.dump import FULL_UCSD

SIZE = FULL_UCSD.scale(float(os.environ.get("SCALE", "1")))
CHUNK_ROWS = 20_000
TAG_COUNT = 50_000
TAGS_PER_BOOK = 50  # The most that ingest keeps.
EXCLUDED_TAG_FRACTION = 0.5
DESCRIPTION_CHARACTERS = 800
MAX_BLOCKS = 3
SEARCHED_BOOK_COUNT = 2000
SHORTENED_LOOPS = {
    "ratings.bayes": {"SWEEP_COUNT": 1, "WARMUP_SWEEPS": 0, "BURN_IN_SWEEPS": 0},
    "ratings.implicit_embedding": {"ITERATION_COUNT": 1},
    "content.tables": {"ITERATION_COUNT": 1},
    "picks.holdout": {"MAX_READERS": 40},
}


def sample_zipf(quantiles, count, offset):
    """Map `quantiles` to indices under `count`, with probability 1 / (index + offset)."""
    indices = offset * np.expm1(quantiles * np.log1p(count / offset))
    return indices.astype(np.int32).clip(max=count - 1)


def format_numbers(prefix, numbers):
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def iter_book_chunks(rng):
    is_excluded = rng.random(TAG_COUNT) < EXCLUDED_TAG_FRACTION
    prefixes = pa.array(np.where(is_excluded, "to-read-", "subject-"))
    tag_names = format_numbers(prefixes, np.arange(TAG_COUNT) + 10_000)
    genre_names = pa.array(words.GENRES)
    for start in range(0, SIZE.works, CHUNK_ROWS):
        indices = np.arange(start, min(start + CHUNK_ROWS, SIZE.works))
        shape = (len(indices), TAGS_PER_BOOK)
        quantiles = (np.arange(TAGS_PER_BOOK) + rng.random(shape)) / TAGS_PER_BOOK
        tags = to_column(sample_zipf(quantiles, TAG_COUNT, 30))
        genres = to_column((indices[:, None] + np.arange(3)) % len(genre_names))
        columns = {
            "book_id": format_numbers("", indices),
            "title": format_numbers("An Invented Title of Average Length, No. ", indices),
            "author": format_numbers("Author ", rng.integers(SIZE.works // 3, size=len(indices))),
            "genre": genre_names.take(indices % len(genre_names)),
            "genres": pa.ListArray.from_arrays(genres.offsets, genre_names.take(genres.values)),
            "year": rng.integers(1950, 2020, len(indices)),
            "ratings_count": 40 + 20 * SIZE.interactions // (8 * (indices + 500)),
            "tags": pa.ListArray.from_arrays(tags.offsets, tag_names.take(tags.values)),
            "tag_counts": to_column(np.tile(np.arange(TAGS_PER_BOOK, 0, -1), (len(indices), 1))),
            "description": format_numbers("word " * (DESCRIPTION_CHARACTERS // 5), indices),
        }
        missing_columns = dict.fromkeys(SCHEMAS["books"].column_names, pa.nulls(len(indices)))
        yield pa.table(missing_columns | columns)


def iter_rating_chunks(rng):
    """Yield ratings with log-normal history lengths. Nearly every book gets 5 or more."""
    lengths = rng.lognormal(0, 1.2, SIZE.readers)
    lengths *= SIZE.interactions * SIZE.rated_fraction / lengths.sum()
    lengths = np.rint(lengths).clip(1, SIZE.works // 50).astype(int)
    for start in range(0, SIZE.readers, CHUNK_ROWS):
        counts = lengths[start : start + CHUNK_ROWS]
        readers = np.repeat(np.arange(len(counts)), counts)
        positions = np.arange(len(readers)) - (counts.cumsum() - counts)[readers]
        quantiles = (positions + rng.random(len(readers))) / counts[readers]
        books = sample_zipf(quantiles, SIZE.works, 8 + SIZE.works / 3000)
        user_ids = pa.array([f"{start + index:032x}" for index in range(len(counts))])
        stars = (2 + books % 2 + rng.integers(3, size=len(books))).astype(np.float32)
        yield pa.table(
            {
                "user_id": user_ids.take(readers),
                "book_id": format_numbers("", books),
                "rating": stars,
            }
        )


def get_table(directory, name):
    return Table(name, directory / f"{name}.parquet")


def write_output(directory, name, output):
    output = output if isinstance(output, TableOutput) else TableOutput(output)
    metadata = TableMetadata(encoded_attributes=output.attributes.to_footer())
    write_table(get_table(directory, name).path, SCHEMAS[name], output.rows, metadata)


def write_ingest_tables(directory):
    rng = np.random.default_rng(0)
    write_output(directory, "books", iter_book_chunks(rng))
    write_output(directory, "ratings", iter_rating_chunks(rng))


def embed_randomly(texts, *_):
    vectors = np.random.default_rng(0).standard_normal((len(texts), 384), np.float32)
    return pa.array([*texts]), vectors


def find_repeated_neighbours(ratings):
    """Search the neighbours of the last few books, and repeat them for all books."""
    book_indices = np.arange(ratings.n_books, dtype=np.int32)[-SEARCHED_BOOK_COUNT:]
    neighbours = find_neighbours(ratings, book_indices)
    return Neighbours(*(np.resize(rows, (ratings.n_books, rows.shape[1])) for rows in neighbours))


def shorten_loops():
    mock.patch("bookdim_pipeline.picks.tables.find_neighbours", find_repeated_neighbours).start()
    for module, constants in SHORTENED_LOOPS.items():
        mock.patch.multiple(f"bookdim_pipeline.{module}", **constants).start()
    split_into_blocks = comparables._split_into_blocks
    comparables._split_into_blocks = lambda books: split_into_blocks(books)[:MAX_BLOCKS]
    iter_pairs = pair_scores._iter_pairs
    pair_scores._iter_pairs = lambda *arguments: islice(iter_pairs(*arguments), MAX_BLOCKS)
    mock.patch("bookdim_pipeline.defs.assets.content.load_encoder_spec").start()
    mock.patch.multiple(
        "bookdim_pipeline.content.descriptions",
        open_description_cache=mock.DEFAULT,
        embed_descriptions=embed_randomly,
    ).start()


def run_step(directory, name):
    """Call the step with default settings, write its tables, and return the peak RSS in GB."""
    from bookdim_pipeline.defs.assets import GRAPH
    from bookdim_pipeline.incremental.step_context import StepContext
    from bookdim_pipeline.settings.model import Settings
    from bookdim_pipeline.storage.data_directory import DataDirectory

    shorten_loops()
    step = GRAPH[name]
    data_directory = DataDirectory.from_path(directory)
    state = SimpleNamespace(data_directory=data_directory, inputs=None, settings=Settings())
    arguments = {table: get_table(directory, table) for table in step.reads}
    if "description_encoder" in arguments:  # The stub only requires that the table has rows.
        arguments["description_encoder"] = arguments["books"]
    if step.config:
        arguments["config"] = step.config()
    if "context" in step.parameters:
        arguments["context"] = StepContext(state, step, [], [], 0)
    outputs = step.function(**arguments)
    for table, output in zip(step.writes, outputs if step.also_writes else [outputs], strict=True):
        write_output(directory, table, output)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main():
    from bookdim_pipeline.defs.assets import GRAPH

    write_ingest_tables(SCRATCH)
    for step in GRAPH:
        if step.branch == "gems" and step.name != "description_encoder":
            cost = run_process("-m", "benchmarks.gem_memory", DATA, SCRATCH, step.name)
            print_result(step.name, f"{float(cost.output):.2f} GB")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        print(run_step(Path(sys.argv[2]), sys.argv[3]))
    else:
        main()
