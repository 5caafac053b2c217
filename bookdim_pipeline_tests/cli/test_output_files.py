"""--output and the file formats of the list commands."""

import errno
import io
import json
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from bookdim_pipeline.cli import spreadsheets
from bookdim_pipeline.cli.destination import resolve_destination
from bookdim_pipeline.cli.spreadsheets import encode_csv, encode_xlsx
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline_tests.cli.runner import invoke_cli
from bookdim_pipeline_tests.helpers import read_frame, write_file

LIST_COMMANDS = [
    ["top", "gems"],
    ["book", "1001"],
    ["reviews", "1001"],
    ["contrast", "--by", "stars"],
    ["recommend", "--like", "1001"],
    ["compare", "."],
]


@pytest.fixture(autouse=True)
def user_cache(tmp_path_factory, monkeypatch):
    """Keep the records of exported files out of the real user cache."""
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr("bookdim_pipeline.cli.destination.get_cache_directory", lambda: directory)


def read_workbook(source):
    return pd.read_excel(source, engine="openpyxl")


def export_gems(data_directory, path, *options):
    return invoke_cli("top", "gems", "--out", data_directory.root, "--output", path, *options)


def assert_fails_with(process, message):
    assert process.returncode == 1 and not process.stdout and message in process.stderr


@pytest.mark.parametrize("command", LIST_COMMANDS, ids=lambda command: command[0])
def test_output_file_matches_stdout_in_the_format_of_its_suffix(
    completed_run, tmp_path, monkeypatch, command
):
    monkeypatch.chdir(completed_run.root)
    for suffix in ("csv", "json", "xlsx"):
        process = invoke_cli(*command, "--out", ".", "--output", tmp_path / f"list.{suffix}")
        assert process.returncode == 0 and not process.stdout, process.stderr
    for suffix in ("csv", "json"):
        expected = invoke_cli(*command, "--out", ".", "--format", suffix, text=False).stdout
        assert (tmp_path / f"list.{suffix}").read_bytes() == expected != b""
    workbook = read_workbook(tmp_path / "list.xlsx")
    table = pd.read_csv(tmp_path / "list.csv")
    assert len(workbook) == len(table) > 0
    if command[0] == "top":  # Its workbook has plain headers, and one more column of reasons.
        assert [*workbook["Title"]] == [*table["title"]] and len([*workbook]) == len([*table]) + 1
    elif command[0] == "recommend":  # Its workbook also has plain headers.
        assert [*workbook["Title"]] == [*table["title"]]
        assert [*workbook["Rank"]] == [*range(1, len(table) + 1)]
    else:
        assert [*workbook] == [*table]
    assert len([*tmp_path.iterdir()]) == 3


@pytest.mark.parametrize("command", LIST_COMMANDS, ids=lambda command: command[0])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--output", "list.xls"], "must end in one of .csv, .json, .xlsx"),
        (["--output", "list"], "must end in one of .csv, .json, .xlsx"),
        (["--output", "list.csv", "--format", "json"], "--format json conflicts"),
        (["--output", "list.csv", "--format", "table"], "--format table conflicts"),
        (["--output", "missing/list.csv"], "missing is not a writable directory"),
    ],
)
def test_invalid_output_is_rejected_before_any_table_is_read(
    tmp_path, monkeypatch, command, options, message
):
    monkeypatch.chdir(tmp_path)  # It has no tables, so a query would fail with another message.
    assert_fails_with(invoke_cli(*command, *options), message)
    assert not [*tmp_path.iterdir()]


def test_repeated_export_replaces_the_previous_export(completed_run, tmp_path):
    path = tmp_path / "Gems.JSON"
    for row_count in (1, 2, 1):
        assert export_gems(completed_run, path, "-n", row_count, "--format", "json").returncode == 0
        assert len(json.loads(path.read_bytes())) == row_count


def test_users_file_is_not_replaced(completed_run, tmp_path):
    path = write_file(tmp_path / "budget.xlsx", "the user's workbook")
    assert_fails_with(export_gems(completed_run, path), "already exists")
    assert path.read_text() == "the user's workbook"


def test_edited_export_is_not_replaced(completed_run, tmp_path):
    path = tmp_path / "gems.csv"
    export_gems(completed_run, path)
    edited_content = path.read_bytes() + b"the user's note\n"
    path.write_bytes(edited_content)
    assert_fails_with(export_gems(completed_run, path), "has changed since bookdim wrote it")
    assert path.read_bytes() == edited_content


