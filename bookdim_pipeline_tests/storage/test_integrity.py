"""Checksum verification by readers, and macOS metadata files."""

import errno
import os
import shutil

import pytest

from bookdim_pipeline import api
from bookdim_pipeline.cli.run import run_pipeline
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.incremental.cache_maintenance import prune_vectors
from bookdim_pipeline.incremental.integrity import repair_corrupt_files
from bookdim_pipeline.settings.file import load_last_options
from bookdim_pipeline.storage import checksums
from bookdim_pipeline.storage.checksums import ChecksumVerifier
from bookdim_pipeline_tests.helpers import (
    count_newly_embedded_reviews,
    extract_fixture,
    hash_tree,
    rerun_and_get_rebuilt_tables,
    write_file,
)


def flip_bit(path):
    """Flip a bit in the middle of the file, preserving its inode, size and modification time."""
    stat = path.stat()
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def verify_and_repair_files(data_directory):
    repair_corrupt_files(data_directory, ChecksumVerifier(data_directory.checksum_cache))


@pytest.fixture
def published(tmp_path):
    """A small data directory whose file versions are all cached as verified."""
    data_directory = extract_fixture(tmp_path, 3)
    verify_and_repair_files(data_directory)
    return data_directory


@pytest.mark.parametrize(
    ("name", "query"),
    [
        ("hidden_gems", api.top_gems),
        ("book_entropy", api.top_entropy),
        ("ratings", lambda root: api.open_folder(root)["ratings"]),
        ("book_appeal", lambda root: api.find_books("1", root)),
        ("book_topics", lambda root: api.topics("1", root)),
        ("selected_reviews", lambda root: api.reviews("1", root)),
        ("book_entropy", lambda root: api.contrast("1", "2", folder=root)),
        ("review_embeddings", lambda root: api.write_paper(folder=root)),
        ("book_links", lambda root: api.recommend(folder=root, like="1")),
        ("model_evaluation", lambda root: api.write_paper(folder=root)),
    ],
)
def test_reader_detects_flipped_bit_in_verified_small_table(published, name, query):
    for path in published.get_table(name).list_files():
        flip_bit(path)
    with pytest.raises(BookdimError, match=f"{name}.parquet.* is corrupt"):
        query(published.root)


def test_run_rebuilds_table_with_flipped_bit(data_directory):
    expected = api.top_gems(data_directory.root)
    verify_and_repair_files(data_directory)
    flip_bit(data_directory.get_table("hidden_gems").path)
    assert rerun_and_get_rebuilt_tables(data_directory) == {"hidden_gems"}
    assert api.top_gems(data_directory.root).equals(expected)


def test_large_table_is_hashed_once_without_writing_to_data_directory(
    published, tmp_path, monkeypatch
):
    hashed_paths = []
    has_valid_checksum = checksums.has_valid_checksum

    def record_and_verify_checksum(path):
        hashed_paths.append(path)
        return has_valid_checksum(path)

    monkeypatch.setattr(checksums, "MAX_SMALL_TABLE_BYTES", 0)
    monkeypatch.setattr(checksums, "has_valid_checksum", record_and_verify_checksum)
    monkeypatch.setattr(checksums, "get_cache_directory", lambda: tmp_path / "cache")
    api.open_folder(published.root)["ratings"]
    assert hashed_paths == []
    copied_root = shutil.copytree(published.root, tmp_path / "copy")
    ratings_path = copied_root / "tables" / "ratings.parquet"
    old_hashes = hash_tree(copied_root)
    assert api.open_folder(copied_root)["ratings"].equals(api.open_folder(copied_root)["ratings"])
    assert hashed_paths == [ratings_path]
    assert hash_tree(copied_root) == old_hashes
    flip_bit(ratings_path)
    ratings_path.touch()
    with pytest.raises(BookdimError, match="ratings.parquet is corrupt"):
        api.open_folder(copied_root)["ratings"]


def test_query_succeeds_when_no_cache_can_be_written(published, tmp_path, monkeypatch):
    def raise_read_only_error(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    expected = api.top_entropy(published.root)
    write_file(published.checksum_cache, "corrupt")
    monkeypatch.setattr(checksums, "MAX_SMALL_TABLE_BYTES", 0)
    monkeypatch.setattr(checksums, "get_cache_directory", lambda: tmp_path / "cache")
    for name in ("mkdir", "unlink", "replace"):
        monkeypatch.setattr(os, name, raise_read_only_error)
    assert api.top_entropy(published.root).equals(expected)


def test_apple_double_files_are_ignored(data_directory, capsys):
    expected = api.open_folder(data_directory.root)["selected_reviews"]
    for path in list(data_directory.root.rglob("*")):
        write_file(path.with_name(f"._{path.name}"), b"\0\5\26\7\0\2\0\0Mac OS X")
    assert api.open_folder(data_directory.root)["selected_reviews"].equals(expected)
    run_pipeline(data_directory, load_last_options(data_directory))
    messages = capsys.readouterr().err
    assert "Everything is up to date" in messages and "corrupt" not in messages
    assert prune_vectors(data_directory) == 0
    assert "review_embeddings" in rerun_and_get_rebuilt_tables(data_directory, shards=5)
    assert count_newly_embedded_reviews(data_directory) == 0
    assert not list(data_directory.tables.rglob("._*"))
