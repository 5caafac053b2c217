"""Layout of text for the terminal. Text from the data is never interpreted as terminal markup.

Lines are wrapped or truncated only on a terminal, so that a pipe receives each one whole.
"""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TextIO

from bookdim_pipeline.cli.spreadsheets import remove_control_characters

MAX_LINE_WIDTH = 110
MIN_LINE_WIDTH = 40
_LINE_PREFIX = re.compile(r"^ {1,12}(\d{1,3}\. |- )?")


class Entry(NamedTuple):
    """One book of a list."""

    title: str
    byline: str  # Follows the title on its line. The title is truncated first, to half the line.
    details: Sequence[str]  # Each is wrapped.
    rank: int | None = None
    footnote: str = ""  # It is truncated to one line.


def get_line_width(stream: TextIO) -> int | None:
    """Return the width in cells at which to wrap, or None if `stream` is not a terminal."""
    try:
        column_count = os.get_terminal_size(stream.fileno()).columns
    except (OSError, ValueError):
        return None
    return max(MIN_LINE_WIDTH, min(column_count or MAX_LINE_WIDTH, MAX_LINE_WIDTH))


def wrap_line(line: str, width: int | None) -> list[str]:
    """Wrap `line` at `width` cells. Continuation lines align with the text after an indent or bullet."""
    line = remove_control_characters(line)
    if width is None:
        return [line]
    from rich.cells import cell_len, chop_cells

    text = _LINE_PREFIX.sub("", line)
    prefix = line[: len(line) - len(text)]
    text_width = width - len(prefix)
    parts: list[str] = []
    for word in filter(None, text.split(" ")):
        if parts and cell_len(f"{parts[-1]} {word}") <= text_width:
            parts[-1] += f" {word}"
        else:
            parts += chop_cells(word, text_width)
    indent = " " * len(prefix)
    return [(indent if index else prefix) + part for index, part in enumerate(parts)] or [""]


def truncate_line(line: str, width: int | None) -> str:
    """Return `line`, or its start and an ellipsis if it is wider than `width` cells."""
    line = remove_control_characters(line)
    if width is None:
        return line
    from rich.cells import cell_len, set_cell_size

    return line if cell_len(line) <= width else f"{set_cell_size(line, width - 1).rstrip()}…"


def print_lines(lines: Iterable[str], stream: TextIO | None = None) -> None:
    """Print `lines`, wrapped, to `stream`, which defaults to stdout."""
    stream = stream or sys.stdout
    width = get_line_width(stream)
    # A single write keeps the lines of concurrent threads apart.
    stream.write("".join(f"{part}\n" for line in lines for part in wrap_line(line, width)))
    stream.flush()  # keeps the order of stdout and stderr in one pipe


def print_entries(entries: Sequence[Entry]) -> None:
    """Print each entry's title on one line, with its details indented below it."""
    width = get_line_width(sys.stdout)
    labels = ["" if entry.rank is None else f"{entry.rank:,}. " for entry in entries]
    label_width = max(map(len, labels))
    indent = " " * (label_width or 2)
    for label, entry in zip(labels, entries, strict=True):
        title_width = width and max(width - label_width - len(entry.byline), width // 2)
        heading = f"{label:>{label_width}}{truncate_line(entry.title, title_width)}{entry.byline}"
        print(truncate_line(heading, width))
        print_lines(indent + detail for detail in entry.details if detail)
        if entry.footnote:
            print(truncate_line(indent + entry.footnote, width))
