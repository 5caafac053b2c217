"""Statistics of a column's sample values, as evidence for the field that the column holds.

A `measure_*` function takes the non-empty cells of a column and returns a value from 0 to 1.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from bookdim_pipeline.ingest.table_structure import TableStructure

# The most frequent of the values that `is_placeholder` and `parse_rating` treat as empty in cells.sql.
_PLACEHOLDER = re.compile(
    r"(?i)[-–—?x]*|nan?|null|none|#?n/a|<na>|unknown|#\S+[!?]|\[\]|dnf|absent|unrated|not rated"
    r"|invalid rating"
)
_NUMBER = re.compile(r"[-+]?\d[\d,. ]*[kKmM]?")
_COUNT = re.compile(rf"{_NUMBER.pattern}( \w+)?")  # Matches "1,204 reviews".
_NUMERIC_RATING = re.compile(
    r"(?i)(?:rat\w+:? )?(-?\d+(?:[.,．]\d+)?(?:e[-+]?\d\d?)?)½? ?((?:/|out of|of) ?[\d.]+)? ?(?:stars?|[★⭐]\ufe0f?)?"
)
_STAR_SYMBOLS = re.compile("(?:[★⭐🌟*]\ufe0f? ?)+½?☆*")
_NOT_TEXT = re.compile(
    rf"(?is){_NUMBER.pattern}|(https?://|/)\S+|\d+[-/.]\d+[-/.]\d+.*|\w+ \d\d?, \d{{4}}.*"
    r"|true|false|yes|no|\{.*\}"
)
_IDENTIFIER = re.compile(r"(?!\d+[-/.]\d+[-/.]\d+|\d+[.,]\d*[1-9]$)(?=.*[\d@])\S+")
_TITLE_WORD = re.compile(r"(?i)(\b|_)(the|an?|of|and|in|at|to|on|for|with|by)[\s_]|: ")
_ASIN = re.compile(r"\d{9}[\dX]|B[\dA-Z]{9}")
# A sentence end followed by a list separator, as when reviews are joined into one cell.
_REVIEW_BOUNDARY = re.compile(r"""[.!?](,\S| ?\|| ?;|['"], ?['"])""")
_MIN_PROSE_BYTES = 50


def drop_placeholders(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if not _PLACEHOLDER.fullmatch(cell)]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def compute_fraction(predicate: Callable[[str], object], cells: Sequence[str]) -> float:
    return sum(bool(predicate(cell)) for cell in cells) / max(len(cells), 1)


def parse_rating(cell: str) -> float | None:
    """Return the value of a number or a row of stars. "8/10" is converted to a scale of 5."""
    if match := _NUMERIC_RATING.fullmatch(cell):
        value = float(re.sub("[,．]", ".", match[1]))
        maximum = re.search(r"[1-9]\d*", match[2] or "")
        return value * 5 / int(maximum[0]) if maximum else value
    return len(re.findall("[★⭐🌟*]", cell)) if _STAR_SYMBOLS.fullmatch(cell) else None


def measure_counts(cells: Sequence[str]) -> float:
    return compute_fraction(_COUNT.fullmatch, cells)


def measure_objects(cells: Sequence[str]) -> float:
    return compute_fraction(lambda cell: cell.startswith('{"'), cells)


def measure_text(cells: Sequence[str]) -> float:
    """Return the fraction of cells that are not numbers, dates, URLs, booleans or objects."""
    return compute_fraction(lambda cell: not _NOT_TEXT.fullmatch(cell), cells)


def measure_prose(cells: Sequence[str]) -> float:
    def is_prose(cell: str) -> bool:
        has_words = cell.count(" ") >= 6 or not cell[:1].isascii()
        return has_words and len(cell.encode()) >= _MIN_PROSE_BYTES and cell[0] != "{"

    return compute_fraction(is_prose, cells)


def measure_names(cells: Sequence[str]) -> float:
    """Return the fraction of cells that are text short enough for a title or a person's name."""
    return compute_fraction(lambda cell: len(cell) <= 120 and not _NOT_TEXT.fullmatch(cell), cells)


def measure_title_words(cells: Sequence[str]) -> float:
    """Return the fraction of cells with an article or preposition, which a person's name lacks."""
    return compute_fraction(_TITLE_WORD.search, cells)


def measure_titles(cells: Sequence[str]) -> float:
    return measure_names(cells) * (0.6 + 0.4 * measure_title_words(cells))


def measure_ids(cells: Sequence[str]) -> float:
    return compute_fraction(_IDENTIFIER.fullmatch, cells)


def measure_keys(cells: Sequence[str]) -> float:
    """Return the fraction of cells that could identify a reader or a book: ids, URLs or names."""
    return compute_fraction(
        lambda cell: _IDENTIFIER.fullmatch(cell) or "://" in cell or measure_names([cell]), cells
    )


def measure_readers(cells: Sequence[str]) -> float:
    return measure_keys(cells) * (1 - measure_title_words(cells))


def measure_ratings(cells: Sequence[str], maximum: float = 10) -> float:
    values = map(parse_rating, cells)
    return sum(v is not None and -1 <= v <= maximum for v in values) / max(len(cells), 1)


def is_row_number(cells: Sequence[str]) -> bool:
    """Return whether `cells` are three or more consecutive integers."""
    if len(cells) < 3 or not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return False
    return all(
        next_value == previous_value + 1 for previous_value, next_value in pairwise(map(int, cells))
    )


def are_averages(cells: Sequence[str], min_decimals: int = 1) -> bool:
    """Return whether many values have `min_decimals` digits and are not quarter stars."""
    numbers = [re.fullmatch(r"\d(?:[.,](\d*?)0*)?", cell) for cell in cells if cell]
    decimals = [match[1] or "" for match in numbers if match]
    high_precision_count = sum(
        len(d) >= min_decimals and d not in ("25", "5", "75") for d in decimals
    )
    return high_precision_count > 0.3 * len(numbers)


def are_joined_reviews(cells: Sequence[str]) -> bool:
    return compute_fraction(_REVIEW_BOUNDARY.search, drop_placeholders(cells)) > 0.5


def is_constant_per_key(cells: Sequence[str], keys: Sequence[str]) -> bool:
    return len(set(zip(keys, cells, strict=True))) == len(set(keys))


def infer_headerless_columns(structure: TableStructure) -> dict[str, str] | None:
    """Map columns in the Surprise and MovieLens order: reader, book, rating, optional time."""
    column_count = len(structure.columns)
    if column_count not in (3, 4) or any(len(row) != column_count for row in structure.sample):
        return None
    first_column, second_column, stars, *timestamp_columns = map(
        structure.get_values, structure.columns
    )
    are_stars = all(re.fullmatch(r"(-?\d|10)(\.\d+)?", cell) for cell in stars)
    are_timestamps = all(
        re.fullmatch(r"\d{9,13}", cell) for column in timestamp_columns for cell in column
    )
    if not (are_stars and are_timestamps):
        return None
    # Amazon's 2018 files put the book first.
    is_book_first = (
        compute_fraction(_ASIN.fullmatch, first_column)
        > 0.9
        > compute_fraction(_ASIN.fullmatch, second_column)
    )
    fields = ["book_id", "user_id"] if is_book_first else ["user_id", "book_id"]
    return dict(zip([*fields, "rating", "date"], structure.columns, strict=False))
