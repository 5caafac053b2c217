"""Errors and warnings about the columns of a set of input files."""

from collections.abc import Sequence

from bookdim_pipeline.core.progress import emit_warning
from bookdim_pipeline.ingest.column_mapping import REQUIRED_COLUMNS_HINT
from bookdim_pipeline.ingest.format_detection import InputFile, format_header

MAX_WARNINGS = 20


def explain_missing_book(file: InputFile, files: Sequence[InputFile]) -> str:
    """Return the error for `file`, the only one of `files` without a book identifier column."""
    # The option applies to every file, so it would discard the titles of the others.
    has_other_titles = any(f.layout.role == "opinions" and f.has_field("title") for f in files)
    fix_instruction = (
        "add a title column to it"
        if has_other_titles
        else "add --column title= to use the file name as the title"
    )
    hint = (
        file.advice or f"If every row is about one book, {fix_instruction}. {REQUIRED_COLUMNS_HINT}"
    )
    if file.advice:
        hint += " If instead every row is about one book, add a title column to the file."
    return f"{file.path}: no column names the book. Found: {format_header(file.header)}.\n{hint}"


def explain_missing_interactions(files: Sequence[InputFile]) -> str:
    """Return the error for inputs of which none has reviews or ratings."""
    file = next((file for file in files if file.advice), files[0])
    return (
        f"{file.path} lists books, but no input has reviews or ratings. "
        f"Found: {format_header(file.header)}.\n{file.advice or REQUIRED_COLUMNS_HINT}"
    )


def emit_file_warnings(files: Sequence[InputFile]) -> None:
    """Emit the warnings of the first file with each header."""
    first_files = {file.header: file for file in reversed(files)}
    messages = [f"{f.path}: {text}" for f in reversed(first_files.values()) for text in f.warnings]
    for message in messages[:MAX_WARNINGS]:
        emit_warning(message)
