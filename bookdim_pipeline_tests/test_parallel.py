"""The parallel map, termination of orphaned processes, and idle threads."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from bookdim_pipeline.core import parallel
from bookdim_pipeline.core.thread_waiting import use_passive_waiting
from bookdim_pipeline.ratings.data import Ratings
from bookdim_pipeline.ratings.evaluation import cross_validate

SLEEPING_WORKERS_SCRIPT = """
import time
from bookdim_pipeline.core import parallel
parallel.cpu_count = lambda: 2
tasks = [(0,), (600,), (600,)]
for _ in parallel.map_parallel(time.sleep, tasks, parallel.MIN_REVIEWS_FOR_PROCESSES):
    print("working", flush=True)
"""


def test_workers_exit_when_parent_is_killed():
    command = [sys.executable, "-c", SLEEPING_WORKERS_SCRIPT]
    parent = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert parent.stdout.readline() == b"working\n"
    parent.kill()
    # The pipe closes only when every process that inherited it has exited.
    assert parent.communicate(timeout=60)[0] == b""


def test_parent_exit_is_detected_when_parent_id_does_not_change(monkeypatch):
    command = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    has_exited = threading.Event()
    with subprocess.Popen(command, stdin=subprocess.PIPE) as parent:
        monkeypatch.setattr(os, "getppid", lambda: parent.pid)  # as on Windows
        monkeypatch.setattr(parallel, "POLL_INTERVAL_SECONDS", 0.01)
        parallel.exit_with_parent(parent.pid, has_exited.set)
        assert not has_exited.wait(0.1)
    assert has_exited.wait(60)


def test_nested_map_runs_on_the_thread_of_its_task():
    def is_nested_map_serial():
        thread_ids = parallel.map_parallel(threading.get_ident, [()] * 4, 0)
        return {*thread_ids} == {threading.get_ident()}

    assert all(list(parallel.map_parallel(is_nested_map_serial, [()] * 2, 0)))


@pytest.mark.parametrize(
    ("user_variables", "expected"),
    [({}, "PASSIVE"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE"), ({"KMP_BLOCKTIME": "9"}, None)],
)
def test_passive_waiting_keeps_the_users_choice(monkeypatch, user_variables, expected):
    monkeypatch.setattr(os, "environ", dict(user_variables))
    use_passive_waiting()
    assert os.environ.get("OMP_WAIT_POLICY") == expected


# The command must set the variables before NumPy's BLAS reads them, and the API must not set them.
IMPORT_SCRIPT = """
import os, sys
import bookdim_pipeline.cli.main
assert "numpy" not in sys.modules
import bookdim_pipeline.api
assert "OMP_WAIT_POLICY" not in os.environ
"""


def test_imports_leave_the_wait_policy_to_the_command():
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    assert subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], env=environment).returncode == 0


def test_cross_validation_gives_the_same_errors_in_processes(monkeypatch):
    rng = np.random.default_rng(0)
    readers, books = np.nonzero(rng.random((60, 30)) < 0.5)
    ratings = Ratings(
        readers.astype(np.int32),
        books.astype(np.int32),
        rng.integers(1, 6, len(books)).astype(np.float32),
        60,
        np.arange(30, dtype=np.int32),
        np.zeros((30, 1), np.float32),
        np.zeros(30, np.float32),
    )
    expected = [(row["engine"], row["fold"], row["rmse"]) for row in cross_validate(ratings, 2, 0)]
    monkeypatch.setattr(parallel, "MIN_RATINGS_FOR_PROCESSES", 0)
    rows = cross_validate(ratings, 2, 0)
    assert [(row["engine"], row["fold"], row["rmse"]) for row in rows] == expected
