"""Selection, embedding, scoring and the rating model overlap, with the same results."""

import threading
from collections import Counter
from dataclasses import replace
from functools import wraps

import dagster as dg
import pytest

from bookdim_pipeline.core import parallel, progress
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.definitions import build_refresh_job
from bookdim_pipeline.defs.assets import GRAPH
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.defs.partitions import build_refresh_tags
from bookdim_pipeline.embedding import encoder_selection
from bookdim_pipeline.entropy import shard_scoring
from bookdim_pipeline.incremental import execution, overlap
from bookdim_pipeline.incremental.execution import BuildOptions
from bookdim_pipeline.settings.model import Settings
from bookdim_pipeline_tests.defs.ui_client import build_run_config
from bookdim_pipeline_tests.helpers import copy_data_directory, hash_output_files, wait_until
from bookdim_pipeline_tests.incremental.small_run import assert_same_tables

TIMEOUT_SECONDS = 120


@pytest.fixture
def data_directory(small_run, tmp_path):
    return copy_data_directory(small_run, tmp_path / "out", overlap="always")


def run_forced(data_directory):
    run_locally(data_directory, options=BuildOptions(force=True, builds_all_steps=True))


def patch_writes(monkeypatch, before_write):
    """Call `before_write("table/shard")` before each write, and return the list of finished ones."""
    written_names = []
    write_table = execution.write_table

    def write_and_record(path, *arguments):
        name = f"{path.parent.stem}/{path.stem}".removeprefix("unpublished/")
        before_write(name)
        write_table(path, *arguments)
        written_names.append(name)

    monkeypatch.setattr(execution, "write_table", write_and_record)
    return written_names


def patch_encoder(monkeypatch, before_encode):
    """Wrap the encoder in a stand-in that first calls `before_encode`, which may sleep."""
    load_encoder = encoder_selection.load_encoder

    class SleepingEncoder:
        def __init__(self, *arguments):
            self.encoder = load_encoder(*arguments)

        def encode(self, texts):
            before_encode()
            return self.encoder.encode(texts)

    monkeypatch.setattr(encoder_selection, "load_encoder", SleepingEncoder)


def test_steps_overlap_and_each_shard_is_built_once(data_directory, small_run, monkeypatch):
    """Each wait here would time out if the steps ran one after another."""

    def wait_for_write(name):
        wait_until(lambda: name in written_names, TIMEOUT_SECONDS, interval=0.01)

    def wait_for_first_scores(name):
        if name == "selected_reviews/01":
            wait_for_write("entropy_shards/00")
        if name == "rating_model":
            assert has_started_encoding.wait(TIMEOUT_SECONDS)

    def sleep_until_model_is_fitted():
        has_started_encoding.set()
        wait_for_write("rating_model")

    has_started_encoding = threading.Event()
    written_names = patch_writes(monkeypatch, wait_for_first_scores)
    patch_encoder(monkeypatch, sleep_until_model_is_fitted)
    result = build_refresh_job(str(data_directory.root)).execute_in_process(
        build_run_config(force=True), dg.DagsterInstance.ephemeral(), tags=build_refresh_tags(2)
    )
    expected = [
        "selected_reviews/00",
        "rating_model",
        "review_embeddings/00",
        "entropy_shards/00",
        "selected_reviews/01",
        "review_embeddings/01",
        "entropy_shards/01",
    ]
    assert [name for name in written_names if name in expected] == expected
    assert max(Counter(written_names).values()) == 1
    for name in ("rating_model", "review_embeddings", "entropy_shards"):
        events = result.asset_materializations_for_node(name)
        assert events and not any(event.metadata["cached"].value for event in events)
    assert_same_tables(data_directory, small_run)


def test_background_error_is_raised_by_its_own_step(data_directory, monkeypatch):
    def raise_error():
        raise BookdimError("The GPU is gone.")

    old_hashes = hash_output_files(data_directory)
    patch_encoder(monkeypatch, raise_error)
    result = build_refresh_job(str(data_directory.root)).execute_in_process(
        build_run_config(force=True), tags=build_refresh_tags(2), raise_on_error=False
    )
    assert [event.step_key for event in result.get_step_failure_events()] == ["review_embeddings"]
    assert hash_output_files(data_directory) == old_hashes


def test_interrupt_stops_the_background_steps_and_a_rerun_resumes(
    data_directory, small_run, monkeypatch
):
    is_fitting = threading.Event()
    has_stopped = threading.Event()
    step = GRAPH["rating_model"]

    @wraps(step.function)
    def fit_forever(**arguments):
        is_fitting.set()
        try:
            wait_until(lambda: progress.report_progress(step.name, 0, 1), interval=0.01)
        finally:
            has_stopped.set()

    def press_ctrl_c(name):
        if name == "selected_reviews/01" and is_fitting.wait(TIMEOUT_SECONDS):
            raise KeyboardInterrupt

    old_hashes = hash_output_files(data_directory)
    with monkeypatch.context() as patches:
        patches.setitem(GRAPH._writers, step.name, replace(step, function=fit_forever))
        patches.setattr(overlap, "CANCEL_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
        written_names = patch_writes(patches, press_ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            run_forced(data_directory)
    assert has_stopped.is_set() and not {*overlap.RATING_STEPS} & {*written_names}
    assert hash_output_files(data_directory) == old_hashes
    assert not data_directory.scratch.exists()
    run_locally(data_directory)
    assert_same_tables(data_directory, small_run)


@pytest.mark.parametrize(
    ("gpu_count", "memory_gb", "options", "expected"),
    [
        (1, 64, {}, True),
        (0, 64, {}, False),
        (1, 16, {}, False),
        (2, 64, {"overlap": "always"}, False),
        (1, 64, {"device": "cpu"}, False),
        (1, 64, {"budget": "20m"}, False),
        (1, 64, {"overlap": "never"}, False),
    ],
)
def test_overlap_needs_one_gpu_and_enough_memory(
    monkeypatch, gpu_count, memory_gb, options, expected
):
    monkeypatch.setattr(overlap.gpus, "list_usable_gpu_ids", lambda: ["gpu"] * gpu_count)
    monkeypatch.setattr(overlap, "get_total_memory_bytes", lambda: memory_gb * 1e9)
    assert overlap.should_overlap(Settings(**options)) == expected


def test_overlapping_steps_share_worker_processes(data_directory, small_run, monkeypatch):
    shard_sizes = [m.row_count for m in small_run.get_table("selected_reviews").shard_metadata]
    # No shard reaches this limit by itself.
    monkeypatch.setattr(parallel, "MIN_REVIEWS_FOR_PROCESSES", max(shard_sizes) + 1)
    job_sizes = []

    def record_job_size(function, tasks, job_size):
        job_sizes.append(job_size)
        return parallel.map_parallel(function, tasks, job_size)

    monkeypatch.setattr(shard_scoring, "map_parallel", record_job_size)
    run_forced(data_directory)
    assert len(job_sizes) == len(shard_sizes)
    assert max(job_sizes) >= parallel.MIN_REVIEWS_FOR_PROCESSES
    assert_same_tables(data_directory, small_run)
