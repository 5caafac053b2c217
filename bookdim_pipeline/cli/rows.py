"""Encoding of result rows as CSV, JSON or XLSX."""

import json
from typing import Any

from bookdim_pipeline.cli.destination import Destination
from bookdim_pipeline.cli.spreadsheets import Rows, encode_csv, encode_xlsx


def encode_json(value: Any) -> bytes:
    return f"{json.dumps(value, indent=2, default=str)}\n".encode()


def write_rows(rows: Rows, destination: Destination) -> None:
    """Write `rows`, which must not be empty, in the format of `destination`, except "table"."""
    encode = {"csv": encode_csv, "json": encode_json, "xlsx": encode_xlsx}[destination.format]
    destination.write(encode(rows))
