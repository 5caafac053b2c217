"""Runs that are killed, run out of disk space, or overlap."""

import resource
import shutil
import signal
import time
from contextlib import suppress
from functools import partial

import pytest

from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.snapshots import retry_on_snapshot_change
from bookdim_pipeline.synthetic.dump import write_dump
from bookdim_pipeline_tests.conftest import SMALL_DUMP_SIZE
from bookdim_pipeline_tests.helpers import (
    assert_same_results,
    copy_data_directory,
    edit_reviews,
    hash_output_files,
)
from bookdim_pipeline_tests.incremental.forked_cli import (
    FORK_SERVER,
    build_countdown,
    call_main,
    kill_at_rename,
    patch_renames,
    run_forked_cli,
)

# A regular expression for the target of a rename, and the number of the kill opportunity: there
# is one before and one after each matching rename.
KILL_POINTS = [
    ("/staged/", 3),
    ("unpublished/dump_files", 2),
    ("unpublished/editions", 1),
    ("unpublished/reader_factors", 1),
    ("/vectors/", 2),
    ("unpublished/review_embeddings", 6),
    ("unpublished/similar_books", 2),
    ("notes/outputs", 2),
    ("/tables$", 1),
    ("/tables$", 2),
    ("notes/report", 1),
    ("notes/finished", 1),
]
# At these points a real command is killed. At the others, the directory of one running build is
# copied, which captures the same files that a kill would leave, without a process for each.
SIGKILL_PATTERNS = ("/vectors/", "/tables$")


@pytest.fixture(scope="module")
def second_dump(build_shared_directory, small_dump):
    """A dump with new ratings and a tenth of the reviews edited, so that every step is stale."""

    def edit_every_tenth_review(rows):
        return [
            row | {"review_text": row["review_text"] + " Yes." * (index % 10 == 0)}
            for index, row in enumerate(rows[9:])
        ]

    def write_files(directory):
        write_dump(directory, SMALL_DUMP_SIZE, seed=1)
        shutil.copy(small_dump / "goodreads_reviews_dedup.json.gz", directory)
        edit_reviews(directory, edit_every_tenth_review)

    return str(build_shared_directory("second-dump", write_files))


def copy_file_if_exists(source, target):
    with suppress(FileNotFoundError):  # a background thread has renamed its temporary file
        shutil.copy2(source, target)


@pytest.fixture(scope="module")
def reference_run(build_shared_directory, completed_run, second_dump):
    """An uninterrupted run on `second_dump`. Its sibling N is a copy from kill point N."""

    def run_and_copy_directory(directory):
        data_directory = copy_data_directory(completed_run, directory / "out", inputs=[second_dump])
        root = data_directory.root
        with pytest.MonkeyPatch.context() as monkeypatch:
            for index, (pattern, call_number) in enumerate(KILL_POINTS):
                if pattern not in SIGKILL_PATTERNS:
                    copy_directory = partial(
                        shutil.copytree,
                        root,
                        directory / str(index),
                        copy_function=copy_file_if_exists,
                    )
                    patch_renames(
                        build_countdown(root, pattern, call_number, copy_directory),
                        monkeypatch.setattr,
                    )
            run_locally(data_directory)

    return DataDirectory.from_path(
        build_shared_directory("second-run", run_and_copy_directory) / "out"
    )


def hash_table_files(data_directory):
    hashes = hash_output_files(data_directory)
    return {path: checksum for path, checksum in hashes.items() if "tables" in path}


@pytest.mark.parametrize(("pattern", "count"), KILL_POINTS)
def test_killed_run_leaves_one_complete_snapshot_and_resumes(
    completed_run, reference_run, second_dump, tmp_path, pattern, count
):
    index = KILL_POINTS.index((pattern, count))
    if pattern in SIGKILL_PATTERNS:
        data_directory = copy_data_directory(completed_run, tmp_path / "out", inputs=[second_dump])
        setup = partial(kill_at_rename, data_directory.root, pattern, count)
        process = run_forked_cli("run", "--out", data_directory.root, setup=setup)
        assert process.returncode == -signal.SIGKILL, process.stderr
    else:
        copy_path = reference_run.root.with_name(str(index))
        data_directory = DataDirectory(shutil.copytree(copy_path, tmp_path / "out"))
    old_hashes = hash_output_files(completed_run)
    if index < KILL_POINTS.index(("/tables$", 2)):
        hashes = hash_output_files(data_directory)  # this includes hidden temporary files
        assert {path: hashes[path] for path in hashes if "/." not in path} == old_hashes
    else:
        assert_same_results(data_directory, reference_run)
        assert not hash_table_files(data_directory).items() & old_hashes.items()
    if pattern in SIGKILL_PATTERNS:
        assert run_forked_cli("run", "--out", data_directory.root).returncode == 0
    else:
        run_locally(data_directory)  # the same steps, without Dagster's overhead
    assert_same_results(data_directory, reference_run)
    assert hash_output_files(data_directory)["report.html"] != old_hashes["report.html"]
    assert (
        hash_output_files(data_directory).keys() == old_hashes.keys()
    )  # no temporary file is left
    assert not data_directory.unpublished.exists()


@pytest.mark.parametrize("max_file_size", [20_000, 1_000_000])
def test_full_disk_keeps_the_published_tables_and_a_rerun_resumes(
    completed_run, reference_run, second_dump, tiny_model, tmp_path, max_file_size
):
    data_directory = copy_data_directory(completed_run, tmp_path / "out")
    options = ["--model", tiny_model, "--set", "shards=4", "--device", "cpu"]
    setup = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
    process = run_forked_cli(
        "run", second_dump, *options, "--out", data_directory.root, setup=setup
    )
    assert process.returncode == 1
    assert "is full" in process.stderr and "Traceback" not in process.stderr
    assert hash_output_files(data_directory) == hash_output_files(completed_run)
    assert run_forked_cli("run", "--out", data_directory.root).returncode == 0
    assert_same_results(data_directory, reference_run)


def test_readers_see_only_the_old_or_new_snapshot_during_concurrent_runs(
    completed_run, reference_run, second_dump, tmp_path
):
    data_directory = copy_data_directory(completed_run, tmp_path / "out", inputs=[second_dump])
    arguments = ["run", "--out", data_directory.root]
    processes = [FORK_SERVER.Process(target=call_main, args=(arguments,)) for _ in range(2)]
    # This simulates a run from the UI, which does not acquire the run lock.
    processes.append(FORK_SERVER.Process(target=run_locally, args=(data_directory,)))
    for process in processes:
        process.start()
    snapshots = []
    while any(process.is_alive() for process in processes):
        snapshots.append(retry_on_snapshot_change(hash_table_files)(data_directory))
        time.sleep(0.2)
    assert [process.exitcode for process in processes] == [0, 0, 0]
    assert_same_results(data_directory, reference_run)
    expected = (hash_table_files(completed_run), hash_table_files(data_directory))
    assert all(snapshot in expected for snapshot in snapshots)
