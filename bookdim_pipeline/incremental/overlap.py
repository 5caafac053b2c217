"""Steps that run on background threads during selection, so that a GPU does not wait for the host.

Each selected shard is embedded and then scored while later shards are selected, and the rating
model is fitted meanwhile. The selection step holds the step lock for all of them. When their own
turn comes, these steps find their tables current.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from multiprocessing.pool import AsyncResult, ThreadPool

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.budget import NO_BUDGET
from bookdim_pipeline.embedding import gpus
from bookdim_pipeline.incremental.staleness import Shard
from bookdim_pipeline.settings.model import Settings
from bookdim_pipeline.storage.duckdb_utils import get_total_memory_bytes

SELECTION_STEP = "selected_reviews"
EMBEDDING_STEP = "review_embeddings"
SCORING_STEP = "entropy_shards"
RATING_STEPS = ("rating_model", "appeal_rehearsal", "book_neighbours")
MIN_MEMORY_GB = 24  # at full size, the peaks of the overlapping steps add up to 18 GB
CANCEL_TIMEOUT_SECONDS = 4  # how long an interrupted run waits for each background thread

# Builds a step's shard, and calls its third argument before each write.
type BuildFunction = Callable[[str, Shard, Callable[[], None]], None]


def should_overlap(settings: Settings) -> bool:
    """Return whether steps overlap. A budget orders all shards at once, and a fan-out has processes."""
    if settings.overlap == "never" or settings.budget != NO_BUDGET or settings.cluster:
        return False
    gpu_count = 0 if settings.device == "cpu" else len(gpus.list_usable_gpu_ids())
    if settings.overlap == "always":
        return gpu_count <= 1
    return gpu_count == 1 and get_total_memory_bytes() >= MIN_MEMORY_GB * 1e9


@dataclass
class _Cancellation:
    """A progress listener that stops the background threads at their next progress report."""

    is_requested: bool = False
    owner: threading.Thread = field(default_factory=threading.current_thread)

    def raise_if_requested(self) -> None:
        if self.is_requested and threading.current_thread() is not self.owner:
            raise CancelledError

    def advance(self, task: str, done: float, total: float, detail: str) -> None:
        self.raise_if_requested()

    def warn(self, message: str) -> None:
        pass


class _Stage:
    """A queue of builds for one daemon thread. It holds only names, since the rows are on disk."""

    def __init__(self, build: BuildFunction, cancellation: _Cancellation) -> None:
        self.pool = ThreadPool(1)
        self._build = build
        self._cancellation = cancellation
        self._has_failed = False

    def submit_build(
        self, name: str, shard: Shard, on_success: Callable[[], object] = lambda: None
    ) -> None:
        self.pool.apply_async(self._run_build, (name, shard, on_success))

    def _run_build(self, name: str, shard: Shard, on_success: Callable[[], object]) -> None:
        if self._has_failed or self._cancellation.is_requested:
            return
        try:
            self._build(name, shard, self._cancellation.raise_if_requested)
        except Exception:
            # The table stays stale, so its own step runs later and reports the error as its own.
            self._has_failed = True
        else:
            on_success()

    def wait_until_idle(self, timeout: float | None = None) -> None:
        marker: AsyncResult[None] = self.pool.apply_async(lambda: None)
        if timeout is not None:
            marker.wait(timeout)
        while timeout is None and not marker.ready():
            marker.wait(1)  # on Windows, Ctrl-C cannot interrupt a wait without a timeout


@contextmanager
def overlap_steps(build: BuildFunction) -> Iterator[Callable[[Shard], None]]:
    """Start the rating steps, and yield a function that queues a selected shard.

    The block ends when all queued builds have ended. An exception cancels them.
    """
    import scipy.linalg  # noqa: F401  # loads SciPy's BLAS, so that the limit below applies to it
    from threadpoolctl import threadpool_limits

    cancellation = _Cancellation()
    rating, embedding, scoring = stages = [_Stage(build, cancellation) for _ in range(3)]

    def submit_shard(shard: Shard) -> None:
        embedding.submit_build(
            EMBEDDING_STEP, shard, lambda: scoring.submit_build(SCORING_STEP, shard)
        )

    with ExitStack() as stack:
        # The limit is global. Without this one, a thread would restore it while another needs it.
        stack.enter_context(threadpool_limits(1, "blas"))
        stack.enter_context(progress.add_listener(cancellation))
        for stage in stages:
            stack.callback(stage.pool.close)
        try:
            for name in RATING_STEPS:
                rating.submit_build(name, None)
            yield submit_shard
            for stage in stages:
                stage.wait_until_idle()
        except BaseException:
            cancellation.is_requested = True
            for stage in stages:
                stage.wait_until_idle(CANCEL_TIMEOUT_SECONDS)
            raise
