"""Status messages, warnings and progress, all written to stderr."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

from bookdim_pipeline.cli.layout import print_lines
from bookdim_pipeline.cli.progress_display import ProgressDisplay
from bookdim_pipeline.core import progress


def print_status(message: str) -> None:
    sys.stdout.flush()  # keeps the order of stdout and stderr in one pipe
    print_lines([message], sys.stderr)


def truncate_lines(lines: Sequence[str], max_lines: int) -> list[str]:
    """Return the first `max_lines` lines, followed by a count of any that were omitted."""
    if len(lines) <= max_lines:
        return list(lines)
    return [*lines[:max_lines], f"... and {len(lines) - max_lines:,} more"]


class _StatusListener:
    """Prints each distinct warning once, and passes progress to `display`, if there is one."""

    def __init__(self, display: ProgressDisplay | None = None) -> None:
        self._display = display
        self._printed_warnings: set[str] = set()
        self._lock = threading.Lock()

    def advance(self, task: str, done: float, total: float, detail: str) -> None:
        if self._display:
            self._display.update_task(task, done, total)

    def warn(self, message: str) -> None:
        with self._lock:
            if message not in self._printed_warnings:
                self._printed_warnings.add(message)
                print_status(message)


@contextmanager
def show_progress() -> Iterator[None]:
    """Display the progress and the warnings that are reported inside the `with` block."""
    with ExitStack() as exit_stack:
        display = ProgressDisplay(exit_stack, print_status)
        with (
            progress.add_listener(_StatusListener(display)),
            progress.add_step_callback(display.finish_task),
        ):
            yield


def show_warnings() -> AbstractContextManager[None]:
    """Display only the warnings that are reported inside the `with` block."""
    return progress.add_listener(_StatusListener())
