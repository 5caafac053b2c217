"""Integration tests of the UI, with the Dagster daemon and, in some tests, a browser."""

import gzip
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import urlopen

import dagster as dg
import pandas as pd
import psutil
import pytest

from bookdim_pipeline.core.process_tree import kill_process_tree
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.embedding.encoder_table import load_encoder_spec, open_vector_cache
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import EmbeddingAttributes
from bookdim_pipeline.settings.file import load_last_options, load_settings, save_options
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline_tests.defs.ui_client import (
    RUN_TIMEOUT,
    UiClient,
    get_extras_environment,
    run_ui,
)
from bookdim_pipeline_tests.helpers import (
    assert_same_results,
    copy_data_directory,
    edit_reviews,
    find_free_port,
    get_table_file_ids,
    read_frame,
    wait_until,
    write_file,
    write_small_csv,
)

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def ui(completed_run, tmp_path_factory):
    """One daemon for several tests. Each leaves every asset published, synced and not failed."""
    path = tmp_path_factory.mktemp("ui") / "out"
    with run_ui(copy_data_directory(completed_run, path, settle_seconds=1)) as client:
        assert client.list_run_statuses() == ["SUCCESS"]  # the run of `bookdim run`
        yield client


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1500, "height": 950})
    page.set_default_timeout(120_000)
    page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
    yield page
    page.close()


def update_options(data_directory, **options):
    save_options(data_directory, load_last_options(data_directory) | options)


def test_settings_assets_have_edges_only_to_the_steps_that_use_them(ui):
    nodes = ui.get_asset_nodes("groupName dependedByKeys { path }")
    children = {
        name: {key["path"][0] for key in node["dependedByKeys"]}
        for name, node in nodes.items()
        if node["groupName"] == "sources"
    }
    assert children["genre_settings"] == {"genre_books"}
    assert children["appeal_settings"] == {"book_appeal"}
    assert children["inputs"] == {"dump_files", "rejected_rows", "report"}


def test_event_path_is_the_built_file_before_and_after_publishing(ui):
    table_names = ("book_appeal", "book_entropy")
    old_frames = {name: read_frame(ui.data_directory, name) for name in table_names}
    with ui.expect_runs("SUCCESS"):
        ui.launch_run(table_names, like_stars=2.0, draw_size=40)
    metadata = ui.get_latest_metadata()
    new_frames = {name: pd.read_parquet(metadata[name]["path"]) for name in table_names}
    for name, column in zip(table_names, ("appeal", "entropy"), strict=True):
        assert (metadata[name]["published"], metadata[name]["cached"]) == (False, False)
        assert read_frame(ui.data_directory, name)[column].equals(old_frames[name][column])
        assert not new_frames[name][column].equals(old_frames[name][column])
    assert not ui.get_unsynced_assets() & {*table_names}

    with ui.expect_runs("SUCCESS"):
        ui.launch_run(["report"])
    metadata = ui.get_latest_metadata()
    for name in table_names:
        assert metadata[name]["path"] == str(ui.data_directory.get_table(name).path)
        assert read_frame(ui.data_directory, name)["book_id"].equals(new_frames[name]["book_id"])
    for name in (*SCHEMAS, "report"):
        assert metadata[name]["published"] and Path(metadata[name]["path"]).exists()
    assert ui.get_unsynced_assets() == set()


def test_materializing_unsynced_assets_builds_their_stale_ancestors(ui):
    old_file_ids = get_table_file_ids(ui.data_directory)
    genres = sorted(set(read_frame(ui.data_directory, "genre_books")["genre"].dropna()))
    update_options(ui.data_directory, genres=genres)
    expected = {"genre_books", "row_counts", "report"}
    wait_until(lambda: ui.get_unsynced_assets() == expected)
    with ui.expect_runs("SUCCESS"):
        ui.launch_run(expected)
    assert ui.get_unsynced_assets() == ui.get_failed_assets() == set()
    assert ui.count_shards() == [4, 0, 0]
    new_file_ids = get_table_file_ids(ui.data_directory)
    assert new_file_ids["genre_books"] != old_file_ids["genre_books"]
    assert new_file_ids["rating_model"] == old_file_ids["rating_model"]


