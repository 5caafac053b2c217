import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import dagster as dg
import psutil
import pytest
import yaml

from bookdim_pipeline.cli import serve
from bookdim_pipeline.definitions import build_definitions, build_refresh_job
from bookdim_pipeline.defs import automation, embedding_fanout, executors
from bookdim_pipeline.defs.assets import GRAPH
from bookdim_pipeline.defs.partitions import build_refresh_tags
from bookdim_pipeline.incremental.input_fingerprints import InputFingerprints
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.settings.file import load_last_options, load_settings, save_options
from bookdim_pipeline.settings.model import DeploymentConfig, ListedConfig, RunConfig, Settings
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline_tests.helpers import (
    assert_same_results,
    find_free_port,
    get_table_file_ids,
    read_frame,
    rerun_and_get_rebuilt_tables,
    write_file,
    write_small_csv,
)

CHECKOUT = Path(__file__).parents[2]


def test_definitions_load_on_an_empty_directory(tmp_path):
    definitions = build_definitions(DataDirectory.from_path(tmp_path))
    dg.Definitions.validate_loadable(definitions)
    specs = {spec.key.path[0]: spec for spec in definitions.resolve_all_asset_specs()}
    built_assets = {name for name, spec in specs.items() if spec.group_name != "sources"}
    assert built_assets == {*SCHEMAS, "report"} and all(spec.description for spec in specs.values())
    assert len(specs["review_embeddings"].partitions_def.get_partition_keys()) == 16
    workspace = yaml.safe_load((CHECKOUT / "workspace.yaml").read_text())
    assert workspace["load_from"][0]["python_module"]["module_name"] == build_definitions.__module__


def test_command_run_records_row_counts_and_previews(completed_run):
    with dg.DagsterInstance.from_config(str(completed_run.dagster_home)) as instance:
        metadata = instance.get_latest_materialization_event(
            dg.AssetKey("book_entropy")
        ).asset_materialization.metadata
    assert metadata["dagster/row_count"].value == 24 and len(metadata["preview"].records) == 5


def test_selecting_one_table_of_a_step_writes_all_of_them(data_directory):
    data_directory.get_table("books").path.unlink()
    job = build_refresh_job(str(data_directory.root))
    assert job.execute_in_process(asset_selection=[dg.AssetKey("editions")]).success
    assert (data_directory.unpublished / "books.parquet").exists()


def test_every_setting_that_affects_results_is_in_a_step_config():
    step_settings = {
        name
        for step in GRAPH
        if step.config and step.config is not ListedConfig
        for name in step.config.model_fields
    }
    other_settings = {
        *RunConfig.model_fields,
        *DeploymentConfig.model_fields,
        "quotes",
        "reevaluation_fraction",
    }
    assert step_settings == Settings.model_fields.keys() - other_settings


# Mocks two GPUs, in the launching process and in each step process.
TWO_GPU_DEFINITIONS = """
from types import SimpleNamespace
from bookdim_pipeline.definitions import build_refresh_job
from bookdim_pipeline.defs import embedding_fanout, executors
executors.gpus = embedding_fanout.gpus = SimpleNamespace(list_usable_gpu_ids=lambda: ["a", "b"])
"""


