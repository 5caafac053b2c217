"""Time each command in a new process on the demo and on real data, Dagster's overhead, and plan."""

import re

import pandas as pd

from benchmarks.measuring import MINI, SCRATCH, UNCONVERTED, print_result, run_cli, run_process
from bookdim_pipeline.settings.file import save_options
from bookdim_pipeline.storage.data_directory import DataDirectory

LOCAL_RUN_SCRIPT = """
import sys
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.storage.data_directory import DataDirectory
run_locally(DataDirectory.from_path(sys.argv[1]))
"""
SCORE_TEXTS_SCRIPT = """
import sys
from bookdim_pipeline import api
reviews = api.open_folder(sys.argv[1])["selected_reviews"]
api.score_texts(reviews[reviews.book_id == reviews.book_id.mode()[0]])
"""


def time_queries(data_path):
    """Time each query command and API function on the finished run in `data_path`."""
    books = pd.read_parquet(data_path / "tables/book_appeal.parquet").nlargest(50, "n_ratings")
    export_path = SCRATCH / "export.csv"
    columns = {"Book Id": "", "Title": books["title"], "Author": books["author"]}
    pd.DataFrame(columns | {"My Rating": 5, "Exclusive Shelf": "read"}).to_csv(export_path)
    title = books["title"].iloc[0]
    long_title = max(books["title"][:10], key=len)  # A short title with a typo matches no book.
    reviewed_books = pd.read_parquet(data_path / "tables/book_entropy.parquet").query(
        "n_used >= 50"
    )
    books_by_polarisation = reviewed_books.dropna(subset="polarisation").sort_values(
        ["polarisation", "n_used"]
    )
    polarised_id = books_by_polarisation["book_id"].iloc[-1]
    last_id = reviewed_books.loc[reviewed_books["book_id"] != polarised_id, "book_id"].iloc[-1]
    commands = {
        "unchanged run": ["run"],
        "top entropy": ["top", "entropy"],
        "top gems": ["top", "gems"],
        "book": ["book", title, "--format", "csv"],
        "book, misspelt": ["book", long_title[:6] + "q" + long_title[7:], "--format", "csv"],
        "recommend": ["recommend", export_path],
        "recommend --like": ["recommend", *(f"--like={liked}" for liked in books["title"][:3])],
        "top gems, as xlsx": ["top", "gems", "--per-genre", 10, "--format", "xlsx"],
        "top gems --books": ["top", "gems", "--books", export_path],
        "book, extracting its topics": ["book", last_id],
        "reviews": ["reviews", last_id],
        "contrast, two books": ["contrast", polarised_id, last_id],
        "contrast, in one book": ["contrast", polarised_id, "--by", "stars"],
        "contrast, over all books": ["contrast", "--by", "stars"],
        "paper, of two books": ["paper", polarised_id, last_id, "--to", SCRATCH / "paper"],
        "compare": ["compare", data_path],
        "prune": ["prune"],
    }
    for label, command in commands.items():
        print_result(f"  {label}", run_cli(*command, "--out", data_path))
    arguments = (data_path, export_path, polarised_id, last_id)
    for line in run_process("-m", "benchmarks.api_calls", *arguments).output.splitlines():
        name, seconds = line.split("\t")
        print_result(f"  Python: {name}", f"{float(seconds):.2f} s")


def time_demo():
    cold_environment = UNCONVERTED | {"NUMBA_CACHE_DIR": SCRATCH}
    print_result(
        "demo, with empty caches", run_cli("demo", "--out", SCRATCH / "cold", **cold_environment)
    )
    run_cli("demo", "--out", SCRATCH / "warm")
    print_result("demo", run_cli("demo", "--out", SCRATCH / "demo"))
    time_queries(SCRATCH / "demo")


def time_dagster_overhead(input_path):
    dagster_seconds = []
    local_seconds = []
    for repeat_index in range(2):
        dagster_seconds.append(
            run_cli("run", input_path, "--out", SCRATCH / f"run{repeat_index}").seconds
        )
        data_path = SCRATCH / f"local{repeat_index}"
        save_options(DataDirectory.from_path(data_path), {"inputs": [str(input_path)]})
        local_seconds.append(run_process("-c", LOCAL_RUN_SCRIPT, data_path).seconds)
    timing_text = f"{min(dagster_seconds):.1f} s; {min(local_seconds):.1f} s"
    print_result("the demo's run; the same functions called directly", timing_text)


def time_real_data():
    data_path = SCRATCH / MINI.name
    plan = run_cli("plan", MINI, "--out", data_path)
    run = run_cli("run", MINI, "--out", data_path)
    megabytes = sum(path.stat().st_size for path in data_path.rglob("*")) / 1e6
    print_result(f"run {MINI.name}", f"{run}, {megabytes:.0f} MB")
    print_result(
        f"  plan, in {plan.seconds:.0f} s", re.search("Expect about (.*) here", plan.output)[1]
    )
    files = [path for path in (data_path / "tables").iterdir() if path.is_file()]
    end_times = {path.stem: path.stat().st_mtime for path in files}
    topics_start_time = max(time for time in end_times.values() if time < end_times["book_topics"])
    print_result("  of which topics", f"{end_times['book_topics'] - topics_start_time:.1f} s")
    time_queries(data_path)
    print_result("  backfill one shard", run_cli("backfill", 0, "--out", data_path))
    scoring_run = run_process("-c", SCORE_TEXTS_SCRIPT, data_path)
    print_result("Python: import and score a book's 200 reviews", scoring_run)


if __name__ == "__main__":
    print_result("--help", run_cli("--help"))
    time_demo()
    time_dagster_overhead(SCRATCH / "demo" / "sample")
    time_real_data()
