"""A step's progress, warnings and errors in the run's event log."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import dagster as dg

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.errors import BookdimError, ResumableError

LOG_INTERVAL_SECONDS = 5  # the minimum between two progress messages that have no detail


class _LogListener:
    def __init__(self, log: dg.DagsterLogManager) -> None:
        self.log = log
        self.logged_at = time.monotonic()

    def advance(self, task: str, done: float, total: float, detail: str) -> None:
        if detail or (
            0 < done < total and time.monotonic() - self.logged_at > LOG_INTERVAL_SECONDS
        ):
            self.log.info(f"{done / total:.0%} of {task}" + (f", {detail}" if detail else ""))
            self.logged_at = time.monotonic()

    def warn(self, message: str) -> None:
        self.log.warning(message)


def log_progress_to(context: dg.OpExecutionContext) -> AbstractContextManager[None]:
    return progress.add_listener(_LogListener(context.log))


@contextmanager
def convert_to_failure() -> Iterator[None]:
    """Raise a `BookdimError` as a `Failure` with the same message, which Dagster does not retry."""
    try:
        yield
    except BookdimError as error:
        metadata = {"resumable": isinstance(error, ResumableError)}
        raise dg.Failure(str(error), metadata, allow_retries=False) from None


def list_failures(instance: dg.DagsterInstance, run_id: str) -> list[dg.DagsterEvent]:
    entries = instance.all_logs(run_id, of_type=dg.DagsterEventType.STEP_FAILURE)
    return [entry.get_dagster_event() for entry in entries]
