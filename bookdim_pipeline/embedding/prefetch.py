"""Runs a generator on a background thread, concurrently with its consumer."""

import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

JOIN_TIMEOUT_SECONDS = 4  # how long an interrupted consumer waits for the producer to stop
_END = object()


@contextmanager
def prefetch[Item](source: Generator[Item], max_queued: int = 0) -> Iterator[Iterator[Item]]:
    """Yield an iterator over the items of `source`, which then raises any error of `source`.

    At most `max_queued` items wait for the consumer; 0 means no limit.
    """
    entries: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(max_queued)
    cancelled = threading.Event()

    def produce_items() -> None:
        failure = None
        try:
            with closing(source):
                for item in source:
                    entries.put((item, None))
                    if cancelled.is_set():
                        return
        except BaseException as error:
            failure = error
        if not cancelled.is_set():
            entries.put((_END, failure))

    def consume_items() -> Iterator[Item]:
        while (entry := entries.get())[0] is not _END:
            yield entry[0]
        if entry[1]:
            raise entry[1]

    thread = threading.Thread(target=produce_items, daemon=True)
    thread.start()
    try:
        yield consume_items()
    finally:
        cancelled.set()
        with suppress(queue.Empty):
            entries.get_nowait()  # Free one queue slot so that a producer blocked in put() can exit.
        thread.join(JOIN_TIMEOUT_SECONDS)
