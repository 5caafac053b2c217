"""Two Celery workers, on a Redis and a PostgreSQL that the test starts."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from bookdim_pipeline.settings.file import load_last_options, save_options
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline_tests.defs.ui_client import get_extras_environment
from bookdim_pipeline_tests.helpers import COMMAND, assert_same_results, find_free_port, wait_until

INITDB = shutil.which("initdb") or max(
    Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
)
pytestmark = pytest.mark.skipif(
    not (INITDB and shutil.which("redis-server")), reason="needs Redis and PostgreSQL"
)


def start_process(stack, command, stop_signal=signal.SIGKILL, **options):
    process = stack.enter_context(subprocess.Popen(command, start_new_session=True, **options))
    stack.callback(lambda: process.poll() is None and os.killpg(process.pid, stop_signal))
    return process


@pytest.fixture
def cluster_environment():
    """Start Redis and PostgreSQL, and yield the environment of a cluster node."""
    environment = get_extras_environment()
    redis_port = find_free_port()
    postgres_port = find_free_port()
    bin_directory = Path(INITDB).resolve().parent
    with ExitStack() as stack:
        database_directory = stack.enter_context(tempfile.TemporaryDirectory())
        process_options = {"cwd": database_directory, "stdout": subprocess.DEVNULL}
        start_process(
            stack,
            ["redis-server", "--bind", "127.0.0.1", "--port", str(redis_port), "--save", ""],
            **process_options,
        )
        if os.geteuid() == 0:  # PostgreSQL does not run as root
            shutil.chown(database_directory, "nobody")
            process_options["user"] = "nobody"
        subprocess.run(
            [
                INITDB,
                "-D",
                database_directory,
                "-U",
                "test",
                "-A",
                "trust",
                "-E",
                "UTF8",
                "--no-sync",
            ],
            check=True,
            **process_options,
        )
        address_arguments = ["-h", "127.0.0.1", "-p", str(postgres_port)]
        start_process(
            stack,
            [
                bin_directory / "postgres",
                "-D",
                database_directory,
                "-F",
                "-k",
                database_directory,
                *address_arguments,
            ],
            signal.SIGINT,
            **process_options,
        )
        wait_until(
            lambda: (
                subprocess.run(
                    [bin_directory / "pg_isready", "-q", "-U", "test", *address_arguments]
                ).returncode
                == 0
            )
        )
        yield environment | {
            "BOOKDIM_REDIS_URL": f"redis://127.0.0.1:{redis_port}",
            "BOOKDIM_POSTGRES_URL": f"postgresql://test@127.0.0.1:{postgres_port}/postgres",
        }


def test_cluster_run_with_a_killed_worker_matches_a_local_run(
    completed_run, small_dump, cluster_environment, tmp_path
):
    data_directory = DataDirectory.from_path(tmp_path / "out")
    save_options(
        data_directory,
        load_last_options(completed_run) | {"inputs": [str(small_dump)], "cluster": True},
    )
    log_paths = [tmp_path / f"worker{index}.log" for index in range(2)]
    with ExitStack() as stack:
        workers = [
            start_process(
                stack,
                [*COMMAND, "worker", "--out", data_directory.root],
                env=cluster_environment,
                stderr=subprocess.STDOUT,
                stdout=stack.enter_context(log.open("w")),
            )
            for log in log_paths
        ]
        run_process = start_process(
            stack, [*COMMAND, "run", "--out", data_directory.root], env=cluster_environment
        )

        def list_embedding_workers():
            return [
                worker
                for worker, log in zip(workers, log_paths, strict=True)
                if "Embedding shard" in log.read_text()
            ]

        wait_until(
            lambda: list_embedding_workers() or run_process.poll() is not None, 240, interval=0.005
        )
        os.killpg(list_embedding_workers()[0].pid, signal.SIGKILL)
        assert run_process.wait(300) == 0
    assert (
        sum(log.read_text().count("Embedding shard") for log in log_paths) == 5
    )  # one shard is retried
    assert_same_results(data_directory, completed_run)
