"""Helpers that stage an input without running the pipeline, and that parse suggested options."""

import re
import shlex
import tempfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ingest.config import ReadingConfig
from bookdim_pipeline.ingest.discovery import discover_inputs
from bookdim_pipeline.ingest.dump import Dump
from bookdim_pipeline.ingest.file_versions import FileTimestamps
from bookdim_pipeline.ingest.format_detection import detect_format
from bookdim_pipeline.ingest.loader import read_files
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb

CASES_DIRECTORY = Path(__file__).with_name("cases")
_OPTION = re.compile(r"--(column|rating-scale|wide) ((?:'[^']*'|[^\s',;])+?)(?=[\s,;]|\.?$|\. )")


class InputCounts(NamedTuple):
    books: int
    readers: int
    ratings: int
    reviews: int


class StagedInput(NamedTuple):
    rows: pd.DataFrame  # Every row, with its `problem` if it is invalid.
    files: list
    warnings: list[str]

    @property
    def counts(self):
        rows = self.rows[self.rows["problem"].isna()]
        books = rows["book_id"].astype(object).combine_first(rows["title"].astype(object))
        return InputCounts(
            books.nunique(),
            rows["user_id"].nunique(),
            rows["stars"].count(),
            rows["review_text"].count(),
        )


class WarningRecorder:
    def __init__(self):
        self.messages = []

    def advance(self, *progress):
        pass

    def warn(self, message):
        self.messages.append(message)


def stage_input(path, one_reader=False, **options):
    """Stage and validate the file or directory `path` with `ReadingConfig(**options)`."""
    config = ReadingConfig(**options)
    recorder = WarningRecorder()
    with (
        tempfile.TemporaryDirectory() as directory,
        connect_duckdb() as connection,
        progress.add_listener(recorder),
    ):
        if one_reader:
            files = [detect_format(path, config, one_reader=True)]
        else:
            inbox = Path(directory) / "inbox"
            files = discover_inputs(
                [str(path)], inbox, config, lambda _: FileTimestamps(0, 0)
            ).files
        dump = Dump(connection, Path(directory), [])
        read_files(dump, files, str, config)
        rows = connection.sql(f"FROM {dump.select_all_rows(dump.files)} ORDER BY rank, line").df()
    return StagedInput(rows, dump.files, recorder.messages)


def get_error_message(path, **options):
    with pytest.raises(BookdimError) as error:
        stage_input(path, **options)
    return str(error.value)


def parse_suggested_options(message, alternative=0):
    """Return the settings for the options in `message`, as a shell would pass them.

    If `message` has several values for a setting, `alternative` is the index of the one to use.
    """
    values_by_setting = {}
    for option, argument in _OPTION.findall(message):
        (value,) = shlex.split(argument)
        field_name, _, value = value.partition("=") if option == "column" else ("", "", value)
        values_by_setting.setdefault((option.replace("-", "_"), field_name), []).append(value)
    assert values_by_setting, f"There is no option in: {message}"
    settings = {}
    for (name, field_name), choices in values_by_setting.items():
        value = choices[min(alternative, len(choices) - 1)]
        if name == "column":
            settings.setdefault("columns", {})[field_name] = value
        else:
            settings[name] = value
    return settings
