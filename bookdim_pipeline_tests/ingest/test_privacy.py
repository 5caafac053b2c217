"""Readers' names and addresses are replaced by keyed hashes."""

import hashlib
import shutil
from pathlib import Path

import pyarrow.parquet as pq

from bookdim_pipeline.storage.duckdb_utils import connect_duckdb
from bookdim_pipeline_tests.helpers import (
    LAYOUTS,
    ingest_files,
    read_frame,
    rerun_ingest,
    write_file,
)

RATINGS_WITH_READER_NAMES = Path(__file__).parent / "cases" / "names-under-user-id" / "ratings.csv"


def read_all_cells(data_directory):
    """Return the text of every parquet file in the directory, the staged copies included."""
    paths = data_directory.root.rglob("*.parquet")
    return " ".join(str(pq.read_table(path).to_pylist()) for path in paths).lower()


def read_reader_ids(data_directory):
    return set(read_frame(data_directory, "ratings")["user_id"])


def test_opaque_ids_are_kept_and_everything_else_is_hashed():
    opaque_ids = ["12", "u12", "user_7", "6f5bf408b578071f8e7add4d411c1ac8", "A2SUAM1J3GNN3B",
                  "AFKZENTNBQ7A7V7UXW5JJI6UGRYQ"]  # fmt: skip
    names = ["Ann Lee", "ann", "ann1985", "ANNABELLESMITH", "李明", "ann@example.com", "121-ann-lee",
             "/user/show/121-ann-lee"]  # fmt: skip
    variants = ["Ann@Example.com", "https://www.goodreads.com/user/show/121-ann-ray"]
    values = [*opaque_ids, *names, *variants, "Anonymous"]
    query = "SELECT x, parse_reader_id(x) FROM unnest(?) t(x)"
    ids = dict(connect_duckdb().execute(query, [values]).fetchall())
    assert [ids[value] for value in opaque_ids] == opaque_ids
    assert len({ids[name] for name in names if ids[name].startswith("anon_")}) == len(names)
    assert [ids[name] for name in variants] == [ids["ann@example.com"], ids[names[-1]]]
    assert ids["Anonymous"] is None


def test_names_addresses_and_profile_urls_are_stored_in_no_table(tmp_path):
    data_directory = ingest_files(
        tmp_path, RATINGS_WITH_READER_NAMES, LAYOUTS / "scraper_reviews.json"
    )
    cells = read_all_cells(data_directory)
    assert not [text for text in ("reader ason", "example.com", "/user/show") if text in cells]
    assert sorted(read_frame(data_directory, "ratings").groupby("user_id").size()) == [1] + [4] * 6


def test_export_file_name_is_not_the_reader_id(tmp_path):
    export_path = shutil.copy(LAYOUTS / "goodreads_export_2026.csv", tmp_path / "Ann Lee.csv")
    data_directory = ingest_files(tmp_path, export_path)
    (reader_id,) = read_reader_ids(data_directory)
    assert reader_id.startswith("anon_")
    assert set(read_frame(data_directory, "raw_reviews")["user_id"]) == {reader_id}


def test_pseudonyms_are_stable_in_one_directory_and_differ_between_two(tmp_path):
    data_directory = ingest_files(tmp_path, RATINGS_WITH_READER_NAMES)
    reader_ids = read_reader_ids(data_directory)
    assert reader_ids.isdisjoint(read_reader_ids(ingest_files(tmp_path, RATINGS_WITH_READER_NAMES)))
    assert f"anon_{hashlib.sha256(b':Reader Ason').hexdigest()[:16]}" not in reader_ids
    write_file(data_directory.inbox / "a.csv", "user_id,title,rating\nReader Ason,Emma,4\n")
    assert read_reader_ids(rerun_ingest(data_directory)) == reader_ids

    (data_directory.internal_directory / "reader.key").unlink()
    write_file(data_directory.inbox / "b.csv", "user_id,title,rating\nReader Ason,Dune,4\n")
    rekeyed_ids = read_reader_ids(rerun_ingest(data_directory))
    assert len(rekeyed_ids) == 6
    assert rekeyed_ids.isdisjoint(reader_ids)
