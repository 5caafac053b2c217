"""Times selected_reviews on one core: python -m benchmarks.selection DATA [COUNT]

The inputs are goodreads-mini, and COUNT generated reviews of its sentences. If BASELINE_CHECKOUT is
the path of a checkout of commit 4245e45, that commit is timed too. It needs py3langid on PYTHONPATH.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.generated_reviews import write_reviews
from benchmarks.measuring import MINI, SCRATCH, print_result

REVIEW_COUNT = int(sys.argv[2]) if sys.argv[2:] else 60_000
CURRENT_IMPORTS = """
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.settings.file import save_options
from bookdim_pipeline.storage.data_directory import DataDirectory
open_directory = DataDirectory.from_path
"""
BASELINE_IMPORTS = """
from bookdim_pipeline.defs.direct import run_directly as run_locally
from bookdim_pipeline.storage.folder import Folder
open_directory, save_options = Folder.at, Folder.save
"""
# On one core joblib starts no process, so process_time covers all the work.
TIMING_SCRIPT = """
import json, os, sys, time
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
{imports}
data_directory = open_directory(sys.argv[1])
save_options(data_directory, json.loads(sys.argv[2]))
run_locally(data_directory, ["dump_files", "books", "raw_reviews", "genre_books"])
start_time = time.process_time()
run_locally(data_directory, ["selected_reviews"])
print(time.process_time() - start_time)
"""


def measure_cpu_seconds(checkout, imports, source):
    options = {"inputs": [str(source)], "genres": ["all"], "languages": ["en"]}
    arguments = [tempfile.mkdtemp(dir=SCRATCH), json.dumps(options)]
    # With -c, the working directory comes first on the import path.
    command = [sys.executable, "-c", TIMING_SCRIPT.format(imports=imports), *arguments]
    return float(subprocess.check_output(command, cwd=checkout).split()[-1])


write_reviews(SCRATCH / "reviews.jsonl", REVIEW_COUNT)
for label, source, review_count in (
    ("generated", SCRATCH / "reviews.jsonl", REVIEW_COUNT),
    ("goodreads-mini", MINI, 18_228),
):
    seconds = measure_cpu_seconds(Path(__file__).parents[1], CURRENT_IMPORTS, source)
    print_result(
        f"{label}, {review_count:,} reviews",
        f"{seconds:.1f} CPU s, {review_count / seconds:,.0f} a second",
    )
    if baseline := os.environ.get("BASELINE_CHECKOUT"):
        baseline_seconds = measure_cpu_seconds(baseline, BASELINE_IMPORTS, source)
        print_result(
            "  the baseline",
            f"{baseline_seconds:.1f} CPU s, {baseline_seconds / seconds:.1f} times",
        )
