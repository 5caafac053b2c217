"""Termination of a process and its descendants, on POSIX and on Windows."""

from contextlib import suppress

import psutil


def kill_process_tree(pid: int, grace_seconds: float = 0) -> None:
    """Kill the process `pid` and its descendants. `pid` may be the current process.

    With `grace_seconds`, `terminate()` is called first, and that value is the timeout for its exit.
    """
    processes = []
    with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        root = psutil.Process(pid)
        # Descendants can only be listed while the root is alive.
        processes = [*root.children(recursive=True), root]
        if grace_seconds:
            root.terminate()
            root.wait(grace_seconds)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
