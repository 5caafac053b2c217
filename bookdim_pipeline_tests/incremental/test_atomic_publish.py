"""Readers see one snapshot. The datasets A and B have different books with the same ids."""

import os
import shutil

import pytest
from pandas import read_parquet

from bookdim_pipeline.cli.run import run_pipeline
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.embedding.encoder_table import (
    load_encoder_spec,
    open_sentence_cache,
    open_vector_cache,
)
from bookdim_pipeline.incremental.cache_maintenance import prune_vectors
from bookdim_pipeline.queries import book_details
from bookdim_pipeline.settings.file import load_last_options, save_options
from bookdim_pipeline.storage import snapshots
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline_tests.helpers import (
    copy_data_directory,
    get_table_file_ids,
    hash_output_files,
    read_frame,
    rerun_and_get_rebuilt_tables,
    run_cli,
    write_file,
    write_small_csv,
)

pytestmark = pytest.mark.usefixtures("restored_environment")


@pytest.fixture(scope="module")
def run_on_dataset_a(tmp_path_factory, tiny_model):
    path = tmp_path_factory.mktemp("a")
    data_directory = DataDirectory.from_path(path / "out")
    save_options(data_directory, {})
    text = data_directory.settings_file.read_text().replace("shards = 16", "shards = 2")
    model = "sentence-transformers/all-MiniLM-L12-v2"
    data_directory.settings_file.write_text(text.replace(model, tiny_model))
    rerun_and_get_rebuilt_tables(data_directory, inputs=[str(write_small_csv(path / "a.csv", "A"))])
    return data_directory


@pytest.fixture
def data_directory(run_on_dataset_a, tmp_path):
    return copy_data_directory(run_on_dataset_a, tmp_path / "out")


@pytest.fixture
def dataset_b(tmp_path):
    return write_small_csv(tmp_path / "b.csv", "B")


def test_failed_run_keeps_published_tables_and_rerun_is_noop(data_directory, dataset_b):
    old_hashes = hash_output_files(data_directory)
    file_ids = get_table_file_ids(data_directory)
    with pytest.raises(BookdimError, match="cookery"):
        run_pipeline(data_directory, {"inputs": [str(dataset_b)], "genres": ["cookery"]})
    assert hash_output_files(data_directory) == old_hashes
    assert rerun_and_get_rebuilt_tables(data_directory) == set()
    assert get_table_file_ids(data_directory) == file_ids
    assert not data_directory.unpublished.exists()


def test_branches_of_different_datasets_are_never_published_together(data_directory, dataset_b):
    rerun_and_get_rebuilt_tables(data_directory, inputs=[str(dataset_b)], only="gems")
    book = book_details.find_book(data_directory, "1")
    assert (book["title"], book["appeal"]["title"], book["entropy"]) == ("B 1", "B 1", None)
    assert not data_directory.get_table("selected_reviews").path.exists()
    assert not (data_directory.figures / "entropy.png").exists()
    rerun_and_get_rebuilt_tables(data_directory, only="entropy")
    book = book_details.find_book(data_directory, "1")
    assert book["entropy"]["title"] == book["appeal"]["title"] == "B 1"


def test_failed_model_download_keeps_saved_inputs(data_directory, dataset_b, tiny_model):
    offline_environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    process = run_cli(
        "run",
        dataset_b,
        "--model",
        "nobody/nothing",
        "--out",
        data_directory.root,
        env=offline_environment,
    )
    assert process.returncode == 1 and "could not be downloaded" in process.stderr
    rerun_and_get_rebuilt_tables(data_directory, model=tiny_model)
    assert read_frame(data_directory, "books")["title"][0] == "B 1"


def test_prune_keeps_vectors_of_published_and_unpublished_tables(data_directory, dataset_b):
    with pytest.raises(BookdimError, match="5000 ratings"):
        save_options(data_directory, {"token_limit": 16, "min_ratings": 5000})
        run_locally(data_directory, ["genre_books", "encoder"])
        run_locally(data_directory, ["description_encoder", "book_content", "rating_model"])
    assert prune_vectors(data_directory) == 0
    save_options(data_directory, {"inputs": [str(dataset_b)], "token_limit": 16})
    ingest_steps = ["dump_files", "books", "raw_reviews", "genre_books"]
    run_locally(data_directory, [*ingest_steps, "selected_reviews", "encoder", "review_embeddings"])
    assert prune_vectors(data_directory) == 0
    spec = load_encoder_spec(data_directory.get_table("encoder"))
    sentence_count = len(open_sentence_cache(data_directory, spec).read_keys())
    run_locally(data_directory)
    assert prune_vectors(data_directory) == 3 * 55 + sentence_count


