"""The progress lines of a run whose stderr is not a terminal."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

from bookdim_pipeline.cli import progress_display
from bookdim_pipeline.cli.output import show_progress
from bookdim_pipeline.cli.step_labels import STEP_LABELS
from bookdim_pipeline.core import progress
from bookdim_pipeline.defs.assets import GRAPH
from bookdim_pipeline_tests.helpers import ingest_files, rerun_ingest, write_small_csv


def read_lines_without_times(capsys):
    return re.sub(r"\d+(\.\d)? s\n", "TIME\n", capsys.readouterr().err).splitlines()


def test_every_step_has_a_label():
    assert {step.name for step in GRAPH} == {*STEP_LABELS}


def test_only_steps_that_ran_print_their_count_and_time(tmp_path, capsys):
    with show_progress():
        data_directory = ingest_files(tmp_path, write_small_csv(tmp_path / "a.csv", "A"))
        rerun_ingest(data_directory)
    assert sorted(read_lines_without_times(capsys)) == [
        "Collecting the ratings: 440 ratings, TIME",
        "Collecting the reviews: 165 reviews, TIME",
        "Joining editions into books: 8 books, TIME",
        "Reading the input: 1 file, TIME",
    ]


def test_concurrent_steps_print_one_complete_line_each(capsys):
    names = [name for name, label in STEP_LABELS.items() if label.row_noun]
    barrier = threading.Barrier(len(names), timeout=60)

    def run_step(name):
        progress.report_progress(name, 0, 1)
        barrier.wait()
        for done in range(101):
            progress.report_progress(name, done, 100)
        progress.report_step_end(name, 1234)

    with show_progress(), ThreadPoolExecutor(len(names)) as executor:
        list(executor.map(run_step, names))
    assert sorted(read_lines_without_times(capsys)) == sorted(
        f"{action}: 1,234 {noun}s, TIME" for action, noun in map(STEP_LABELS.get, names)
    )


def test_long_task_prints_its_percentage_and_a_skipped_step_says_so(monkeypatch, capsys):
    with show_progress():
        progress.report_progress("Downloading a.csv", 0, 1)
        with monkeypatch.context() as patch:
            patch.setattr(progress_display, "UPDATE_INTERVAL_SECONDS", 0)
            progress.report_progress("Downloading a.csv", 40, 100)
        progress.report_progress("Downloading a.csv", 100, 100)
        progress.report_progress("book_entropy", 0, 1)
        progress.report_step_end("book_entropy", None)
    assert read_lines_without_times(capsys) == [
        "Downloading a.csv: 40% so far, after TIME",
        "Downloading a.csv: TIME",
        "Ranking the books by entropy: skipped, TIME",
    ]
