"""Refreshes of goodreads-mini against its first run: python -m benchmarks.refresh DATA [real]

The first refresh adds 1% more reviews, without stars, to random books. The second adds those
reviews and 1% more ratings. The encoder is a stand-in that takes no time, unless `real` is given.
Even so, it takes about 9 CPU minutes, most of them for the rating model's tests and links.
With `real` and BASELINE_CHECKOUT, it also times that checkout's first run.
"""

import gzip
import json
import shutil
import sys

import numpy as np
import pandas as pd

from benchmarks.measuring import MINI, SCRATCH, print_result, run_cli, run_process
from benchmarks.stand_in_runs import (
    BASELINE_CHECKOUT,
    STAND_IN_OPTIONS,
    build_python_path,
    format_cost,
    print_step_costs,
    run_with_stand_in,
)

NEW_FRACTION = 0.01
USES_REAL_ENCODER = sys.argv[2:] == ["real"]
dump = shutil.copytree(MINI, SCRATCH / "dump", copy_function=shutil.copyfile)
rng = np.random.default_rng(0)


def run_on_dump(name):
    arguments = ("run", dump, "--out", SCRATCH / name)
    if USES_REAL_ENCODER:
        return run_cli(*arguments)
    return run_with_stand_in(*arguments, *STAND_IN_OPTIONS)


def append_text(name, text):
    with gzip.open(dump / name, "at", encoding="utf-8") as stream:
        stream.write(text)


def add_reviews():
    """Add reviews by new readers. Each reverses the sentences of another review of its book."""
    name = "goodreads_reviews_dedup.json.gz"
    reviews = [
        json.loads(line) for line in gzip.decompress((dump / name).read_bytes()).splitlines()
    ]
    lines = []
    for index in rng.choice(len(reviews), int(NEW_FRACTION * len(reviews)), replace=False):
        text = ". ".join(["A second look", *reviews[index]["review_text"].split(". ")[::-1]])
        ids = dict.fromkeys(("user_id", "review_id"), f"{index:032x}")
        lines.append(json.dumps(reviews[index] | ids | {"review_text": text, "rating": 0}) + "\n")
    append_text(name, "".join(lines))


def add_ratings():
    """Add ratings that pair the readers of random rows with the books and stars of other rows."""
    name = "goodreads_interactions.csv.gz"
    ratings = pd.read_csv(dump / name).query("rating > 0")
    new_ratings = ratings.sample(frac=NEW_FRACTION, random_state=rng)
    new_ratings["user_id"] = rng.permutation(new_ratings["user_id"])
    append_text(name, new_ratings.to_csv(header=False, index=False))


first_run = run_on_dump("first")
print_result("first run", format_cost(first_run))
print_step_costs(first_run)
if USES_REAL_ENCODER and BASELINE_CHECKOUT:
    baseline_run = run_process(
        *("-P", "-m", "bookdim_pipeline", "run", dump, "--out", SCRATCH / "baseline"),
        PYTHONPATH=build_python_path("baseline"),
    )
    print_result(
        "  the baseline's first run",
        f"{format_cost(baseline_run)}; ours takes {first_run.seconds / baseline_run.seconds:.0%} of it",
    )
for label, add_rows in (("1% more reviews", add_reviews), ("and 1% more ratings", add_ratings)):
    add_rows()
    shutil.copytree(SCRATCH / "first", SCRATCH / add_rows.__name__)
    refresh = run_on_dump(add_rows.__name__)
    print_result(
        label,
        f"{format_cost(refresh)}; {refresh.cpu_seconds / first_run.cpu_seconds:.0%} of its CPU "
        f"time, {refresh.seconds / first_run.seconds:.0%} of its wall time",
    )
    print_step_costs(refresh)
