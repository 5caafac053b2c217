"""Options that several commands share, and their parsers."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.queries.limits import MAX_ROW_LIMIT

if TYPE_CHECKING:
    from bookdim_pipeline.ingest.config import ReadingConfig

DataPathOption = Annotated[Path, Option("--out", metavar="DIR", help="The data directory.")]
RowLimitOption = Annotated[
    int, Option("-n", min=1, max=MAX_ROW_LIMIT, help="The maximum number of rows.")
]
FormatOption = Annotated[
    Literal["table", "csv", "json", "xlsx"] | None,
    Option("--format", help="The output format. Defaults to table, or to the suffix of --output."),
]
OutputPathOption = Annotated[
    Path | None,
    Option(
        "--output",
        metavar="FILE",
        help="Write to this .csv, .json or .xlsx file. Replaces only an unmodified earlier export.",
    ),
]
ColumnsOption = Annotated[
    list[str] | None,
    Option("--column", metavar="FIELD=NAME", help="The name or position of a field's column."),
]
EncodingOption = Annotated[
    str | None, Option(metavar="NAME", help="The encoding of text files, such as cp1251.")
]
RatingScaleOption = Annotated[
    str | None, Option(metavar="1-10", help="The rating scale of a plain table, or likes.")
]


def parse_assignments(arguments: list[str] | None, usage: str) -> list[tuple[str, str]]:
    """Split each NAME=VALUE argument. The error for a malformed argument shows `usage`."""
    assignments = []
    for argument in arguments or []:
        name, separator, value = argument.partition("=")
        if not separator:
            raise BookdimError(f"{argument!r} has no '='. Write it as {usage}.")
        assignments.append((name.strip(), value.strip()))
    return assignments


def parse_column_mapping(arguments: list[str] | None) -> dict[str, str]:
    """Map each field to its column name. A repeated field's names are joined with "|"."""
    columns: dict[str, str] = {}
    for field, name in parse_assignments(arguments, "--column FIELD=NAME"):
        columns[field] = f"{columns[field]}|{name}" if field in columns else name
    return columns


def parse_reading_options(
    columns: list[str] | None, encoding: str | None, rating_scale: str | None = None
) -> "ReadingConfig | None":
    """Return the settings for reading one table, or None if no option is set."""
    if not (columns or encoding or rating_scale):
        return None
    from bookdim_pipeline.ingest.config import ReadingConfig
    from bookdim_pipeline.settings.model import parse_settings

    options = {
        "columns": parse_column_mapping(columns),
        "encoding": encoding or "",
        "rating_scale": rating_scale or "auto",
    }
    return parse_settings(options).extract_config(ReadingConfig)
