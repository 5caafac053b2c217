"""Progress events and warnings, dispatched to the registered listeners from any thread."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol


class Listener(Protocol):
    def advance(self, task: str, done: float, total: float, detail: str) -> None: ...

    def warn(self, message: str) -> None: ...


type StepCallback = Callable[[str, int | None], None]
# Dispatch iterates over a copy, because another thread may add or remove an item meanwhile.
_listeners: list[Listener] = []
_step_callbacks: list[StepCallback] = []


@contextmanager
def _register_item[T](registry: list[T], item: T) -> Iterator[None]:
    registry.append(item)
    try:
        yield
    finally:
        registry.remove(item)


def add_listener(listener: Listener) -> AbstractContextManager[None]:
    """Register `listener` for the duration of the block."""
    return _register_item(_listeners, listener)


def add_step_callback(callback: StepCallback) -> AbstractContextManager[None]:
    """Call `callback` with the arguments of each `report_step_end` inside the block."""
    return _register_item(_step_callbacks, callback)


def report_progress(task: str, done: float, total: float, detail: str = "") -> None:
    for listener in _listeners.copy():
        listener.advance(task, done, total, detail)


def report_step_end(step_name: str, row_count: int | None) -> None:
    """Report that a step wrote `row_count` rows, or with None that its branch is skipped."""
    report_progress(step_name, 1, 1)
    for callback in _step_callbacks.copy():
        callback(step_name, row_count)


def emit_warning(message: str) -> None:
    """Send the listeners a warning that does not stop the run."""
    for listener in _listeners.copy():
        listener.warn(message)


def format_duration(seconds: float, decimals: int = 0) -> str:
    """Format `seconds` in a readable unit. `decimals` applies where that unit is the second."""
    if seconds < 300:
        return f"{seconds:.{decimals}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 3 * 3600 else f"{seconds / 3600:.1f} hours"
