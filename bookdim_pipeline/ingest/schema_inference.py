"""Inference that needs all rows of a plain table: headlines as titles, and reviewers as authors.

Files with the same columns form a schema group, which is evaluated as one table.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.progress import emit_warning
from bookdim_pipeline.ingest.column_scoring import format_column_option, normalize_name
from bookdim_pipeline.ingest.dump import (
    FROM_AUTHOR_COLUMN,
    FROM_FILE_NAME,
    Dump,
    DumpFile,
)
from bookdim_pipeline.ingest.files import get_title_from_file_name
from bookdim_pipeline.ingest.layouts import PLAIN_LAYOUT
from bookdim_pipeline.storage.duckdb_utils import fetch_records

HIGH_CARDINALITY_FRACTION = 0.7
MIN_INFERENCE_ROWS = 20  # Fewer rows can match any pattern by chance.


def group_by_schema(files: Iterable[DumpFile]) -> list[list[DumpFile]]:
    groups: dict[str, list[DumpFile]] = {}
    for file in files:
        groups.setdefault(file.columns, []).append(file)
    return list(groups.values())


def check_titles_and_authors(dump: Dump, explicit_columns: Mapping[str, str]) -> None:
    plain_files = [
        f for f in dump.list_files("opinions") if f.layout == PLAIN_LAYOUT and not f.one_reader
    ]
    for schema_group in group_by_schema(plain_files):
        first_file = schema_group[0]
        has_title_column = first_file.names.get("title") not in (None, FROM_FILE_NAME)
        if (
            has_title_column
            and first_file.has_field("review_text")
            and "title" not in explicit_columns
        ):
            _check_title(dump, schema_group)
        may_be_reviewer = first_file.has_field("review_text") or not first_file.has_field("user_id")
        if first_file.has_field("author") and may_be_reviewer and "author" not in explicit_columns:
            _check_author(dump, schema_group)


def _fetch_cardinality(dump: Dump, schema_group: list[DumpFile], view: str) -> dict[str, int]:
    dump.run_script(
        "column_cardinality", {"candidate_rows": f"FROM {dump.select_valid_rows(schema_group)}"}
    )
    return fetch_records(dump.connection, f"FROM {view}")[0]


def _check_title(dump: Dump, schema_group: list[DumpFile]) -> None:
    """Unmap a title that differs on nearly every review, because it is the review's headline."""
    if schema_group[0].has_field("book_id"):
        if _varies_within_books(dump, schema_group, "titles"):
            for file in schema_group:
                file.set_column("title", None)
    elif _has_headlines(dump, schema_group):
        emit_warning(
            f"{schema_group[0].file}: the column {schema_group[0].names['title']} holds review "
            "headlines, so each file's name is used as its title. If the column holds the books' "
            f"titles, add {format_column_option('title', schema_group[0].names['title'])}."
        )
        for file in schema_group:
            file.set_column("title", FROM_FILE_NAME)
            file.title = get_title_from_file_name(Path(file.file))


def _varies_within_books(dump: Dump, schema_group: list[DumpFile], view_prefix: str) -> bool:
    cardinalities = _fetch_cardinality(dump, schema_group, f"{view_prefix}_within_books")
    return (
        cardinalities["new_values"] >= 2
        and cardinalities["new_values"] > cardinalities["later_rows"] / 2
    )


def _has_headlines(dump: Dump, schema_group: list[DumpFile]) -> bool:
    """Return whether each file is one book's reviews. Raise BookdimError if that is undecidable."""
    first_file = schema_group[0]
    if normalize_name(first_file.names["title"]) not in ("title", "titre"):
        return False
    cardinalities = _fetch_cardinality(dump, schema_group, "titles_within_files")
    row_count = cardinalities["rows"]
    file_count = len(schema_group)
    has_default_headlines = cardinalities["default_headlines"] > 0.02 * row_count
    has_high_cardinality = cardinalities["titles"] >= max(
        HIGH_CARDINALITY_FRACTION * row_count, 3 * file_count
    )
    # A reader's library has varied titles too, but most lack a review, or its books, authors or
    # reader recur, or its rows have different ISBNs or genres.
    is_library = (
        cardinalities["reviews"] < row_count / 2
        or cardinalities["unique_titles"] < row_count / 2
        or file_count
        < cardinalities["authors"]
        < HIGH_CARDINALITY_FRACTION * cardinalities["authored_rows"]
        or cardinalities["readers"] == file_count
        or cardinalities["book_attributes"] > 2 * file_count
    )
    if not has_default_headlines and (is_library or not has_high_cardinality):
        return False
    if file_count > 1:
        return True
    if row_count < MIN_INFERENCE_ROWS and not has_default_headlines:
        return False
    # `--column title=` applies to every file, so it would discard the titles of the others.
    has_other_titles = sum(f.has_field("title") for f in dump.list_files("opinions")) > 1
    fix_instruction = (
        "rename that column and add a title column"
        if has_other_titles
        else "add --column title= to use the file name as the title"
    )
    raise BookdimError(
        f"{first_file.file}: its titles differ on nearly every review, as headlines do. If they are "
        f"books, add {format_column_option('title', first_file.names['title'])} to keep them. If every "
        f"row is about one book, {fix_instruction}."
    )


def _check_author(dump: Dump, schema_group: list[DumpFile]) -> None:
    """Remap an author column that varies within a book, because it names the reviewer."""
    if not _varies_within_books(dump, schema_group, "authors"):
        return
    for file in schema_group:
        file.set_column("author", None)
        if not file.has_field("user_id"):
            file.set_column("user_id", FROM_AUTHOR_COLUMN)
            file.display_names = not file.has_field("author_id")