def test_failed_run_marks_only_the_failed_step(ui):
    file_ids = get_table_file_ids(ui.data_directory)
    settings = load_settings(ui.data_directory)
    with ui.expect_runs("FAILURE"):
        ui.launch_run(shard_count=4, genres=["fantsy"])
    assert ui.get_failed_assets() == {"genre_books"}
    assert ui.count_shards() == [4, 0, 0]
    assert load_settings(ui.data_directory) == settings

    corrupt_bytes = gzip.compress(b"title,review\nA,Good\n" * 999)[:-9]
    with ui.expect_runs("FAILURE"):
        corrupt_path = write_file(ui.data_directory.inbox / "more.csv.gz", corrupt_bytes)
    assert ui.get_failed_assets() == {"dump_files", "rejected_rows"}
    assert ui.count_shards() == [4, 0, 0]

    with ui.expect_runs("SUCCESS"):
        corrupt_path.unlink()
    assert ui.get_unsynced_assets() == ui.get_failed_assets() == set()
    assert ui.count_shards() == [4, 0, 0]
    assert get_table_file_ids(ui.data_directory) == file_ids


def test_backfilling_a_shard_in_the_browser_refreshes_downstream_assets(ui, page):
    old_file_ids = get_table_file_ids(ui.data_directory)
    with ui.expect_runs("SUCCESS", "SUCCESS"):
        page.goto(f"{ui.url}/assets/review_embeddings?view=partitions&partition=02")
        page.get_by_role("button", name="Materialize").first.click()
        page.get_by_role("button", name="Launch 1 run").click()
    assert ui.get_unsynced_assets() == set()
    assert ui.count_shards() == [4, 0, 0]
    shard_metadata = ui.data_directory.get_table("review_embeddings").shard_metadata[2]
    assert shard_metadata.get_attributes(EmbeddingAttributes).embedded_count > 0
    new_file_ids = get_table_file_ids(ui.data_directory)
    file_id_pairs = zip(
        old_file_ids["review_embeddings"], new_file_ids["review_embeddings"], strict=True
    )
    assert [old != new for old, new in file_id_pairs] == [False, False, True, False]
    assert new_file_ids["ratings"] == old_file_ids["ratings"]

    page.goto(f"{ui.url}/assets/report")
    report_url = page.get_by_role("link", name="Open the report").first.get_attribute("href")
    assert urlopen(report_url).read() == ui.data_directory.report.read_bytes()


def test_launchpad_without_a_partition_refreshes_and_saves_its_config(ui, page):
    update_options(ui.data_directory, like_stars=5)
    wait_until(lambda: ui.get_unsynced_assets() == {"book_appeal", "row_counts", "report"})
    page.goto(f"{ui.url}/locations/bookdim_pipeline.definitions/jobs/refresh/playground")
    config = "resources: {settings: {config: {like_stars: 3.0}}}"
    page.locator(".CodeMirror").evaluate("(box, text) => box.CodeMirror.setValue(text)", config)
    page.wait_for_timeout(2000)  # the editor debounces its input
    with ui.expect_runs("SUCCESS"):
        page.get_by_role("button", name="Launch Run").click()
        page.get_by_role("button", name="Confirm").click()
    assert ui.get_unsynced_assets() == set()
    assert load_settings(ui.data_directory).like_stars == 3


def test_dg_dev_runs_the_refresh_job_without_a_partition(data_directory, tmp_path):
    home = write_file(
        tmp_path / "home" / "dagster.yaml", (CHECKOUT / "dagster.yaml").read_text()
    ).parent
    environment = get_extras_environment()
    environment |= {"BOOKDIM_OUT": str(data_directory.root), "DAGSTER_HOME": str(home)}
    dg_script = Path(environment["DAGSTER_EXTRAS_PATH"]) / "bin" / "dg"
    port = find_free_port()
    client = UiClient(port, data_directory)
    command = [sys.executable, dg_script, "dev", "--port", str(port)]
    with subprocess.Popen(command, cwd=CHECKOUT, env=environment) as server:
        try:
            wait_until(lambda: client.is_up() or server.poll() is not None, 240)
            with client.expect_runs("SUCCESS"):
                client.launch_run()
            assert client.count_shards() == [4, 0, 0]
            assert client.get_latest_metadata()["report"]["cached"]
        finally:
            kill_process_tree(server.pid)


def add_one_percent_of_reviews(reviews):
    return reviews + [
        review | {"user_id": f"new{index}", "review_text": f"New. {review['review_text']}"}
        for index, review in enumerate(reviews[:1440:96])
    ]


