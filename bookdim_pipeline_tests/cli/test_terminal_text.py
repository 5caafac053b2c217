"""The text that commands print for a person to read."""

import json
import re

import pytest
from rich.cells import cell_len

from bookdim_pipeline.cli import layout
from bookdim_pipeline.cli.layout import Entry, print_entries, wrap_line
from bookdim_pipeline.quality_checks import OUTCOME_LABELS
from bookdim_pipeline.queries.checks import RANKING_NAMES, list_checks
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.storage.table_writer import write_table
from bookdim_pipeline_tests.cli.runner import invoke_cli
from bookdim_pipeline_tests.helpers import extract_fixture, read_frame

COLUMN_NAME = re.compile(
    "|".join(
        rf"\b{name}\b"
        for table, schema in SCHEMAS.items()
        for name in (table, *schema.column_names)
        if "_" in name
    )
)
COMMANDS = [
    "top gems",
    "top gems --per-genre 2 --by audience_appeal",
    "top entropy",
    "top entropy --by order2_dimensions",
    "book 1001",
    "reviews 1001",
    "recommend --like 1001",
    "search crime",
    "compare .",
    "contrast --by stars",
    "checks",
]


@pytest.fixture
def run_at_80_columns(completed_run, monkeypatch):
    monkeypatch.setattr(layout, "get_line_width", lambda stream: 80)
    monkeypatch.chdir(completed_run.root)
    return lambda command: invoke_cli(*command.split(), "--out", ".")


@pytest.mark.parametrize("command", COMMANDS)
def test_output_fits_the_terminal_and_names_no_column(run_at_80_columns, command):
    process = run_at_80_columns(command)
    assert process.returncode == 0 and process.stdout, process.stderr
    text = process.stdout + process.stderr
    assert max(map(cell_len, text.splitlines())) <= 80
    assert not COLUMN_NAME.findall(text)


def test_gem_takes_at_most_three_lines_and_terms_are_defined(run_at_80_columns, completed_run):
    entries_text, definitions = run_at_80_columns("top gems -n 5").stdout.split("\n\n")
    entries = re.split(r"(?m)^(?=\d\. )", entries_text)[1:]
    gems = read_frame(completed_run, "hidden_gems")[:5].to_dict("records")
    for entry, gem in zip(entries, gems, strict=True):
        assert len(entry.splitlines()) <= 3 and entry.startswith(f"{gem['rank']}. {gem['title']}")
        assert f"Appeal {gem['appeal']:.0%} ({gem['appeal_low']:.0%} to " in entry
        assert f"{gem['like_count']} of {gem['n_ratings']} liked it" in entry
    assert "would give it 4 stars or more" in " ".join(definitions.split())


def test_filtered_entropy_list_shows_the_rank_of_the_book_command(completed_run):
    book = read_frame(completed_run, "book_entropy").dropna(subset="entropy").iloc[-1]
    options = ("--out", completed_run.root)
    details = json.loads(invoke_cli("book", book["book_id"], "--format", "json", *options).stdout)
    output = invoke_cli("top", "entropy", "--author", book["author"], *options).stdout
    assert details["entropy_rank"] > 1
    assert f"{details['entropy_rank']}. {book['title']}," in output


def test_book_page_shows_the_description_and_only_subject_tags(data_directory):
    content = {"description": "A slow saga.\n\nIt is sad.", "genres": ["fiction"]}
    content |= {"tags": ["to-read", "farming", "favorites", "grief"], "tag_counts": [90, 9, 8, 1]}
    table = data_directory.get_table("books")
    rows = [row | content for row in table.read().to_pylist()]
    write_table(table.path, SCHEMAS["books"], rows, table.metadata)
    output = invoke_cli("book", 1001, "--out", data_directory.root).stdout
    assert "\nTags: farming; fiction; grief\n\nA slow saga. It is sad.\n" in output


def test_checks_command_gives_each_check_one_outcome(completed_run):
    output = invoke_cli("checks", "--out", completed_run.root).stdout
    checks = [check for name in RANKING_NAMES for check in list_checks(completed_run, name)]
    for check in checks:
        assert f"{check.question}\n    {OUTCOME_LABELS[check.passed]}. {check.answer}\n" in output
    assert len(checks) > 5 and "Spearman" not in output
    assert "Spearman" in invoke_cli("checks", "--statistics", "--out", completed_run.root).stdout


def test_run_ends_with_the_top_books_and_the_checks(completed_run):
    findings = invoke_cli("run", "--out", completed_run.root).stderr
    for table in ("book_entropy", "hidden_gems"):
        assert f"  1. {read_frame(completed_run, table)['title'][0]}, by" in findings
    assert "Checks of the entropy ranking: " in findings and not COLUMN_NAME.findall(findings)


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_lists_of_an_earlier_format_are_printed(tmp_path, version):
    data_directory = extract_fixture(tmp_path, version)
    title = read_frame(data_directory, "book_entropy")["title"][0]
    assert f"1. {title}" in invoke_cli("top", "entropy", "--out", data_directory.root).stdout
    books = read_frame(data_directory, "books")
    book_id = min({*books["book_id"]} - {*read_frame(data_directory, "book_entropy")["book_id"]})
    page = invoke_cli("book", book_id, "--out", data_directory.root).stdout
    assert "Entropy is not measured. The input has " in page


def test_wrapping_counts_wide_characters_and_keeps_the_indent():
    lines = wrap_line("  " + "本" * 30 + " and\x1b more words", 40)
    assert lines == ["  " + "本" * 19, "  " + "本" * 11 + " and more words"]


def test_wrapped_list_item_aligns_after_its_number():
    assert wrap_line("  10. one two three", 14) == ["  10. one two", "      three"]


def test_long_title_is_truncated_only_on_a_terminal(monkeypatch, capsys):
    entry = Entry("Long " * 30, ", by Ann Lee", [], 7)
    print_entries([entry])
    assert capsys.readouterr().out == f"7. {entry.title}, by Ann Lee\n"
    monkeypatch.setattr(layout, "get_line_width", lambda stream: 40)
    print_entries([entry])
    assert capsys.readouterr().out == "7. Long Long Long Long Long…, by Ann Lee\n"
