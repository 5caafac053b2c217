"""Detection of a file's structure and layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ingest import column_inference, files
from bookdim_pipeline.ingest.column_mapping import (
    PLACEHOLDER,
    REQUIRED_COLUMNS_HINT,
    LayoutMatch,
    UnrecognizedTableError,
    match_named_layout,
    resolve_explicit_columns,
)
from bookdim_pipeline.ingest.column_scoring import normalize_name
from bookdim_pipeline.ingest.config import ReadingConfig
from bookdim_pipeline.ingest.layouts import Layout
from bookdim_pipeline.ingest.plain_table import PlainTable
from bookdim_pipeline.ingest.table_structure import SAMPLE_ROWS, TableStructure, iter_structures
from bookdim_pipeline.ingest.wide_tables import (
    WIDE_LAYOUT,
    WideTable,
    find_wide_candidates,
    format_wide_hint,
    has_proper_names,
)

__all__ = ["InputFile", "UnrecognizedTableError", "detect_format", "format_header"]


@dataclass(frozen=True)
class InputFile:
    """A file with its detected structure and layout."""

    path: Path
    encoding: str
    structure: TableStructure
    layout: Layout  # Its fields are SQL over the cells c1, c2 and so on.
    names: Mapping[str, str] = field(hash=False)  # The source columns of each field.
    header: tuple[str, ...]  # All column names, including unused ones.
    title: str | None = None  # Set if the file name identifies the book.
    reader: str | None = None  # Set if the file is one reader's library.
    warnings: tuple[str, ...] = ()
    advice: str = ""  # The options to suggest if the inputs lack a required field.

    def has_field(self, field: str) -> bool:
        return field in self.layout.fields

    @property
    def kind(self) -> tuple[str, bool]:
        """Files of the same kind can contain duplicate rows, so their order matters."""
        return self.layout.role, self.has_field("review_text")


def detect_format(path: Path, config: ReadingConfig, one_reader: bool = False) -> InputFile:
    """Detect the format of `path`. With `one_reader`, any table of titles is a reader's library."""
    with files.add_path_to_errors(path):
        stat = files.stat_file(path)
        version = (stat.st_size, stat.st_mtime_ns)
        return _detect_format(path, version, config.model_dump_json(), one_reader)


@lru_cache(maxsize=1 << 16)
def _detect_format(path: Path, version: object, config_json: str, one_reader: bool) -> InputFile:
    """Return the first structure that matches a layout. `version` only invalidates the cache."""
    config = ReadingConfig.model_validate_json(config_json)
    candidate_header: TableStructure | None = None
    fallback_file = None
    for structure in iter_structures(path, config.encoding):
        column_count = sum(map(bool, structure.columns))
        if (
            candidate_header and column_count < 2
        ):  # A single cell below a real header is not a header.
            continue
        explicit_columns = resolve_explicit_columns(structure, config.columns, by_position=False)
        has_positions = explicit_columns != resolve_explicit_columns(
            structure, config.columns, True
        )
        if file := _match_structure(path, structure, explicit_columns, config, one_reader):
            if column_count > 1 and not (has_positions and file.layout.role == "opinions"):
                return file
            fallback_file = fallback_file or file  # "Reviews" may be a caption above the header.
        if column_count > 1 and not (candidate_header and _spans_next_row(candidate_header)):
            is_spanning = _spans_next_row(structure)
            if is_spanning or not candidate_header:
                candidate_header = structure
            if is_spanning and (file := _match_by_position(path, structure, config, one_reader)):
                return file
    if fallback_file:
        return fallback_file
    header = format_header(candidate_header.columns if candidate_header else ()) or "no table"
    hint = _build_hint(candidate_header, config, one_reader) if candidate_header else ""
    raise UnrecognizedTableError(
        f"no known layout has its columns. Found: {header}.\n{hint or REQUIRED_COLUMNS_HINT}"
    )


def format_header(columns: Sequence[str]) -> str:
    """Format the first column names for an error message."""
    return ", ".join([name[:30] for name in columns if name and name.isprintable()][:15])


def _match_structure(
    path: Path,
    structure: TableStructure,
    explicit_columns: Mapping[str, str],
    config: ReadingConfig,
    one_reader: bool,
) -> InputFile | None:
    """Read `structure` as a named layout, a wide table or a plain table, in that order."""
    if layout := match_named_layout(structure, explicit_columns):
        return _bind_layout(path, structure, LayoutMatch(layout), config)
    table = PlainTable(structure, explicit_columns, one_reader)
    wide_candidates = find_wide_candidates(table, config)
    if wide_candidates and wide_candidates[0].is_certain:
        return _bind_wide_table(path, wide_candidates[0], config)
    if not (match := table.match_layout()):
        return None
    if wide_hint := format_wide_hint(wide_candidates):
        # A hint to map a single rating column would discard the others.
        warnings = (wide_hint,) if any(map(has_proper_names, wide_candidates)) else match.warnings
        match = match._replace(warnings=warnings, advice=wide_hint)
    return _bind_layout(path, structure, match, config)


