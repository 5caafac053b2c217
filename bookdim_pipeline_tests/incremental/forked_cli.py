"""The CLI in a process that is forked from a server which has already imported the pipeline."""

import multiprocessing
import os
import re
import signal
import sys
import tempfile
from pathlib import Path
from subprocess import CompletedProcess

from bookdim_pipeline.cli.main import main
from bookdim_pipeline.storage import snapshots

FORK_SERVER = multiprocessing.get_context("forkserver")
FORK_SERVER.set_forkserver_preload(
    [
        __name__,
        "bookdim_pipeline.cli.run",
        "bookdim_pipeline.definitions",
        "bookdim_pipeline.defs.launch",
        "bookdim_pipeline.picks.tables",
        "bookdim_pipeline.report.page",
    ]
)


def call_main(arguments, setup=None, stderr_path=None):
    if stderr_path:
        os.dup2(os.open(stderr_path, os.O_WRONLY), 2)
    if setup:
        setup()
    sys.argv = ["bookdim", *map(str, arguments)]
    main()


def run_forked_cli(*arguments, setup=None):
    """Run a command after calling the picklable `setup`, and return its exit code and stderr."""
    with tempfile.NamedTemporaryFile() as stderr:
        process = FORK_SERVER.Process(target=call_main, args=(arguments, setup, stderr.name))
        process.start()
        process.join(300)
        process.kill()
        return CompletedProcess(arguments, process.exitcode, None, Path(stderr.name).read_text())


def patch_renames(callback, set_attribute=setattr):
    """Call `callback(target)` before and after every rename and directory swap."""

    def wrap_rename(rename):
        def rename_with_callback(source, target):
            callback(target)
            result = rename(source, target)
            callback(target)
            return result

        return rename_with_callback

    set_attribute(os, "replace", wrap_rename(os.replace))
    set_attribute(snapshots, "exchange_paths", wrap_rename(snapshots.exchange_paths))


def build_countdown(root, pattern, count, action):
    """Return a callback that calls `action` at its call number `count` with a matching path."""

    def decrement_counter(target):
        nonlocal count
        if Path(target).is_relative_to(root) and re.search(pattern, str(target)):
            count -= 1
            if count == 0:
                action()

    return decrement_counter


def kill_at_rename(root, pattern, call_number):
    patch_renames(
        build_countdown(root, pattern, call_number, lambda: os.kill(os.getpid(), signal.SIGKILL))
    )
