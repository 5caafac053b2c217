import json
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from huggingface_hub.constants import HF_HOME

from bookdim_pipeline.settings.file import load_settings, save_options

DATA = Path(sys.argv[1]).resolve()
MINI, GOODBOOKS, NOVELS = (
    DATA / name for name in ("goodreads-mini", "goodbooks-10k", "novels-2024")
)
_scratch = tempfile.TemporaryDirectory(prefix="bookdim-benchmark-")
SCRATCH = Path(_scratch.name)
# An environment in which the model is downloaded, but nothing is converted.
UNCONVERTED = {"XDG_CACHE_HOME": SCRATCH, "HF_HOME": HF_HOME}
INGEST_STEPS = ["dump_files", "books", "raw_reviews", "ratings"]


class ProcessCost(NamedTuple):
    seconds: float
    peak_gb: float
    output: str
    memory: list  # (timestamp, GB) samples
    cpu_seconds: float  # including the child processes

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.peak_gb:.2f} GB"


def measure_time(action, repeat_count=1):
    """Return the result of `action` and its minimum time in seconds over `repeats` calls."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        result = action()
        durations.append(time.perf_counter() - start_time)
    return result, min(durations)


def run_process(*arguments, python=sys.executable, **environment):
    """Run Python with `arguments`, and return the wall time and peak memory of its process tree."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output_file,  # stdout may be binary
        tempfile.TemporaryFile("w+") as error_file,
    ):
        start_time = time.perf_counter()
        memory_samples = []
        exit_event = threading.Event()
        child = subprocess.Popen(
            [python, *map(str, arguments)],
            stdout=output_file,
            stderr=error_file,
            env=os.environ | environment,
        )
        threading.Thread(
            target=_sample_memory, args=(child.pid, memory_samples, exit_event)
        ).start()
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start_time
        exit_event.set()
        output_file.seek(0), error_file.seek(0)
        assert status == 0, error_file.read()
        # ru_maxrss includes brief peaks, but its lower bound is the parent process's RSS.
        is_child_peak = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak_gb = max(
            [usage.ru_maxrss * 1024 / 1e9 * is_child_peak, *(size for _, size in memory_samples)]
        )
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return ProcessCost(seconds, peak_gb, output_file.read(), memory_samples, cpu_seconds)


def _sample_memory(pid, memory_samples, exit_event):
    while not exit_event.wait(0.02 if len(memory_samples) < 25 else 0.2):
        with suppress(psutil.Error):
            processes = [parent := psutil.Process(pid), *parent.children(recursive=True)]
            memory_samples.append((time.time(), sum(p.memory_info().rss for p in processes) / 1e9))


def run_cli(*arguments, **environment):
    return run_process("-m", "bookdim_pipeline", *arguments, **environment)


def build_data_directory(source, steps=INGEST_STEPS, **options):
    from bookdim_pipeline.defs.local_runner import run_locally
    from bookdim_pipeline.storage.data_directory import DataDirectory

    data_directory = DataDirectory.from_path(tempfile.mkdtemp(dir=SCRATCH))
    save_options(data_directory, {"inputs": [str(source)], **options})
    run_locally(data_directory, steps)
    return data_directory


def load_entropy_run():
    """Open the run on goodreads-mini that the second argument names, or else build one."""
    from bookdim_pipeline.storage.data_directory import DataDirectory

    if len(sys.argv) > 2:
        return DataDirectory.from_path(sys.argv[2])
    return build_data_directory(MINI, None, only="entropy")


def get_unpublished_table(data_directory, name):
    """Return the latest version of a table, whether or not it is published."""
    from bookdim_pipeline.incremental.staleness import get_latest_table

    return get_latest_table(data_directory, name, load_settings(data_directory).shards)


def load_benchmark_texts():
    """Return 50 reviews of each of 12 books, interleaved."""
    from benchmarks.articles import load_json_lines

    reviews = load_json_lines(MINI / "goodreads_reviews_dedup.json.gz").query(
        "review_text.str.len() >= 100"
    )
    books = [rows["review_text"][:50] for _, rows in reviews.groupby("book_id") if len(rows) >= 50]
    return [text for texts in zip(*books[1::6], books[-3], strict=True) for text in texts]


def get_peer_directory():
    """Return the cache directory of the peer's quantized model, which takes minutes to build."""
    from bookdim_pipeline.core.cache_directories import get_cache_directory

    directory = get_cache_directory() / "benchmark-peer"
    directory.mkdir(exist_ok=True)
    (directory / "texts.json").write_text(json.dumps(load_benchmark_texts()))
    return directory


def print_result(label, value):
    print(f"{label:<66} {value}", flush=True)