def _build_hint(structure: TableStructure, config: ReadingConfig, one_reader: bool) -> str:
    explicit_columns = resolve_explicit_columns(structure, config.columns, by_position=False)
    table = PlainTable(structure, explicit_columns, one_reader)
    return format_wide_hint(find_wide_candidates(table, config)) or table.build_hint()


def _spans_next_row(structure: TableStructure) -> bool:
    """Return whether the header is as wide as the next non-empty row, which a caption is not."""
    row = next(filter(any, structure.sample), structure.columns)
    is_filled = 2 * sum(map(bool, structure.columns)) > sum(map(bool, row))
    return is_filled and len(row) == len(structure.columns)


def _match_by_position(
    path: Path, structure: TableStructure, config: ReadingConfig, one_reader: bool
) -> InputFile | None:
    """Read `structure` by positional `--column` options, or in a headerless file's order."""
    inferred_columns = {}
    columns = structure.columns
    is_data = any(map(column_inference.is_number, columns)) or max(map(len, columns)) > 80
    if structure.kind in ("delimited", "xlsx") and is_data:
        structure = replace(
            structure,
            columns=tuple(f"column {position}" for position in range(1, len(columns) + 1)),
            header_line=structure.header_line - 1,
            sample=[list(columns), *structure.sample],
        )
        if structure.header_line == 0:
            inferred_columns = column_inference.infer_headerless_columns(structure) or {}
    option_columns = resolve_explicit_columns(structure, config.columns, by_position=True)
    explicit_columns = {
        f: column for f, column in inferred_columns.items() if column not in option_columns.values()
    }
    explicit_columns |= option_columns
    if not any(explicit_columns.values()):
        return None
    return _match_structure(path, structure, explicit_columns, config, one_reader)


def _bind_layout(
    path: Path, structure: TableStructure, match: LayoutMatch, config: ReadingConfig
) -> InputFile:
    """Resolve the layout's placeholders to this file's cells, and drop the fields it lacks."""
    _reject_ragged_rows(structure)
    layout = match.layout
    original_names = {normalize_name(name): name for name in reversed(structure.columns)}
    fields = dict(layout.fields)
    if "review_text" in fields:
        extra_columns = enumerate(map(normalize_name, config.keep_columns))
        fields |= {
            f"kept_{n}": f"{{{name}}}" for n, name in extra_columns if name in original_names
        }
    source_columns_by_field = {
        f: [original_names.get(normalize_name(n), n) for n in PLACEHOLDER.findall(sql)]
        for f, sql in fields.items()
    }
    columns = structure.columns
    if structure.is_json and layout.name != WIDE_LAYOUT:
        # Read only the keys in use, which may be absent from the sample.
        columns = tuple(
            dict.fromkeys(name for names in source_columns_by_field.values() for name in names)
        )
    positions = {
        normalize_name(name): position for position, name in reversed(list(enumerate(columns, 1)))
    }
    source_columns_by_field = {
        f: names
        for f, names in source_columns_by_field.items()
        if any(normalize_name(n) in positions for n in names)
    }

    def substitute_cells(sql: str) -> str:
        return PLACEHOLDER.sub(
            lambda name: _format_cell_reference(positions.get(normalize_name(name[1]))), sql
        )

    return InputFile(
        path,
        config.encoding,
        replace(structure, columns=columns, sample=[]),
        replace(layout, fields={f: substitute_cells(fields[f]) for f in source_columns_by_field}),
        {f: ", ".join(names) for f, names in source_columns_by_field.items()},
        structure.columns,
        warnings=match.warnings,
        advice=match.advice,
    )


def _bind_wide_table(path: Path, wide_table: WideTable, config: ReadingConfig) -> InputFile:
    file = _bind_layout(
        path, wide_table.table.structure, LayoutMatch(wide_table.build_layout()), config
    )
    unpivot_fields = wide_table.build_unpivot_fields()
    fields = file.layout.fields | {field: sql for field, (sql, _) in unpivot_fields.items()}
    return replace(
        file,
        layout=replace(file.layout, fields=fields),
        names={**file.names, **{field: name for field, (_, name) in unpivot_fields.items()}},
        warnings=(wide_table.build_warning(list(file.names.values())),),
    )


def _format_cell_reference(position: int | None) -> str:
    return f"c{position}" if position else "NULL::VARCHAR"


def _reject_ragged_rows(structure: TableStructure) -> None:
    """Fail early on short sample rows, since DuckDB is slow to report each row of a large file."""
    short_row_count = sum(len(row) < len(structure.columns) for row in structure.sample)
    if len(structure.sample) == SAMPLE_ROWS and short_row_count > SAMPLE_ROWS / 2:
        raise BookdimError(
            f"{short_row_count} of its first {SAMPLE_ROWS} rows have fewer cells than the header. Is each "
            "row inside one pair of quotes, or is a quote never closed?"
        )
