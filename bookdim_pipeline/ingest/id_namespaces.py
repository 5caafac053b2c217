"""Assign files to id namespaces (sources): by site, or for plain tables by their rows."""

from collections import Counter
from pathlib import Path

from bookdim_pipeline.core import progress
from bookdim_pipeline.ingest.dump import JOIN_KEYS, Dump, DumpFile
from bookdim_pipeline.ingest.schema_inference import group_by_schema
from bookdim_pipeline.ingest.unrelated_tables import resolve_shared_ids
from bookdim_pipeline.storage.duckdb_utils import fetch_int

MIN_MATCHED_DETAILS = 0.25


def assign_sources(dump: Dump, id_namespaces: str) -> None:
    """Set each file's `source`, and the `prefix` that makes its ids unique across sources."""
    plain_files = [file for file in dump.files if not file.source and file.role != "details"]
    groups = [
        group
        for schema_group in group_by_schema(plain_files)
        for group in _split_by_conflicting_titles(dump, schema_group)
    ]
    for group in sorted(
        groups, key=lambda g: (g[0].role != "books", not g[0].has_field("title"), g[0].file)
    ):
        source = _select_source(dump, group) if group[0].has_field("book_id") else "plain"
        for file in group:
            file.source = source
    resolve_shared_ids(dump, id_namespaces)
    for file in dump.list_files("details"):
        _select_join_key(dump, file)
    row_counts: Counter[str] = Counter()
    for file in dump.files:
        if file.role != "details":
            row_counts[file.source] += file.rows * file.has_field("book_id")
    largest_source = max(sorted(row_counts), key=row_counts.__getitem__)
    for file in dump.files:
        file.prefix = "" if file.source == largest_source else f"{file.source}:"


def _list_book_sources(dump: Dump) -> list[str]:
    """Return the sources assigned so far to catalogues and to files of reviews or ratings."""
    return sorted({f.source for f in dump.files if f.source and f.role in ("books", "opinions")})


def _select_join_key(dump: Dump, file: DumpFile) -> None:
    """Set the source and catalogue column that match the most ids of the details table `file`.

    A table that matches under MIN_MATCHED_DETAILS of both its ids and the catalogue's is not
    used, since small integer ids of two systems overlap by chance.
    """
    candidates = []
    for source in _list_book_sources(dump):
        match_count_expressions = ", ".join(
            f"count(*) FILTER ({value} IN (SELECT {key} FROM book_keys))"
            for key, value in JOIN_KEYS.items()
        )
        smaller_count, *match_counts = dump.connection.execute(f"""
            WITH book_keys AS MATERIALIZED {dump.select_book_keys(source)}
            SELECT least(count(*), (SELECT count(*) FROM book_keys)), {match_count_expressions}
            FROM (SELECT DISTINCT book_id FROM {dump.select_valid_rows([file])}) d""").fetchall()[0]
        directories = {Path(other.file).parent for other in dump.files if other.source == source}
        candidates += [
            ((match_count, Path(file.file).parent in directories), source, key)
            for key, match_count in zip(JOIN_KEYS, match_counts, strict=True)
            if match_count and match_count >= MIN_MATCHED_DETAILS * smaller_count
        ]
    if candidates:
        _, file.source, file.join_key = max(candidates, key=lambda candidate: candidate[0])
    else:
        file.source = "unmatched"
        progress.emit_warning(
            f"Ignored {file.file}: under {MIN_MATCHED_DETAILS:.0%} of the ids in its column "
            f"{file.names.get('book_id')} are ids of books in the other inputs."
        )


def _split_by_conflicting_titles(dump: Dump, schema_group: list[DumpFile]) -> list[list[DumpFile]]:
    """Return `[schema_group]`, or a group for each file if an id has different titles."""
    if (
        len(schema_group) > 1
        and schema_group[0].has_field("book_id")
        and schema_group[0].has_field("title")
    ):
        titles_by_file_query = f"""SELECT book_id, bare_title_key(min(title)) AS key
            FROM {dump.select_valid_rows(schema_group)} GROUP BY book_id, rank"""
        conflicting_ids_query = f"FROM ({titles_by_file_query}) SELECT 1 GROUP BY book_id HAVING NOT starts_with(max(key), min(key))"
        if fetch_int(dump.connection, f"SELECT count(*) FROM ({conflicting_ids_query})"):
            return [[file] for file in schema_group]
    return [schema_group]


def _select_source(dump: Dump, group: list[DumpFile]) -> str:
    """Return the existing source whose ids `group` shares, or the name of a new source."""
    file = group[0]
    candidates = []
    sources = _list_book_sources(dump)
    for source in sources:
        source_files = [other for other in dump.files if other.source == source]
        titled_files = [
            other
            for other in source_files
            if other.has_field("title") and other.has_field("book_id")
        ]
        id_count, common_id_count, compared_count, matching_title_count = _measure_overlap(
            dump, group, titled_files
        )
        is_plain = source.startswith("plain")
        is_same_directory = any(
            Path(other.file).parent == Path(file.file).parent for other in titled_files
        )
        if compared_count:
            is_match = matching_title_count >= compared_count / 2
        elif file.has_field("title"):
            is_match = is_plain
        else:
            is_catalogue = all(other.role != "opinions" for other in source_files)
            is_match = is_plain or is_catalogue or common_id_count > id_count / 2
        if is_match:
            candidates.append((is_same_directory, common_id_count, source))
    plain_source_count = sum(source.startswith("plain") for source in sources)
    return (
        max(candidates)[2]
        if candidates
        else f"plain{plain_source_count + 1 if plain_source_count else ''}"
    )


def _measure_overlap(
    dump: Dump, group: list[DumpFile], other_files: list[DumpFile]
) -> tuple[int, ...]:
    """Count the ids of `group`: all, in `other_files`, titled in both, and with matching titles."""

    def select_titles(files: list[DumpFile]) -> str:
        return f"""(SELECT book_id, bare_title_key(min(title)) AS key
                    FROM {dump.select_valid_rows(files)} GROUP BY book_id)"""

    if not other_files:
        return 0, 0, 0, 0
    return dump.connection.execute(f"""
        SELECT count(*), count(b.book_id), count(a.key = b.key),
               count(*) FILTER (starts_with(a.key, b.key) OR starts_with(b.key, a.key))
        FROM {select_titles(group)} a LEFT JOIN {select_titles(other_files)} b USING (book_id)""").fetchall()[
        0
    ]
