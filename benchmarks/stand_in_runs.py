"""Runs the command of this checkout, or of the one in BASELINE_CHECKOUT, with a stand-in encoder."""

import os
import re
from itertools import pairwise
from pathlib import Path

from benchmarks.measuring import print_result, run_process

# For example, a directory made by `git worktree add DIRECTORY 4245e45`. That commit also needs
# py3langid: run `pip install --no-deps --target LIBRARIES py3langid`, and set PYTHONPATH=LIBRARIES.
BASELINE_CHECKOUT = os.environ.get("BASELINE_CHECKOUT")
CHECKOUTS = {"current": Path(__file__).parents[1]}
if BASELINE_CHECKOUT:
    CHECKOUTS["baseline"] = Path(BASELINE_CHECKOUT).resolve()
# An exact precision skips the self-check, which would run the real encoder.
STAND_IN_OPTIONS = ("--precision", "exact", "--device", "cpu")


def build_python_path(checkout):
    """Put `checkout` before the caller's PYTHONPATH, which may hold the baseline's libraries."""
    return os.pathsep.join(filter(None, [str(CHECKOUTS[checkout]), os.environ.get("PYTHONPATH")]))


def run_with_stand_in(*arguments, checkout="current", **environment):
    environment["PYTHONPATH"] = build_python_path(checkout)
    return run_process("-P", "-m", "benchmarks.cheap_run", *arguments, **environment)


def format_cost(cost):
    return f"{cost.cpu_seconds:.1f} CPU s, {cost}"


def print_step_costs(cost, min_seconds=0.5):
    """Print the main process's CPU time in each step. Worker processes are not included."""
    starts = [("start-up", 0), *re.findall(r"cpu (\w+) (.*)", cost.output)]
    for (name, start), (_, end) in pairwise(starts):
        if float(end) - float(start) >= min_seconds:
            print_result(f"    {name}", f"{float(end) - float(start):.1f} CPU s")
