"""Time the conversion of JSON lines, quoted CSV and many small files, and of invalid input."""

import gzip
import shutil

import duckdb
import pandas as pd

from benchmarks.measuring import MINI, NOVELS, SCRATCH, measure_time, print_result, run_process
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.defs.local_runner import INGEST_STEPS, run_locally
from bookdim_pipeline.settings.file import save_options
from bookdim_pipeline.storage.data_directory import DataDirectory

BOOKDIM_SCRIPT = """
from bookdim_pipeline.ingest.config import ReadingConfig
from bookdim_pipeline.ingest.format_detection import detect_format
from bookdim_pipeline.ingest.staging import stage_files
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb
def convert(): stage_files(connect_duckdb(), [detect_format(source, ReadingConfig())], target)
"""
PANDAS_SCRIPT = """
from benchmarks.articles import load_json_lines
def convert(): load_json_lines(source).to_parquet(target)
"""
# A lower bound: DuckDB alone, without row validation.
DUCKDB_SCRIPT = """
import duckdb
def convert(): duckdb.sql(f"COPY (FROM '{source}') TO '{target}' (FORMAT parquet)")
"""
TIMER_TEMPLATE = "import sys, time, pathlib, pandas\nsource, target = map(pathlib.Path, sys.argv[1:])\n{}\nt = time.perf_counter(); convert(); print(time.perf_counter() - t)"
NOVEL_REVIEWS = f"'{NOVELS / 'reviews.csv.gz'}'"


def compare_converters(source, scripts):
    print_result(source.name, f"{source.stat().st_size / 1e6:.0f} MB")
    seconds = {}
    total_text_lengths = set()
    for name, code in scripts.items():
        costs = [
            run_process("-c", TIMER_TEMPLATE.format(code), source, SCRATCH / name) for _ in range(3)
        ]
        cost = min(costs, key=lambda cost: float(cost.output.split()[-1]))
        seconds[name] = float(cost.output.split()[-1])
        texts = pd.read_parquet(SCRATCH / name, columns=["review_text"])["review_text"]
        total_text_lengths.add(texts.str.replace("\r\n", "\n").str.strip().str.len().sum())
        ratio = seconds[name] / seconds["bookdim"]
        print_result(f"  {name}", f"{seconds[name]:.2f} s, {cost.peak_gb:.2f} GB, {ratio:.2f}x")
    assert len(total_text_lengths) == 1
    source.unlink()


def measure_json_lines():
    source = SCRATCH / "reviews.json"
    lines = gzip.decompress((MINI / "goodreads_reviews_dedup.json.gz").read_bytes())
    with source.open("wb") as stream:
        for copy_index in range(55):  # a distinct prefix prevents dictionary encoding
            stream.write(lines.replace(b'"review_text": "', b'"review_text": "%d ' % copy_index))
    compare_converters(
        source, {"bookdim": BOOKDIM_SCRIPT, "pandas": PANDAS_SCRIPT, "DuckDB alone": DUCKDB_SCRIPT}
    )


def measure_quoted_csv():
    source = SCRATCH / "reviews.csv"
    duckdb.sql(f"""
        COPY (SELECT * EXCLUDE (copy) REPLACE (copy || replace(review_text, '. ', '.' || chr(10)) AS review_text)
              FROM range(40) t(copy), {NOVEL_REVIEWS} ORDER BY copy) TO '{source}'""")
    compare_converters(source, {"bookdim": BOOKDIM_SCRIPT, "DuckDB alone": DUCKDB_SCRIPT})


def ingest_inputs(*inputs):
    data_directory = DataDirectory.from_path(SCRATCH / "read")
    save_options(data_directory, {"inputs": [str(path) for path in inputs]})
    return run_locally(data_directory, INGEST_STEPS)


def measure_small_files():
    reviews = duckdb.sql(f"SELECT user_id, rating, review_text FROM {NOVEL_REVIEWS}").df()
    (books_directory := SCRATCH / "books").mkdir()
    for file_count, label in ((2000, "2,000 one-book files"), (2001, "one more")):
        for book_index in range(len([*books_directory.iterdir()]), file_count):
            reviews[4 * book_index : 4 * book_index + 4].to_csv(
                books_directory / f"Book_{book_index}.csv", index=False
            )
        state, seconds = measure_time(lambda: ingest_inputs(books_directory))
        assert state.get_table("raw_reviews").metadata.counts["in"] == 4 * file_count
        megabytes = sum(path.stat().st_size for path in books_directory.iterdir()) / 1e6
        print_result(
            f"{label}, {megabytes:.1f} MB in all, to books, reviews and ratings", f"{seconds:.1f} s"
        )


def measure_rejections():
    item = b'{"title": "A", "review": "x"}'
    oversized_inputs = {
        "a string in an array.json": (b"[" + item + b', {"title": "', b"x", b'"}]'),
        "one line.json": (b'{"title": "', b"x", b'"}'),
        "an unclosed quote.csv": (b'title,review\nA,"x\n', b"B,y\n", b""),
        "blank lines.csv": (b"title,review\n", b"\n", b""),
        "blank lines.json": (item + b"\n" + item + b"\n", b"\n", b""),
    }
    for name, (prefix, filler, suffix) in oversized_inputs.items():
        (path := SCRATCH / name).write_bytes(prefix + filler * (2**30 // len(filler)) + suffix)
        outcome, seconds = measure_time(lambda path=path: describe_outcome(path))
        print_result(f"1 GB: {name}", f"{seconds:.1f} s, {outcome}")
        path.unlink()


def describe_outcome(path):
    try:
        return f"{ingest_inputs(path).get_table('raw_reviews').metadata.row_count} reviews"
    except BookdimError as error:
        return str(error).removeprefix(f"{path}: ")[:70]


for measure in (measure_json_lines, measure_quoted_csv, measure_small_files, measure_rejections):
    measure()
    shutil.rmtree(SCRATCH / "read", ignore_errors=True)
