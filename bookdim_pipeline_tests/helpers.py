"""Functions that several test packages share."""

import csv
import gzip
import json
import re
import shutil
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from bookdim_pipeline.core.hashing import hash_file
from bookdim_pipeline.defs.local_runner import INGEST_STEPS, run_locally
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import EmbeddingAttributes
from bookdim_pipeline.settings.file import load_last_options, save_options
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.tables import read_metadata
from bookdim_pipeline.synthetic.words import TOPICS

LAYOUTS = Path(__file__).parent / "ingest" / "layouts"
RESULT_TABLES = ("book_entropy", "book_appeal", "hidden_gems", "row_counts")
LIST_COLUMNS = ["appeal_curve", "audience_loves"]
# These are discrete, so a rounding difference can change them by one unit.
DISCRETE_COLUMNS = ["percentile", "genre_percentile", "n_directions"]
COMMAND = [sys.executable, "-m", "bookdim_pipeline"]
REVIEW = (
    "An invented review of an invented book, which runs well past one hundred characters so that "
    "the length filter keeps it."
)


def read_frame(data_directory, name):
    return pd.read_parquet(data_directory.get_table(name).path)


def read_row_counts(data_directory, name):
    """Return the non-zero row counts of the table `name`, by reason."""
    return {reason: n for reason, n in data_directory.get_table(name).metadata.counts.items() if n}


def ingest_files(tmp_path, *inputs, **options):
    """Run only the ingest steps on `inputs`, in a new data directory under `tmp_path`."""
    data_directory = DataDirectory.from_path(tmp_path / f".out{len(list(tmp_path.glob('.out*')))}")
    save_options(data_directory, {"inputs": [str(path) for path in inputs], **options})
    return rerun_ingest(data_directory)


def rerun_ingest(data_directory):
    """Run the ingest steps, and move their tables to tables/, since they do not publish."""
    run_locally(data_directory, INGEST_STEPS)
    data_directory.tables.mkdir(exist_ok=True)
    for path in data_directory.unpublished.iterdir():
        path.replace(data_directory.tables / path.name)
    return data_directory


def rerun_and_get_rebuilt_tables(data_directory, **options):
    """Run with `options` merged into the saved options, and return the rebuilt tables' names."""
    old_file_ids = get_table_file_ids(data_directory)
    save_options(data_directory, load_last_options(data_directory) | options)
    run_locally(data_directory)
    return {
        name
        for name, version in get_table_file_ids(data_directory).items()
        if version != old_file_ids.get(name)
    }


def hash_output_files(data_directory):
    """Return the hash of each published table file, report and figure, by relative path."""
    files = [
        *data_directory.tables.rglob("*"),
        data_directory.report,
        *data_directory.figures.iterdir(),
    ]
    return {
        data_directory.to_stored_path(path): hash_file(path) for path in files if path.is_file()
    }


def write_small_csv(path, name):
    """Write ratings and reviews of eight books with ids 1 to 8, whose titles start with `name`."""
    rng = np.random.default_rng(list(name.encode()))
    words = re.findall("[a-z]{4,}", str(TOPICS).lower())
    rows = [("book_id", "title", "author", "user_id", "rating", "review_text")]
    for book_index, reader_index in np.ndindex(8, 55):
        text = f"{REVIEW[:60]} {' '.join(rng.choice(words, 20))}" if book_index < 3 else ""
        stars = np.clip(round(2 + book_index / 3 + rng.normal()), 1, 5)
        rows.append(
            (
                book_index + 1,
                f"{name} {book_index + 1}",
                f"{name} author",
                f"r{reader_index}",
                stars,
                text,
            )
        )
    return write_csv(path, rows)


def write_file(path, content):
    """Write `content` (text, bytes, or a list of records as JSON lines), and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list):
        content = "".join(json.dumps(row) + "\n" for row in content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_csv(path, rows, **dialect):
    with write_file(path, "").open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, **dialect).writerows(rows)
    return path


def run_cli(*arguments, **options):
    """Run bookdim in a subprocess. `options` are passed to `subprocess.run`."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def copy_data_directory(data_directory, target, **options):
    """Copy `data_directory` to `target`, and merge `options` into its saved options."""
    copied_directory = DataDirectory(shutil.copytree(data_directory.root, target))
    save_options(copied_directory, load_last_options(data_directory) | options)
    return copied_directory


def edit_reviews(dump, transform):
    """Replace the synthetic dump's list of review records by `transform(records)`."""
    path = dump / "goodreads_reviews_dedup.json.gz"
    reviews = transform(
        [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
    )
    path.write_bytes(gzip.compress("".join(json.dumps(row) + "\n" for row in reviews).encode()))


def count_newly_embedded_reviews(data_directory):
    """Count the vector cache misses that the shards of review_embeddings recorded."""
    return sum(
        read_metadata(path).get_attributes(EmbeddingAttributes).embedded_count
        for path in data_directory.get_table("review_embeddings").list_files()
    )


def get_table_file_ids(data_directory):
    """Return each table's (inode, mtime) pairs, which change when a file is rewritten."""
    return {
        path.stem: [
            (file.stat().st_ino, file.stat().st_mtime_ns)
            for file in data_directory.get_table(path.stem).list_files()
        ]
        for path in (data_directory.root / "tables").glob("*.parquet")
    }


def assert_same_results(first_directory, second_directory):
    """Compare two data directories to 0.001, since a vector's rounding depends on its batch."""
    assert (
        {*get_table_file_ids(first_directory)}
        == {*get_table_file_ids(second_directory)}
        == {*SCHEMAS}
    )
    for name in RESULT_TABLES:
        frames = (
            _read_comparable_frame(directory, name)
            for directory in (first_directory, second_directory)
        )
        pd.testing.assert_frame_equal(*frames, atol=1e-3, rtol=2e-3)


def _read_comparable_frame(data_directory, name):
    frame = read_frame(data_directory, name)
    keys = ["book_id"] if "book_id" in frame else ["step", "reason"]
    frame = frame.drop(columns=LIST_COLUMNS + DISCRETE_COLUMNS, errors="ignore")
    return frame.sort_values(keys, ignore_index=True)


def extract_fixture(directory, version):
    """Extract a small data directory of format `version`, without report or Dagster history."""
    for archive_version in sorted({1, version}):  # only format-1.tar.xz contains the model
        shutil.rmtree(directory / "out", ignore_errors=True)
        with tarfile.open(
            Path(__file__).parent / "storage" / f"format-{archive_version}.tar.xz"
        ) as archive:
            archive.extractall(directory, filter="data")
    return DataDirectory.from_path(directory / "out")


def hash_tree(directory):
    """Return the hash of every file under `directory`, by path."""
    return {path: hash_file(path) for path in directory.rglob("*") if path.is_file()}


def find_free_port():
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return probe_socket.getsockname()[1]


def wait_until(condition, timeout=120, interval=0.5):
    """Poll `condition` every `interval` seconds, and return its first truthy result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(interval)
    return result


def generate_unit_vectors(rng, n, topics=4, width=48):
    """Return `n` unit vectors, each the sum of a common centre, one topic's centre and noise."""
    centres = np.random.default_rng(0).normal(size=(13, width))
    rows = 1.5 * centres[0] + centres[1 + rng.integers(topics, size=n)]
    rows += rng.normal(size=(n, width)) * rng.uniform(0.3, 0.9, (n, 1))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
