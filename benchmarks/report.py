"""python -m benchmarks.report DATA [--run DIRECTORY] [--checkout DIRECTORY]

Measures the report's size, load time and response time with 100,000 books in each branch.
With --checkout, it also measures the page that another checkout renders from the same tables.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.large_tables import WORDS, write_large_tables
from benchmarks.measuring import SCRATCH, print_result, run_cli
from bookdim_pipeline.storage.data_directory import DataDirectory

LIMITS = {"MB": 30, "s": 2, "ms": 100}
REPEAT_COUNT = 3
# It runs in each checkout, so it uses only names that version 0.5.0 has.
RENDER_SCRIPT = """
import json, sys
from pathlib import Path
from bookdim_pipeline.report.page import render_report
from bookdim_pipeline.settings.model import ListedConfig
from bookdim_pipeline.storage.tables import Table
tables = {name: Table(name, Path(path)) for name, path in json.loads(sys.argv[1]).items()}
Path(sys.argv[2]).write_text(render_report(tables, ListedConfig()), "utf-8")
"""
# From the event to the end of the frame that shows it.
MEASURE_EVENT_SCRIPT = """async ([selector, value]) => {
    const control = document.querySelector(selector);
    const started = performance.now();
    if (value === null) {
        control.click();
    } else {
        control.value = value;
        control.dispatchEvent(new Event("input", { bubbles: true }));
    }
    await waitForPaint();
    return performance.now() - started;
}"""


def render_page(checkout, table_paths, report_path):
    paths_json = json.dumps(table_paths, default=str)
    subprocess.run(
        [sys.executable, "-c", RENDER_SCRIPT, paths_json, report_path],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout)},
        check=True,
    )


def open_report(browser, report_path, view):
    """Return the page, and the seconds until it has painted `view`."""
    page = browser.new_page()
    start_time = time.perf_counter()
    page.goto(f"{report_path.as_uri()}#view={view}")
    page.wait_for_selector("body[data-ready]")
    page.evaluate("waitForPaint()")
    return page, time.perf_counter() - start_time


def measure_slowest_event(page, *events):
    page.wait_for_timeout(500)
    return max(page.evaluate(MEASURE_EVENT_SCRIPT, list(event)) for event in events)


def get_tab_event(view):
    return f"nav a[href^='#view={view}']", None


def measure_interactions(page):
    """Yield the label of each kind of event, and the milliseconds of its slowest response."""
    page.wait_for_function("searchIndex.isComplete")
    search_texts = ["e", "et", WORDS[0], f"{WORDS[1]} {WORDS[2]}", "etaoinzz", ""]
    yield "a search", measure_slowest_event(page, *(("#find", str(text)) for text in search_texts))
    book_events = [(f"#findings li:nth-child({n}) a", None) for n in (1, 2, 3)]
    yield "a book", measure_slowest_event(page, *book_events)
    tab_events = map(get_tab_event, ("picks", "tastes", "trust", "gems"))
    yield "a change of view", measure_slowest_event(page, *tab_events)
    slider_events = [("#gems-max-slider", 90), ("#gems-max-slider", 50), ("#gems-share-slider", 20)]
    slider_events += [("#gems-bar", 0), ("#gems-bar", 5)]
    slider_events += [("#gems-min-slider", 30), ("#gems-min-slider", 0)]
    filter_events = [("#gems [name=show]", "all"), *slider_events, ("#gems-next", None)]
    yield "a filter of gems", measure_slowest_event(page, *filter_events)
    page.click("#gems-map-switch")
    page.wait_for_selector("#gems-plot[data-ready]").scroll_into_view_if_needed()
    yield "the same with the map", measure_slowest_event(page, *slider_events)
    for view in ("both", "entropy"):
        yield f"the view {view}, before its plot", measure_slowest_event(page, get_tab_event(view))
        page.wait_for_selector(f"#{view}-plot[data-ready]")
    score_events = [("#entropy [name=score]", name) for name in ("entropy", "entropy_adjusted")]
    yield (
        "a control of entropy",
        measure_slowest_event(page, *score_events, ("#entropy-next", None)),
    )


def measure_page(browser, report_path):
    """Return the value of each (label, unit)."""
    results = {("size", "MB"): report_path.stat().st_size / 1e6}
    for view in ("gems", "entropy", "findings"):
        page, results[f"opens on {view} in", "s"] = open_report(browser, report_path, view)
        if view == "findings":
            results |= {
                (f"{label}, at worst", "ms"): ms for label, ms in measure_interactions(page)
            }
        page.close()
    return results


def print_measurements(report_paths, repeat_count):
    """Print the best of `repeat_count` alternating measurements of one or two pages."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        rounds = [
            [measure_page(browser, path) for path in report_paths] for _ in range(repeat_count)
        ]
    for label, unit in rounds[0][0]:
        value, *other_values = (
            min(results[label, unit] for results in page_rounds)
            for page_rounds in zip(*rounds, strict=True)
        )
        notes = [
            f"{value / other:.2f} times the other checkout's {other:.3g}" for other in other_values
        ]
        if value > LIMITS[unit]:
            notes.append(f"OVER the limit of {LIMITS[unit]}")
        print_result(label, ", ".join([f"{value:.3g} {unit}", *notes]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument(
        "--run", help="A data directory with both branches. The default is a new demo."
    )
    parser.add_argument("--checkout", type=Path, help="Another checkout of bookdim.")
    parser.add_argument("--repeat", type=int, default=REPEAT_COUNT)
    arguments = parser.parse_args()
    data_directory = DataDirectory.from_path(arguments.run or SCRATCH / "demo")
    if not arguments.run:
        run_cli("demo", "--out", data_directory.root)
    table_paths = write_large_tables(data_directory, SCRATCH)
    checkouts = [Path(__file__).parents[1], *filter(None, [arguments.checkout])]
    report_paths = [SCRATCH / f"report-{index}.html" for index in range(len(checkouts))]
    for checkout, report_path in zip(checkouts, report_paths, strict=True):
        render_page(checkout.resolve(), table_paths, report_path)
    print_measurements(report_paths, arguments.repeat)


if __name__ == "__main__":
    main()
