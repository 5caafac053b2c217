"""CSV and XLSX encoders that never let a spreadsheet evaluate text as a formula."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import count
from typing import Any, NamedTuple

from bookdim_pipeline.core.errors import BookdimError

type Rows = Sequence[Mapping[Any, Any]]
MAX_COLUMN_PIXELS = 420
# Excel's limits. One of its 2**20 rows holds the header, and cells count UTF-16 code units.
MAX_SHEET_ROWS = 2**20 - 1
MAX_CELL_LENGTH = 32_767
MAX_SHEET_NAME_LENGTH = 31
PROSE_COLUMN_PIXELS = 700
_PROSE_COLUMNS = {"explanation", "meaning", "reason"}
_NUMBER_FORMAT_BY_PATTERN = {
    "appeal(_low|_high)?$": "0%",
    "^(mean_stars|predicted_rating)$": "0.0",
    "^entropy(_adjusted)?(_low|_high)?$": "0.000",
    "^(polarisation|vendi|order2_dimensions)$": "0.00",
}


class Sheet(NamedTuple):
    name: str
    rows: Rows
    headers: Mapping[str, str] = {}  # The header of each column that is not headed by its name.


def remove_control_characters(text: str) -> str:
    """Replace each C0 and C1 control character, line breaks included, with a space."""
    return "".join(" " if ord(c) < 32 or 127 <= ord(c) < 160 else c for c in text)


def _convert_to_cell_value(value: Any) -> Any:
    if isinstance(value, list):
        value = "; ".join(value)
    return remove_control_characters(str(value)) if isinstance(value, str | datetime) else value


def _escape_formula(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def encode_csv(rows: Rows) -> bytes:
    """Encode `rows` as UTF-8, with the byte-order mark that Excel needs for non-ASCII text."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows(
        map(_escape_formula, map(_convert_to_cell_value, row.values())) for row in rows
    )
    text = stream.getvalue()
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def check_row_count(rows: Rows) -> None:
    """Raise BookdimError if `rows` do not fit in a sheet."""
    if len(rows) > MAX_SHEET_ROWS:
        raise BookdimError(
            f"The list has {len(rows):,} rows, and an Excel sheet holds {MAX_SHEET_ROWS:,}. "
            "Lower -n, or write a .csv or .json file."
        )


def encode_xlsx(rows: Rows) -> bytes:
    check_row_count(rows)
    return encode_workbook([Sheet("Sheet1", rows)])


def encode_workbook(sheets: Sequence[Sheet]) -> bytes:
    """Encode non-empty `sheets`. Raise BookdimError if Excel would truncate a cell."""
    from xlsxwriter import Workbook

    stream = io.BytesIO()
    options = {"in_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    with Workbook(stream, options) as workbook:
        used_names = {"history"}  # Excel reserves this name.
        for sheet in sheets:
            name = _make_sheet_name(sheet.name, used_names)
            used_names.add(name.lower())
            _write_sheet(workbook, name, sheet)
    return stream.getvalue()


def _make_sheet_name(name: str, used_names: set[str]) -> str:
    """Return `name` as Excel accepts it, with a number if it is in the lower-case `used_names`."""
    stem = re.sub(r"[\[\]:*?/\\']", " ", remove_control_characters(name)).strip() or "Sheet"
    suffixes = (f" ({number})" if number > 1 else "" for number in count(1))
    names = (
        stem[: MAX_SHEET_NAME_LENGTH - len(suffix)].rstrip(", ") + suffix for suffix in suffixes
    )
    return next(candidate for candidate in names if candidate.lower() not in used_names)


def _write_sheet(workbook: Any, name: str, sheet: Sheet) -> None:
    worksheet = workbook.add_worksheet(name)
    columns = list(sheet.rows[0])
    headers = [sheet.headers.get(column, column) for column in columns]
    worksheet.write_row(0, 0, headers, workbook.add_format({"bold": True}))
    for column_index, column in enumerate(columns):
        formats = _NUMBER_FORMAT_BY_PATTERN.items()
        number_format = next((spec for pattern, spec in formats if re.search(pattern, column)), 0)
        cell_format = workbook.add_format(
            {"num_format": number_format, "valign": "top", "text_wrap": column in _PROSE_COLUMNS}
        )
        for row_number, row in enumerate(sheet.rows, 1):
            value = _convert_to_cell_value(row[column])
            if isinstance(value, str):
                _check_cell_length(value, column, row_number)
                worksheet.write_string(row_number, column_index, value, cell_format)
            else:
                worksheet.write(row_number, column_index, value, cell_format)
    worksheet.freeze_panes(1, 0)
    worksheet.autofilter(0, 0, len(sheet.rows), len(columns) - 1)
    worksheet.autofit(MAX_COLUMN_PIXELS)
    for column in _PROSE_COLUMNS.intersection(columns):
        worksheet.set_column_pixels(
            columns.index(column), columns.index(column), PROSE_COLUMN_PIXELS
        )


def _check_cell_length(text: str, column: str, row_number: int) -> None:
    length = len(text.encode("utf-16-le")) // 2
    if length > MAX_CELL_LENGTH:
        raise BookdimError(
            f"{column} in row {row_number:,} has {length:,} characters, and an Excel cell holds "
            f"{MAX_CELL_LENGTH:,}. Write a .csv or .json file instead."
        )
