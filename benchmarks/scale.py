"""`bookdim run` on synthetic dumps at 0.01, 0.1 and 1 times the size of the UCSD Book Graph.

The encoder is a stub. Scale 1 needs about 45 GB of disk space; SCALES=0.01,0.1 skips it.
RUN_OPTIONS adds options to the run, such as "--only entropy --budget 20m".
"""

import os
import re
import shutil
import time

from benchmarks.commands import time_queries
from benchmarks.measuring import SCRATCH, print_result, run_process
from bookdim_pipeline.storage.data_directory import DataDirectory

WRITE_DUMP_SCRIPT = "import sys, pathlib; from bookdim_pipeline.synthetic.dump import *; write_dump(pathlib.Path(sys.argv[1]), FULL_UCSD.scale(float(sys.argv[2])))"
RUN_OPTIONS = os.environ.get("RUN_OPTIONS", "").split()

for scale in os.environ.get("SCALES", "0.01,0.1,1").split(","):
    dump = SCRATCH / "dump"
    data_directory = DataDirectory.from_path(SCRATCH / "out")
    run_process("-c", WRITE_DUMP_SCRIPT, dump, scale)
    cost = run_process(
        "-m", "benchmarks.cheap_run", "run", dump, *RUN_OPTIONS, "--out", data_directory.root
    )
    start_times = {name: float(at) for name, at in re.findall(r"started (\w+) (.*)", cost.output)}
    end_times, seconds = [*list(start_times.values())[1:], time.time()], cost.seconds
    for (name, start), end in zip(start_times.items(), end_times, strict=True):
        peak_gb = max((size for at, size in cost.memory if start <= at <= end + 0.2), default=0)
        print_result(f"  {name}", f"{end - start:.1f} s, {peak_gb:.2f} GB")
        seconds -= (end - start) * (name in ("review_embeddings", "model_evaluation"))
    print_result(f"{scale} of UCSD", cost)
    print_result("  apart from embedding and cross-validation", f"{seconds / 60:.1f} min")
    embedded_count = sum(
        len(shard)
        for shard in data_directory.get_table("selected_reviews").iter_shards(["spoiler"])
    )
    size = sum(path.stat().st_size for path in data_directory.root.rglob("*")) / 1e9
    print_result(
        "  reviews embedded; ratings; disk",
        f"{embedded_count:,}; {data_directory.get_table('ratings').metadata.row_count:,}; {size:.1f} GB",
    )
    if not RUN_OPTIONS:  # The queries need both branches, complete.
        time_queries(data_directory.root)
    backfill = run_process(
        "-m",
        "benchmarks.cheap_run",
        "backfill",
        0,
        "--out",
        data_directory.root,
        STAND_IN_OFFSET="1.001",
    )
    print_result("  backfill one shard", backfill)
    shutil.rmtree(dump), shutil.rmtree(data_directory.root)
