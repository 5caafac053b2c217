"""Times `bookdim run --only entropy` on an NVIDIA GPU: python -m benchmarks.gpu_pipeline DATA [COUNT]

The input has COUNT generated reviews, by default a tenth of the UCSD Book Graph's. Each joins
random sentences of goodreads-mini. The script prints each step's time and GPU utilization.
"""

import re
import subprocess
import sys
import time
from datetime import datetime

import duckdb
import numpy as np

from benchmarks.generated_reviews import write_reviews
from benchmarks.measuring import SCRATCH, print_result

REVIEW_COUNT = int(sys.argv[2]) if sys.argv[2:] else 1_573_997
STEP_LINE = re.compile(r"(?P<action>[^:]+): ([^%]*, )?(?P<duration>[\d.]+) (?P<unit>s|min|hours)\n")
SECONDS_PER_UNIT = {"s": 1, "min": 60, "hours": 3600}
MONITOR_COMMAND = (
    "nvidia-smi --id=0 --query-gpu=timestamp,utilization.gpu --format=csv,noheader,nounits"
)


def run_pipeline(path):
    """Return each step's start and end time. Steps may overlap."""
    command = [sys.executable, "-m", "bookdim_pipeline", "run", path, "--out", SCRATCH / "out"]
    command += ["--only", "entropy", "--genres", "all"]
    intervals = {}
    error_lines = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            if step_match := STEP_LINE.fullmatch(line):
                seconds = float(step_match["duration"]) * SECONDS_PER_UNIT[step_match["unit"]]
                intervals[step_match["action"]] = (time.time() - seconds, time.time())
            else:
                error_lines.append(line)
    assert process.returncode == 0, "".join(error_lines)
    return intervals


def parse_utilization(log):
    """Return the timestamps and GPU utilization percentages in the output of MONITOR_COMMAND."""
    samples = re.findall(r"(.+), (\d+)\n", log)
    times = [datetime.strptime(text, "%Y/%m/%d %H:%M:%S.%f").timestamp() for text, _ in samples]
    return np.array(times), np.array([int(percentage) for _, percentage in samples])


def show_interval(name, interval_start, interval_end):
    mean_utilization = np.interp(
        np.linspace(interval_start, interval_end, 1000), times, percentages
    ).mean()
    print_result(name, f"{interval_end - interval_start:.1f} s, GPU busy {mean_utilization:.0f}%")


write_reviews(SCRATCH / "reviews.jsonl", REVIEW_COUNT)
with (
    (SCRATCH / "utilization.csv").open("w") as log,
    subprocess.Popen([*MONITOR_COMMAND.split(), "--loop-ms=100"], stdout=log) as monitor,
):
    try:
        start_time = time.time()
        intervals = run_pipeline(SCRATCH / "reviews.jsonl")
        end_time = time.time()
    finally:
        monitor.terminate()
times, percentages = parse_utilization((SCRATCH / "utilization.csv").read_text())
show_interval("  start-up", start_time, min(intervals.values())[0])
for name, interval in intervals.items():
    show_interval(f"  {name}", *interval)
show_interval(f"{REVIEW_COUNT:,} reviews", start_time, end_time)
embeddings = duckdb.read_parquet(str(SCRATCH / "out/tables/review_embeddings.parquet/*.parquet"))
print_result("  reviews embedded", f"{len(embeddings):,}")
