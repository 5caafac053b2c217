"""Titles and readers that follow from file names, and validation of the inputs as a set."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ingest import advice
from bookdim_pipeline.ingest.column_scoring import normalize_name
from bookdim_pipeline.ingest.config import ReadingConfig
from bookdim_pipeline.ingest.files import (
    get_title_from_file_name,
    normalize_file_name,
)
from bookdim_pipeline.ingest.format_detection import (
    InputFile,
)

GENERIC_FILE_NAME = re.compile(
    r"(?i)((all|book|user|goodreads|amazon|reviews?|ratings?|comments|data|export|output|results|page|part)[\W\d]*)+"
)


def _lacks_book(file: InputFile) -> bool:
    return file.layout.role == "opinions" and not file.layout.fields.keys() & {"book_id", "title"}


def derive_titles(files: Sequence[InputFile], is_title_disabled: bool) -> list[InputFile]:
    """Derive `title` from the file name, for each of `files` that has no book column.

    The directory's name is used where files share a name that cannot be a title, as in
    dune/reviews.csv and emma/reviews.csv.
    """
    name_counts = Counter(normalize_file_name(file.path) for file in files if _lacks_book(file))
    is_one_name = len(name_counts) == 1 and not is_title_disabled

    def get_title(path: Path) -> str:
        title = get_title_from_file_name(path)
        is_generic = is_one_name or GENERIC_FILE_NAME.fullmatch(title)
        if is_generic and name_counts[normalize_file_name(path)] > 1:
            return path.parent.name.replace("_", " ")
        return title

    return [replace(f, title=get_title(f.path)) if _lacks_book(f) else f for f in files]


def derive_readers(files: Sequence[InputFile]) -> list[InputFile]:
    """Identify the reader of each export by its file name, or by its path if that is not unique."""
    name_counts = Counter(file.path.name for file in files)
    return [
        replace(
            file,
            reader=f"export:{file.path.name if name_counts[file.path.name] == 1 else file.path}",
        )
        if file.layout.one_reader
        else file
        for file in files
    ]


def validate_input_set(files: list[InputFile], config: ReadingConfig) -> None:
    """Raise BookdimError if a configured column or a required companion file is missing."""
    roles = {file.layout.role for file in files}
    if not files:
        raise BookdimError("There is no input. Run `bookdim run INPUT`, or put a dump in inbox/.")
    files_without_book = list(filter(_lacks_book, files))
    if len(files_without_book) == 1 and config.columns.get("title") != "":
        raise BookdimError(advice.explain_missing_book(files_without_book[0], files))
    available_columns = {normalize_name(name) for file in files for name in file.header}
    available_columns |= {
        str(index + 1) for index in range(max(len(file.header) for file in files))
    }
    for field, names in config.columns.items():
        for name in filter(None, names.split("|")):
            if normalize_name(name) not in available_columns:
                raise BookdimError(f"--column {field}={name}: no input has a column {name}.")
    for index, name in enumerate(config.keep_columns):
        if not any(file.has_field(f"kept_{index}") for file in files):
            raise BookdimError(f"--keep {name}: no file of reviews has a column {name}.")
    if "opinions" not in roles:
        raise BookdimError(advice.explain_missing_interactions(files))
    for file in files:
        for role, name in (("book_map", "book_id_map.csv"), ("user_map", "user_id_map.csv")):
            if file.layout.mapped_ids and role not in roles:
                raise BookdimError(
                    f"{file.path}: its ids are row numbers of {name}. Add that file."
                )
