"""Detect duplicate exports of one reader: identical copies, or older and newer versions."""

from bookdim_pipeline.core import progress
from bookdim_pipeline.ingest.dump import Dump
from bookdim_pipeline.storage.duckdb_utils import fetch_records

REPLACED_ROLE = "replaced"


def mark_replaced_exports(dump: Dump) -> None:
    """Set `role` to REPLACED_ROLE on all but each reader's newest export, to exclude them."""
    exports = [file for file in dump.list_files("opinions") if file.one_reader and file.rows]
    if len(exports) < 2:
        return
    dump.run_script("export_matches", {"export_rows": dump.select_interactions(exports)})
    last_rank_by_fingerprint = {file.fingerprint: file.rank for file in exports}
    newer_ranks = {file.rank: last_rank_by_fingerprint[file.fingerprint] for file in exports}
    for pair in fetch_records(dump.connection, "FROM same_reader_exports"):
        newer_ranks[pair["older_rank"]] = pair["newer_rank"]
    for file in exports:
        if newer_ranks[file.rank] != file.rank:
            file.role = REPLACED_ROLE
            progress.emit_warning(
                f"Ignored {file.file}: {dump.files[newer_ranks[file.rank]].file} is a copy or a "
                "newer export of the same reader's library."
            )
