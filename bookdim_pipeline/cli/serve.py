"""The long-running commands: bookdim ui and bookdim worker."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from filelock import AcquireReturnProxy, Timeout

from bookdim_pipeline.cli.output import print_status, show_progress
from bookdim_pipeline.cli.report_server import serve_report
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.process_tree import kill_process_tree
from bookdim_pipeline.definitions import REPORT_URL_VARIABLE, build_definitions
from bookdim_pipeline.defs.executors import choose_executor
from bookdim_pipeline.defs.instance import prepare_home, supervise_ui_runs, terminate_ui_runs
from bookdim_pipeline.embedding.gpus import list_usable_gpu_ids
from bookdim_pipeline.incremental.history_recovery import quarantine_corrupt_history
from bookdim_pipeline.settings.file import load_settings, save_options
from bookdim_pipeline.storage.data_directory import DataDirectory

GRACE_SECONDS = 15  # the timeout for runs to stop, and then for Dagster to exit


def serve_ui(data_directory: DataDirectory, port: int, definitions: Path | None) -> None:
    """Run Dagster's webserver and daemon until a stop signal. `definitions` is a user's module."""
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise BookdimError(f"Port {port} is taken. Choose another with --port.")
    build_definitions(data_directory)  # reports an invalid setting before the server starts
    with _acquire_ui_lock(data_directory), serve_report(data_directory.report) as report_url:
        if not data_directory.settings_file.exists():
            save_options(data_directory, {})
        data_directory.inbox.mkdir(exist_ok=True)
        with show_progress():
            quarantine_corrupt_history(data_directory)
        with supervise_ui_runs(data_directory) as instance:
            print_status(f"Dagster is starting at http://127.0.0.1:{port}. Ctrl-C stops it.")
            print_status(f"Dumps go in {data_directory.inbox}. The report is at {report_url}")
            stop_event = _install_stop_handlers()
            server = _start_dagster(port, definitions, report_url)
            try:
                _wait_for_stop([server], stop_event)
            finally:
                print_status("Stopping. The vectors that a run has computed stay in the cache.")
                terminate_ui_runs(instance, GRACE_SECONDS)  # they would outlive the server
                if server.poll() is None:
                    kill_process_tree(server.pid, GRACE_SECONDS)


def _acquire_ui_lock(data_directory: DataDirectory) -> AcquireReturnProxy:
    try:
        return data_directory.get_lock("ui").acquire(timeout=1)
    except Timeout:
        raise BookdimError(f"Another `bookdim ui` is serving {data_directory.root}.") from None


def _start_dagster(
    port: int, definitions_path: Path | None, report_url: str
) -> subprocess.Popen[bytes]:
    target_arguments = ["-m", "bookdim_pipeline.definitions"]
    if definitions_path:
        target_arguments = ["-f", str(definitions_path), "-d", str(definitions_path.parent)]
    command = [sys.executable, "-m", "bookdim_pipeline.defs.server", str(os.getpid()), "dev"]
    command += [*target_arguments, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--log-level", "error", "--code-server-log-level", "error"]
    return subprocess.Popen(
        command,
        cwd=os.environ["DAGSTER_HOME"],
        env={"PYTHONWARNINGS": "ignore", **os.environ, REPORT_URL_VARIABLE: report_url},
        # Ctrl-C must reach only this process, which cancels the runs first (POSIX, then Windows).
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def serve_workers(data_directory: DataDirectory) -> None:
    """Run one Celery worker for each GPU, or one on the CPU, until a stop signal."""
    settings = load_settings(data_directory)
    if not settings.cluster:
        raise BookdimError(f"Set cluster = true in {data_directory.settings_file} first.")
    choose_executor(settings)  # raises if the cluster extra or the Redis URL is missing
    prepare_home(data_directory)
    command = [sys.executable, "-m", "celery", "-A", "bookdim_pipeline.defs.worker", "worker"]
    command += ["--queues", "dagster", "--without-mingle", "--without-gossip"]
    # With one task thread, the model stays loaded and the main thread still serves the broker.
    command += ["--pool", "threads", "--concurrency", "1"]
    gpu_variables = [{"CUDA_VISIBLE_DEVICES": f"GPU-{uuid}"} for uuid in list_usable_gpu_ids()]
    stop_event = _install_stop_handlers()
    workers = [
        subprocess.Popen(
            [*command, "--hostname", f"bookdim-{os.getpid()}-{index}@%h"],
            env=os.environ | variables,
        )
        for index, variables in enumerate(gpu_variables or [{}])
    ]
    _wait_for_stop(workers, stop_event)
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.wait()


def _install_stop_handlers() -> threading.Event:
    """Return an event that a stop signal sets.

    Call it before starting children, which would otherwise inherit a background job's ignored SIGINT.
    """
    stop_event = threading.Event()
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: stop_event.set())
    return stop_event


def _wait_for_stop(children: list[subprocess.Popen[bytes]], stop_event: threading.Event) -> None:
    """Wait until `stop_event` is set or all `children` have exited. Raise if one of them failed."""
    while not stop_event.is_set() and any(child.poll() is None for child in children):
        time.sleep(0.2)
    if not stop_event.is_set() and (
        exit_codes := [child.returncode for child in children if child.returncode]
    ):
        raise BookdimError(f"The server exited with status {exit_codes[0]}; see its output above.")