def test_two_gpus_embed_the_shards_in_separate_processes(
    data_directory, completed_run, tmp_path, monkeypatch
):
    write_file(tmp_path / "two_gpus.py", TWO_GPU_DEFINITIONS)
    for module in (embedding_fanout, executors):
        monkeypatch.setattr(module, "gpus", module.gpus)  # undoes the mock at teardown
    old_file_ids = get_table_file_ids(data_directory)["review_embeddings"]
    # The new setting makes `encoder` stale, and it is not in the selection.
    save_options(data_directory, load_last_options(data_directory) | {"device": "auto"})
    job = dg.build_reconstructable_job(
        "two_gpus",
        "build_refresh_job",
        (str(data_directory.root),),
        reconstructor_working_directory=str(tmp_path),
    )
    selection = [dg.AssetKey("review_embeddings")]
    with (
        dg.DagsterInstance.from_config(str(data_directory.dagster_home)) as instance,
        dg.execute_job(
            job, instance, tags=build_refresh_tags(4), asset_selection=selection
        ) as result,
    ):
        assert result.success
        step_events = result.get_step_success_events()
        assert len({event.pid for event in step_events if "embed_shards" in event.step_key}) == 2
        records = instance.fetch_materializations(selection[0], 4).records
    assert sorted(record.partition_key for record in records) == ["00", "01", "02", "03"]
    assert not any(record.asset_materialization.metadata["cached"].value for record in records)
    rerun_and_get_rebuilt_tables(data_directory)
    assert not {*old_file_ids} & {*get_table_file_ids(data_directory)["review_embeddings"]}
    assert_same_results(data_directory, completed_run)


def test_documented_user_asset_example_runs(data_directory, monkeypatch):
    markdown_text = (CHECKOUT / "docs" / "code.md").read_text()
    (example_code,) = re.findall(r"```python\n(# my_assets.py.*?)```", markdown_text, re.DOTALL)
    monkeypatch.setenv("BOOKDIM_OUT", str(data_directory.root))
    exec(example_code, namespace := {})
    job = namespace["defs"].resolve_job_def("refresh")
    config = {"resources": {"settings": {"config": {"like_stars": 5.0}}}}
    instance = dg.DagsterInstance.ephemeral()
    assert job.execute_in_process(config, instance, tags=build_refresh_tags(4)).success
    event = instance.get_latest_materialization_event(dg.AssetKey("appeal_by_genre"))
    published_path = data_directory.get_table("appeal_by_genre").path
    assert event.asset_materialization.metadata["path"].value == str(published_path)
    expected = read_frame(data_directory, "book_appeal").groupby("genre")["appeal"].mean()
    assert read_frame(data_directory, "appeal_by_genre")["appeal"].tolist() == expected.tolist()


@pytest.fixture
def tick_inbox_sensor(data_directory, monkeypatch):
    """A function that advances a mock clock, and returns whether the sensor requests a run."""
    sensor = build_definitions(data_directory).resolve_sensor_def("inbox")
    state = SimpleNamespace(now=0, cursor=None)
    monkeypatch.setattr(automation, "time", SimpleNamespace(time=lambda: state.now))

    def evaluate_sensor(elapsed_seconds):
        state.now += elapsed_seconds
        context = dg.build_sensor_context(cursor=state.cursor)
        result = sensor(context)
        state.cursor = context.cursor
        return isinstance(result, dg.RunRequest)

    return evaluate_sensor


def test_inbox_sensor_waits_for_a_download_to_finish(data_directory, tick_inbox_sensor):
    assert list(map(tick_inbox_sensor, (0, 99))) == [False, False]
    partial_path = write_file(data_directory.inbox / "reviews.csv.crdownload", "title")
    assert list(map(tick_inbox_sensor, (0, 99))) == [False, False]
    partial_path.rename(partial_path.with_suffix(""))
    assert list(map(tick_inbox_sensor, (0, 20, 20, 99))) == [False, False, True, False]


@pytest.fixture
def windows_ctime(monkeypatch):
    """Make `st_ctime` a constant creation time, as it is on Windows."""
    get_stat = Path.stat

    def get_windows_stat(path, **options):
        stat = get_stat(path, **options)
        fields = {name: getattr(stat, name) for name in dir(stat) if name.startswith("st_")}
        return SimpleNamespace(**fields | {"st_ctime": 1.0, "st_ctime_ns": 10**9})

    monkeypatch.setattr(Path, "stat", get_windows_stat)