def test_slow_copy_triggers_one_refresh_and_grown_dump_embeds_only_new_reviews(
    completed_run, dump, tmp_path
):
    data_directory = DataDirectory.from_path(tmp_path / "out")
    save_options(data_directory, load_last_options(completed_run) | {"settle_seconds": 6})
    with run_ui(data_directory) as client:
        with client.expect_runs("SUCCESS"):
            (data_directory.inbox / "january").mkdir()
            for path in dump.glob("*.gz"):
                with (data_directory.inbox / "january" / path.name).open(
                    "wb", buffering=0
                ) as stream:
                    stream.write(path.read_bytes()[:200])
                    time.sleep(2)
                    stream.write(path.read_bytes()[200:])
            assert client.list_run_statuses() == []
        assert_same_results(data_directory, completed_run)

        old_keys = {*read_frame(data_directory, "review_embeddings")["key"]}
        spec = load_encoder_spec(data_directory.get_table("encoder"))
        cache = open_vector_cache(data_directory, spec)
        old_vector_count = len(cache.read_keys())
        edit_reviews(dump, add_one_percent_of_reviews)
        with client.expect_runs("SUCCESS"):
            shutil.copytree(dump, data_directory.inbox / "february")
    new_keys = {*read_frame(data_directory, "review_embeddings")["key"]} - old_keys
    assert len(cache.read_keys()) - old_vector_count == len(new_keys) == 15
    reference = DataDirectory.from_path(tmp_path / "reference")
    save_options(reference, load_last_options(completed_run) | {"inputs": [str(dump)]})
    run_locally(reference)
    assert_same_results(data_directory, reference)


# Definitions whose runs block before they record the table and shard named in the file `block`.
BLOCKING_DEFINITIONS = """
import os, pathlib, time
from bookdim_pipeline.definitions import build_definitions
from bookdim_pipeline.defs import event_recording, materialization
directory = pathlib.Path(__file__).parent
describe_output = event_recording.describe_output
def describe_output_or_block(state, table, shard, is_cached):
    if (directory / "block").read_text() == f"{table} {shard}":
        (directory / "pid").write_text(str(os.getpid()))
        time.sleep(900)
    return describe_output(state, table, shard, is_cached)
event_recording.describe_output = materialization.describe_output = describe_output_or_block
defs = build_definitions()
"""


def test_canceled_killed_and_stopped_runs_end_and_keep_their_config_and_shards(
    completed_run, tmp_path
):
    data_directory = DataDirectory.from_path(tmp_path / "out")
    save_options(data_directory, {"shards": 2})
    settings_text = data_directory.settings_file.read_text()
    data_directory.settings_file.write_text(settings_text.replace("shards = 16", "shards = 2"))
    inputs = [str(write_small_csv(tmp_path / "a.csv", "A"))]
    overrides = {"inputs": inputs, "model": load_settings(completed_run).model, "only": "entropy"}
    options = ("--definitions", write_file(tmp_path / "blocking.py", BLOCKING_DEFINITIONS))
    pid_path = tmp_path / "pid"

    def launch_until_blocked(block_at, launch_run):
        pid_path.unlink(missing_ok=True)
        write_file(tmp_path / "block", block_at)
        result = launch_run()
        pid = wait_until(lambda: pid_path.exists() and pid_path.read_text(), RUN_TIMEOUT)
        return psutil.Process(int(pid)), result

    def has_exited(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with run_ui(data_directory, *options, stop_signal=signal.SIGKILL) as client:
        with client.expect_runs("CANCELED"):
            _, backfill_id = launch_until_blocked(
                "dump_files None", lambda: client.launch_backfill([*SCHEMAS, "report"], **overrides)
            )
            client.cancel_backfill(backfill_id)
        assert load_settings(data_directory).inputs == inputs

        worker, _ = launch_until_blocked(
            "review_embeddings 1", lambda: client.launch_run(shard_count=2)
        )
        assert client.count_shards() == [1, 0, 1]
    wait_until(lambda: has_exited(worker), 10)

    with run_ui(data_directory, *options) as client:
        assert client.list_run_statuses() == ["CANCELED", "FAILURE"]
        assert client.count_shards() == [1, 1, 0]
        worker, _ = launch_until_blocked("dump_files None", client.launch_run)
    wait_until(lambda: has_exited(worker), 10)
    with dg.DagsterInstance.from_config(str(data_directory.dagster_home)) as instance:
        assert instance.get_runs(limit=1)[0].status.value == "CANCELED"
    assert not data_directory.tables.exists()
