"""Progress on stderr: a line for each finished task, and bars or periodic lines for running ones."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from bookdim_pipeline.cli.step_labels import STEP_LABELS, StepLabel
from bookdim_pipeline.core.progress import format_duration
from bookdim_pipeline.core.wording import format_count

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

UPDATE_INTERVAL_SECONDS = 60  # the minimum between two lines about one running task


@dataclass
class _RunningTask:
    started_at: float
    printed_at: float
    bar: "TaskID | None"


class ProgressDisplay:
    """Tracks any number of concurrent tasks. Its methods may be called from any thread.

    Args:
        exit_stack: Closes the bars, which are drawn only if stderr is a terminal.
        print_line: Prints a line to stderr.
    """

    def __init__(self, exit_stack: ExitStack, print_line: Callable[[str], None]) -> None:
        self._exit_stack = exit_stack
        self._print_line = print_line
        self._has_bars = sys.stderr.isatty()
        self._tasks: dict[str, _RunningTask] = {}
        self._lock = threading.RLock()

    @cached_property
    def _bars(self) -> "Progress":
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
        )
        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        bars = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        return self._exit_stack.enter_context(bars)

    def update_task(self, name: str, done: float, total: float) -> None:
        """Start or advance a task. One that is not a step finishes when `done` reaches `total`."""
        now = time.monotonic()
        action = _get_label(name).action
        with self._lock:
            if done >= total:
                if name not in STEP_LABELS:
                    self.finish_task(name, 0)
                return
            if name not in self._tasks:
                bar = self._bars.add_task(action, total=None) if self._has_bars else None
                self._tasks[name] = _RunningTask(now, now, bar)
            task = self._tasks[name]
            if task.bar is not None:
                self._bars.update(task.bar, completed=done, total=total if done else None)
            elif now - task.printed_at >= UPDATE_INTERVAL_SECONDS:
                task.printed_at = now
                elapsed_text = format_duration(now - task.started_at)
                self._print_line(f"{action}: {done / total:.0%} so far, after {elapsed_text}")

    def finish_task(self, name: str, row_count: int | None) -> None:
        """Print the line of a task that had started. `row_count` is None if it was skipped."""
        with self._lock:
            if not (task := self._tasks.pop(name, None)):
                return
            if task.bar is not None:
                self._bars.remove_task(task.bar)
            action, row_noun = _get_label(name)
            result_text = f"{format_count(row_count or 0, row_noun)}, " if row_noun else ""
            if row_count is None:
                result_text = "skipped, "
            duration_text = format_duration(time.monotonic() - task.started_at, decimals=1)
            self._print_line(f"{action}: {result_text}{duration_text}")


def _get_label(task_name: str) -> StepLabel:
    return STEP_LABELS.get(task_name, StepLabel(task_name))
