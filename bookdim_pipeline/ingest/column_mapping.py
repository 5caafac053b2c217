"""Matching of a file's columns to the named layouts and to the `--column` options."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ingest.column_scoring import (
    normalize_name,
)
from bookdim_pipeline.ingest.fields import (
    FIELDS,
    INTERACTION_FIELDS,
)
from bookdim_pipeline.ingest.layouts import LAYOUTS, Layout
from bookdim_pipeline.ingest.table_structure import TableStructure

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
REQUIRED_COLUMNS_HINT = (
    "A table needs title or book_id, with review_text, or with user_id and rating. "
    "Name other columns with --column, such as --column review_text=NAME, or by position: user_id=1."
)


class UnrecognizedTableError(BookdimError):
    """The file is a table, but its columns match no layout."""


class LayoutMatch(NamedTuple):
    """A layout whose fields are SQL over {column} placeholders, and messages about the match."""

    layout: Layout
    warnings: tuple[str, ...] = ()
    advice: str = ""  # The options to suggest if the file lacks a required field.


def resolve_explicit_columns(
    structure: TableStructure, explicit: Mapping[str, str], by_position: bool
) -> dict[str, str]:
    """Return the `--column` options that apply to this file, as field -> column ("" for none)."""
    if unknown_fields := set(explicit) - set(FIELDS):
        raise BookdimError(
            f"--column: {min(unknown_fields)} is not a field. The fields are {', '.join(FIELDS)}."
        )
    columns = {str(n): column for n, column in enumerate(structure.columns, 1) if by_position}
    columns |= {normalize_name(column): column for column in structure.columns} | {"": ""}
    return {
        field: columns[normalize_name(choice)]
        for field, choices in explicit.items()
        for choice in choices.split("|")
        if normalize_name(choice) in columns
    }


def match_named_layout(structure: TableStructure, explicit: Mapping[str, str]) -> Layout | None:
    """Return the entry of LAYOUTS that matches `structure`, with `explicit` applied to it."""
    layout = _find_named_layout(structure.columns)
    is_interaction_table = any(explicit.get(field) for field in INTERACTION_FIELDS)
    if not layout or is_interaction_table and layout.role != "opinions":
        return None
    names = set(map(normalize_name, structure.columns))
    if layout.role == "books" and names & {"reviewid", "reviewername", "reviewerid", "reviewer"}:
        return None
    fields = {f: sql if "{" in sql else f"{{{sql}}}" for f, sql in layout.fields.items()}
    if layout.role in ("opinions", "books"):
        fields |= {f: format_placeholder(column) for f, column in explicit.items() if column}
    if layout.role == "opinions":
        fields = {field: sql for field, sql in fields.items() if explicit.get(field) != ""}
    return replace(layout, fields=fields)


@cache
def _find_named_layout(columns: tuple[str, ...]) -> Layout | None:
    present_columns = {normalize_name(column) for column in columns if column}
    has_interactions = bool(
        present_columns & {"userid", "reviewtext", "review", "text", "bookrating"}
    )
    for layout in LAYOUTS:
        required_columns = set(map(normalize_name, layout.required_columns.split(",")))
        is_match = (
            required_columns == present_columns
            if layout.only_these_columns
            else required_columns <= present_columns
        )
        # Book-Crossing is keyed by ISBN, but a copy with a book_id column is keyed by that.
        is_match &= not (layout.site == "bookcrossing" and "bookid" in present_columns)
        if is_match and not (has_interactions and layout.role in ("books", "works", "authors")):
            return layout
    return None


def format_placeholder(column: str) -> str:
    return f"{{{normalize_name(column)}}}"
