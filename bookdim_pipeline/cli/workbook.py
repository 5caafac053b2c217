"""The sheets that every workbook of books has: the list, a sheet for each genre, and notes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from bookdim_pipeline.cli.spreadsheets import Sheet, check_row_count, encode_workbook
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.queries.filters import Filters

MAX_GENRE_SHEETS = 50
# Each column's header, and its note if it needs one.
BOOK_COLUMNS = {
    "book_id": ("Book id", ""),
    "title": ("Title", ""),
    "author": ("Author", ""),
    "year": ("Year", ""),
    "genre": ("Genre", "Its top genre. A genre filter also matches its other genres and tags."),
    "times_rated": ("Times rated", "Its ratings on the source site if known, else in this data."),
    "explanation": ("Reasons", ""),
}


def describe_filters(filters: Filters) -> str:
    values = asdict(filters).items()
    labels = (f"{name.replace('_', ' ')}: {value}" for name, value in values if value is not None)
    return "; ".join(labels) or "None"


def encode_list_workbook(
    rows: Sequence[Row],
    columns: Mapping[str, tuple[str, str]],
    extra_sheets: Sequence[Sheet],
    notes: Mapping[str, str],
) -> bytes:
    """Encode a list of books as an XLSX file. Empty sheets and notes are omitted.

    Args:
        rows: The books. Those with a `genre` are repeated on that genre's sheet.
        columns: The header and the note of each key of `rows`.
        extra_sheets: The sheets between the genres and the notes.
        notes: The meaning of each term that is not a column.
    """
    for sheet_rows in (rows, *(sheet.rows for sheet in extra_sheets)):
        check_row_count(sheet_rows)
    headers = {name: header for name, (header, _) in columns.items()}
    genre_counts = Counter(row["genre"] for row in rows if row.get("genre"))
    genres = sorted(genre for genre, _ in genre_counts.most_common(MAX_GENRE_SHEETS))
    terms = [
        *notes.items(),
        *(columns[name] for row in rows[:1] for name in row if name in columns),
    ]
    if len(genre_counts) > len(genres):
        terms.append(("Sheets", f"Only the {MAX_GENRE_SHEETS} most frequent genres have a sheet."))
    sheets = [
        Sheet("All books", rows, headers),
        *(
            Sheet(genre.capitalize(), [row for row in rows if row["genre"] == genre], headers)
            for genre in genres
        ),
        *extra_sheets,
        Sheet(
            "Notes",
            [{"term": term, "meaning": meaning} for term, meaning in terms if meaning],
            {"term": "Term", "meaning": "Meaning"},
        ),
    ]
    return encode_workbook([sheet for sheet in sheets if sheet.rows])