def test_file_created_during_the_query_is_not_replaced(tmp_path):
    destination = resolve_destination(None, tmp_path / "list.csv", [])
    path = write_file(tmp_path / "list.csv", "the user's table")
    with pytest.raises(BookdimError, match="already exists"):
        destination.write(b"an export")
    assert path.read_text() == "the user's table"


@pytest.mark.parametrize("command", [["top", "gems", "--books"], ["recommend"]])
def test_input_is_not_replaced_even_if_bookdim_exported_it(
    completed_run, tmp_path, monkeypatch, command
):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "gems.csv"
    export_gems(completed_run, path)
    content = path.read_bytes()
    process = invoke_cli(*command, "gems.csv", "--out", completed_run.root, "--output", path)
    assert_fails_with(process, "is an input of this command")
    assert path.read_bytes() == content


@pytest.mark.parametrize("name", ["tables", "figures", "inbox", ".bookdim/notes"])
def test_output_in_a_managed_directory_is_rejected(data_directory, completed_run, name):
    path = data_directory.root / name / "list.json"
    assert_fails_with(export_gems(data_directory, path), "which `bookdim run` manages")
    process = invoke_cli(
        "compare", data_directory.root, "--out", completed_run.root, "--output", path
    )
    assert_fails_with(process, "which `bookdim run` manages")
    assert not path.exists()


def test_output_follows_symlinks_but_not_to_a_data_directory_file(data_directory, tmp_path):
    (tmp_path / "latest.csv").symlink_to(data_directory.root / "gems.csv")
    assert export_gems(data_directory, tmp_path / "latest.csv").returncode == 0
    assert (tmp_path / "latest.csv").is_symlink() and (data_directory.root / "gems.csv").is_file()
    (tmp_path / "settings.csv").symlink_to(data_directory.settings_file)
    assert_fails_with(export_gems(data_directory, tmp_path / "settings.csv"), "already exists")


def test_failed_write_preserves_the_previous_export(completed_run, tmp_path, monkeypatch):
    def write_partially(path, content):
        path.write_text("partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "gems.csv"
    export_gems(completed_run, path, "-n", 1)
    content = path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_partially)
        assert_fails_with(export_gems(completed_run, path), f"{path}: No space left on device")
    assert [*tmp_path.iterdir()] == [path] and path.read_bytes() == content
    assert export_gems(completed_run, path).returncode == 0


def test_xlsx_is_not_written_to_a_terminal(monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    with pytest.raises(BookdimError, match="Add --output FILE.xlsx"):
        resolve_destination("xlsx", None, [])


def test_spreadsheet_formats_store_formulas_as_text():
    rows = [{"title": "=1+1", "author": "Brontë", "appeal": 0.5, "loves": ["a", "b"]}]
    content = encode_csv(rows)
    assert content.startswith(b"\xef\xbb\xbf")
    assert [*pd.read_csv(io.BytesIO(content)).iloc[0]] == ["'=1+1", "Brontë", 0.5, "a; b"]
    workbook = zipfile.ZipFile(io.BytesIO(encode_xlsx(rows)))
    assert b"<f>" not in workbook.read("xl/worksheets/sheet1.xml")
    assert "<t>=1+1</t>" in workbook.read("xl/sharedStrings.xml").decode()


@pytest.mark.parametrize("text", ["a" * 32_767, "📚" * 16_383 + "a"], ids=["ascii", "emoji"])
def test_xlsx_keeps_the_longest_valid_cell_and_rejects_a_longer_one(text):
    assert read_workbook(io.BytesIO(encode_xlsx([{"review_text": text}])))["review_text"][0] == text
    with pytest.raises(BookdimError, match="review_text in row 2 has 32,768 characters.*csv"):
        encode_xlsx([{"review_text": ""}, {"review_text": text + "a"}])


def test_xlsx_rejects_rows_that_do_not_fit_below_the_header():
    with pytest.raises(BookdimError, match="1,048,576 rows.*Lower -n"):
        encode_xlsx([{"rank": 1}] * 2**20)


def test_list_over_the_row_limit_writes_no_workbook(completed_run, tmp_path, monkeypatch):
    gem_count = len(read_frame(completed_run, "hidden_gems"))
    monkeypatch.setattr(spreadsheets, "MAX_SHEET_ROWS", gem_count - 1)
    path = tmp_path / "gems.xlsx"
    assert_fails_with(export_gems(completed_run, path, "-n", gem_count), "Lower -n")
    assert not path.exists()
    assert export_gems(completed_run, path, "-n", gem_count - 1).returncode == 0
    assert len(read_workbook(path)) == gem_count - 1
