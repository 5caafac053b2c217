"""A parallel map over all cores, and termination of orphaned processes."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from itertools import starmap
from typing import Any

import psutil
from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_limits

from bookdim_pipeline.core.allocator import retain_freed_memory

# Threads contend for the GIL wherever a task runs Python, but processes take a second to start.
MIN_REVIEWS_FOR_PROCESSES = 100_000
MIN_RATINGS_FOR_PROCESSES = 200_000
# These two bound the memory, since each process holds its own ratings and model.
MAX_RATINGS_FOR_PROCESSES = 3_000_000
MAX_CONCURRENT_FITS = 3
IDLE_TIMEOUT_SECONDS = 5  # an idle worker process exits after this time, which frees its memory
POLL_INTERVAL_SECONDS = 1
# A worker that times out just as a task arrives is replaced, and the task is not lost.
warnings.filterwarnings("ignore", "A worker stopped while some jobs")
_is_in_task = ContextVar("is_in_task", default=False)


def map_parallel[Result](
    function: Callable[..., Result],
    tasks: Iterable[tuple[Any, ...]],
    review_count: int,
    max_workers: int | None = None,
) -> Generator[Result]:
    """Yield `function(*task)` for each of `tasks`, in order.

    `review_count` is the size of the enclosing job, and selects between threads and processes.
    A call from within a task runs serially, since the enclosing call already uses every core.
    """
    if _is_in_task.get():
        yield from starmap(function, tasks)
        return
    options: dict[str, Any] = {"backend": "threading"}
    if review_count >= MIN_REVIEWS_FOR_PROCESSES:
        options = {"backend": "loky", "max_nbytes": None}
        options |= {"idle_worker_timeout": IDLE_TIMEOUT_SECONDS}
        options |= {"initializer": _initialize_worker, "initargs": (os.getpid(),)}
    # The matrices are small, so one core per task is faster than multithreaded BLAS.
    with threadpool_limits(1, "blas"):
        pool = Parallel(
            min(cpu_count(), max_workers or cpu_count()),
            return_as="generator",
            batch_size=1,
            **options,
        )
        yield from pool(delayed(_run_task)(function, task) for task in tasks)


def map_model_fits[Result](
    function: Callable[..., Result], tasks: Iterable[tuple[Any, ...]], rating_count: int
) -> Iterator[Result]:
    """Yield `function(*task)` for tasks that each fit a model to about `rating_count` ratings.

    One fit leaves cores idle between its parallel kernels, so large fits run in processes. Small
    ones run serially, because not all of Numba's threading layers allow concurrent calls.
    """
    if rating_count < MIN_RATINGS_FOR_PROCESSES or rating_count > MAX_RATINGS_FOR_PROCESSES:
        return starmap(function, tasks)
    return map_parallel(function, tasks, MIN_REVIEWS_FOR_PROCESSES, MAX_CONCURRENT_FITS)


def _initialize_worker(parent_pid: int) -> None:
    exit_with_parent(parent_pid)
    retain_freed_memory()


def _run_task[Result](function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    token = _is_in_task.set(True)
    try:
        return function(*arguments)
    finally:
        _is_in_task.reset(token)


def exit_with_parent(
    parent_pid: int, on_parent_exit: Callable[[], object] = lambda: os._exit(1)
) -> None:
    """Start a daemon thread that calls `on_parent_exit` once the process `parent_pid` has exited.

    Otherwise the workers of a killed run would block on their pipes indefinitely.
    """

    def watch_parent() -> None:
        # Windows does not reparent an orphan, so its parent id never changes.
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent_pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(POLL_INTERVAL_SECONDS)
        on_parent_exit()

    threading.Thread(target=watch_parent, daemon=True).start()
