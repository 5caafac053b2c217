"""Stage and validate the discovered input files."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from bookdim_pipeline import __version__
from bookdim_pipeline.core import progress
from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.ingest import advice, files, rating_scales, schema_inference, validation
from bookdim_pipeline.ingest.config import ReadingConfig
from bookdim_pipeline.ingest.csv_reader import RejectedRow
from bookdim_pipeline.ingest.dump import FROM_EXPORT_FILE, FROM_FILE_NAME, Dump, DumpFile
from bookdim_pipeline.ingest.duplicate_exports import mark_replaced_exports
from bookdim_pipeline.ingest.format_detection import InputFile
from bookdim_pipeline.ingest.id_namespaces import assign_sources
from bookdim_pipeline.ingest.staging import stage_files
from bookdim_pipeline.storage import checksums
from bookdim_pipeline.storage.duckdb_utils import build_parquet_scan

# Small files of one layout are staged in batches, since a query's overhead exceeds their parse time.
MAX_SMALL_FILE_BYTES = 1 << 20
MIN_FILES_TO_BATCH = 8
BATCH_COUNT = 8  # a new file invalidates only one batch
STAGING_VERSION = 5  # increment when a parser changes its output, to invalidate the staged files
_REJECT_SCHEMA = pa.schema({"part": pa.int32(), "line": pa.int64(), "problem": pa.string()})


def read_files(
    dump: Dump,
    input_files: Sequence[InputFile],
    get_fingerprint: Callable[[Path], str],
    config: ReadingConfig,
    force: bool = False,
) -> None:
    """Add `input_files` to the empty `dump`. Staged copies are reused unless `force` is set."""
    ranks = {file.path: rank for rank, file in enumerate(input_files)}
    rejected_rows = []
    dump.run_script("content_cells")
    for batch in _batch_files(input_files):
        progress.report_progress("dump_files", len(dump.files), len(input_files))
        first_file = batch[0]
        fingerprints = [get_fingerprint(file.path) for file in batch]
        cache_key = [
            __version__,
            STAGING_VERSION,
            duckdb.__version__,
            fingerprints,
            first_file.structure,
            first_file.layout,
            first_file.encoding,
        ]
        staged_path = dump.directory / f"{hash_value(cache_key)}.parquet"
        if force or not all(path.exists() for path in get_staged_paths(staged_path)):
            _write_rejected_rows(
                stage_files(dump.connection, batch, staged_path), get_staged_paths(staged_path)[1]
            )
        first_lines = _get_first_lines(dump, staged_path) if len(batch) > 1 else {}
        for part_index, file in enumerate(batch):
            entry = _build_dump_file(file, fingerprints[part_index], staged_path.name)
            entry.part = part_index
            entry.rank = ranks[file.path]
            if file.structure.kind == "delimited":  # line numbers continue across the batch
                entry.line_offset = file.structure.header_line + 1 - first_lines.get(part_index, 1)
            dump.files.append(entry)
        batch_rejected_rows = pq.ParquetFile(get_staged_paths(staged_path)[1]).read().to_pylist()
        rejected_rows += [
            row | {"rank": ranks[batch[row["part"]].path]} for row in batch_rejected_rows
        ]
    dump.files.sort(key=lambda file: file.rank)
    advice.emit_file_warnings(input_files)
    schema_inference.check_titles_and_authors(dump, config.columns)
    rating_scales.infer_scales(dump, config.rating_scale)
    validation.validate_files(dump, rejected_rows)
    mark_replaced_exports(dump)
    assign_sources(dump, config.id_namespaces)
    validation.reject_ambiguous_dates(dump)


def get_staged_paths(staged_path: Path) -> tuple[Path, Path]:
    """Return the paths of a staged file's rows and of the rows that its parser rejected."""
    return staged_path, staged_path.with_suffix(".rejects.parquet")


def _batch_files(input_files: Sequence[InputFile]) -> Iterator[list[InputFile]]:
    schema_groups: dict[str, list[InputFile]] = {}
    for file in input_files:
        if files.stat_file(file.path).st_size > MAX_SMALL_FILE_BYTES and file.path.exists():
            yield [file]
        else:
            schema_groups.setdefault(repr((file.structure, file.layout)), []).append(file)
    for group in schema_groups.values():
        batches: dict[object, list[InputFile]] = {}
        for file in sorted(group, key=lambda file: file.path):
            is_batched = len(group) >= MIN_FILES_TO_BATCH
            batch_key = (
                int(hash_value(file.path.name), 16) % BATCH_COUNT if is_batched else file.path
            )
            batches.setdefault(batch_key, []).append(file)
        yield from batches.values()


def _write_rejected_rows(rejected_rows: list[RejectedRow], path: Path) -> None:
    schema = _REJECT_SCHEMA.with_metadata({checksums.KEY: checksums.PLACEHOLDER})
    with checksums.write_checksummed_parquet(path, flush=False) as temp_path:
        pq.write_table(
            pa.Table.from_pylist([row._asdict() for row in rejected_rows], schema), temp_path
        )


def _get_first_lines(dump: Dump, staged_path: Path) -> dict[int, int]:
    query = f"SELECT part, min(line) FROM {build_parquet_scan([staged_path])} GROUP BY part"
    return dict(dump.connection.execute(query).fetchall())


def _build_dump_file(file: InputFile, fingerprint: str, staged_name: str) -> DumpFile:
    layout = file.layout
    names = dict(file.names)
    names |= {"title": FROM_FILE_NAME} if file.title else {}
    names |= {"user_id": FROM_EXPORT_FILE} if file.reader else {}
    return DumpFile(
        str(file.path),
        layout.name,
        layout.role,
        json.dumps(names, ensure_ascii=False),
        fingerprint,
        staged_name,
        layout.site,
        scale=layout.scale if file.has_field("rating") else None,
        title=file.title,
        reader=file.reader,
        mapped_ids=layout.mapped_ids,
        one_reader=layout.one_reader,
        display_names=layout.display_names,
    )