def test_inbox_sensor_detects_writes_to_a_preallocated_file_on_windows(
    data_directory, tick_inbox_sensor, windows_ctime
):
    path = write_file(data_directory.inbox / "reviews.csv", "\0" * 5)
    os.utime(path, (100, 100))
    assert list(map(tick_inbox_sensor, (0, 20))) == [False, False]
    path.write_text("title")
    assert list(map(tick_inbox_sensor, (20, 20, 20))) == [False, False, True]


def test_change_sensor_waits_for_a_file_that_is_being_written_on_windows(
    data_directory, windows_ctime
):
    write_file(data_directory.inbox / "reviews.csv", "title")
    sensor = build_definitions(data_directory).resolve_sensor_def("changes")
    context = dg.build_sensor_context(instance=dg.DagsterInstance.ephemeral())
    assert sensor(context) == automation.NOT_SETTLED


def test_fingerprint_detects_a_replacement_of_equal_size_and_mtime_on_windows(
    tmp_path, windows_ctime
):
    data_directory = DataDirectory.from_path(tmp_path / "out")
    save_options(data_directory, {})
    hashes = set()
    for title in ("A", "B"):
        new_path = write_small_csv(tmp_path / "new.csv", "A")
        new_path.write_bytes(new_path.read_bytes().replace(b"A 1", f"{title} 1".encode()))
        os.utime(new_path, (100, 100))
        new_path.replace(data_directory.inbox / "a.csv")
        hashes.add(InputFingerprints(data_directory, load_settings(data_directory)).content_hash)
    assert len(hashes) == 2


# A stub of the Dagster server: it starts a child that ignores SIGTERM, and prints the child's pid.
SERVER_SCRIPT = """
import signal
import subprocess, sys
child = "import os, signal, time; signal.signal(15, signal.SIG_IGN); print(os.getpid(), flush=True); time.sleep(300)"
subprocess.run([sys.executable, "-c", child])
"""


def test_stopping_the_ui_kills_the_process_tree_on_windows(tmp_path, monkeypatch):
    server = subprocess.Popen([sys.executable, "-c", SERVER_SCRIPT], stdout=subprocess.PIPE)
    assert psutil.pid_exists(int(server.stdout.readline()))
    # Windows has no killpg or SIGHUP, and cannot send SIGINT to a process.
    monkeypatch.delattr(os, "killpg")
    monkeypatch.delattr(signal, "SIGHUP")
    monkeypatch.setattr(server, "send_signal", Mock(side_effect=ValueError("Unsupported signal")))
    monkeypatch.setattr(os, "environ", dict(os.environ))
    handlers = {}
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)

    def start_and_press_ctrl_c(*arguments):
        handlers[signal.SIGINT]()
        return server

    monkeypatch.setattr(serve, "_start_dagster", start_and_press_ctrl_c)
    serve.serve_ui(DataDirectory.from_path(tmp_path), find_free_port(), None)
    # The pipe closes only when the server and its child have both exited.
    assert server.communicate(timeout=30)[0] == b""


def test_no_source_file_uses_a_private_dagster_name():
    private_name_pattern = re.compile(
        r"dagster\w*(\.\w+)*\._|from dagster\S* import .*\b_|\b(dg|instance|context|run)\._"
        r"|self\._instance|-m\W+dagster\b"
    )
    paths = [*CHECKOUT.glob("*.yaml"), *CHECKOUT.glob("b*/**/*.py")]
    assert len(paths) > 100
    lines = [
        line for path in paths if path != Path(__file__) for line in path.read_text().splitlines()
    ]
    assert list(filter(private_name_pattern.search, lines)) == []


def test_schedule_uses_the_cron_and_timezone_settings(data_directory):
    save_options(
        data_directory, {"schedule": "30 4 * * 1", "timezone": "Europe/Paris", "shards": 4}
    )
    schedule = build_definitions(data_directory).resolve_schedule_def("scheduled_refresh")
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("30 4 * * 1", "Europe/Paris")
    assert schedule(dg.build_schedule_context()).tags == build_refresh_tags(4)