def test_reader_retries_when_snapshot_changes(data_directory, dataset_b):
    run_callbacks = [
        lambda: None,
        lambda: rerun_and_get_rebuilt_tables(data_directory, inputs=[str(dataset_b)]),
    ]

    @snapshots.retry_on_snapshot_change
    def read_titles(data_directory):
        first_title = read_frame(data_directory, "books")["title"][0]
        run_callbacks.pop()()
        return first_title, read_frame(data_directory, "book_appeal")["title"].min()

    assert read_titles(data_directory) == ("B 1", "B 1")


def test_publish_works_without_hard_links_or_atomic_exchange(
    data_directory, dataset_b, monkeypatch
):
    def raise_unsupported_error(*arguments):
        raise OSError("not supported")

    monkeypatch.setattr(os, "link", raise_unsupported_error)
    monkeypatch.setattr(snapshots, "exchange_paths", lambda first, second: False)
    rerun_and_get_rebuilt_tables(data_directory, inputs=[str(dataset_b)])
    # Simulate a kill between the two renames.
    data_directory.tables.rename(data_directory.internal_directory / "earlier-tables")
    assert book_details.find_book(data_directory, "1")["title"] == "B 1"


def test_run_preserves_user_files_in_tables_directory(data_directory, dataset_b):
    user_file = write_file(data_directory.tables / "notes" / "mine.txt", "mine")
    rerun_and_get_rebuilt_tables(data_directory, inputs=[str(dataset_b)])
    assert user_file.read_text() == "mine"


def truncate_file_to_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def zero_middle_bytes(path):
    content = path.read_bytes()
    start_offset = path.stat().st_size // 3
    path.write_bytes(
        content[:start_offset]
        + bytes(start_offset // 2)
        + content[start_offset + start_offset // 2 :]
    )


def truncate_file_to_zero(path):
    path.write_bytes(b"")


@pytest.mark.parametrize(
    "corrupt", [truncate_file_to_half, zero_middle_bytes, truncate_file_to_zero]
)
def test_run_reports_and_rebuilds_corrupt_files(data_directory, completed_run, corrupt, capsys):
    shutil.copytree(completed_run.dagster_home, data_directory.dagster_home)
    cache = open_vector_cache(
        data_directory, load_encoder_spec(data_directory.get_table("encoder"))
    )
    expected_appeal = read_frame(data_directory, "book_appeal")
    vector_count = len(read_frame(data_directory, "review_embeddings"))
    corrupt_paths = [
        cache.list_files()[0],
        data_directory.get_table("book_appeal").path,
        data_directory.get_table("review_embeddings").list_files()[1],
        next(data_directory.staged.iterdir()),
        data_directory.get_json_cache_path("inputs"),
        data_directory.dagster_home / "history" / "runs.db",
        data_directory.report,
        data_directory.figures / "gems.png",
    ]
    for path in corrupt_paths:
        corrupt(path)
    run_pipeline(data_directory, load_last_options(data_directory))
    messages = capsys.readouterr().err
    assert "Traceback" not in messages
    assert [path for path in corrupt_paths if f"{path} is corrupt" not in messages] == []
    assert read_frame(data_directory, "book_appeal").equals(expected_appeal)
    assert data_directory.report.read_text().rstrip().endswith("</html>")
    assert sum(len(read_parquet(path)) for path in cache.list_files()) == vector_count
    run_pipeline(data_directory, load_last_options(data_directory))
    assert capsys.readouterr().err.startswith("Everything is up to date.")


def test_query_error_names_corrupt_table(data_directory):
    truncate_file_to_half(data_directory.get_table("book_appeal").path)
    with pytest.raises(BookdimError, match="book_appeal.parquet is corrupt"):
        book_details.find_book(data_directory, "1")
