"""Detect plain tables that use the same ids for different readers and books."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.ingest.column_scoring import normalize_name
from bookdim_pipeline.ingest.dump import Dump, DumpFile
from bookdim_pipeline.ingest.layouts import PLAIN_LAYOUT
from bookdim_pipeline.ingest.schema_inference import group_by_schema
from bookdim_pipeline.storage.duckdb_utils import fetch_int, fetch_records

MIN_AGREEMENT = 0.75
# The minimum count of ratings in both files, and their minimum fraction of the smaller file.
MIN_COMMON_RATINGS = 10
MIN_COMMON_FRACTION = 0.01
MAX_COMPARED_ROWS = 1_000_000
_ID_NAMESPACES_HINT = (
    "If the tables are unrelated, add --set id_namespaces=separate. If an id means the same "
    "reader or book in both, add --set id_namespaces=shared."
)


def resolve_shared_ids(dump: Dump, mode: str) -> None:
    """Apply `mode`, the id_namespaces setting, to plain tables that were assigned one source.

    With "auto", raise BookdimError if the rows suggest that two such tables are unrelated.
    """
    plain_files = [f for f in dump.list_files("opinions") if f.layout == PLAIN_LAYOUT]
    for source in sorted({file.source for file in plain_files}):
        files = [file for file in plain_files if file.source == source]
        catalogue_files = [file for file in dump.list_files("books") if file.source == source]
        if len(files) > 1 and mode == "separate":
            _separate_sources(files, catalogue_files)
        elif len(files) > 1 and mode == "auto":
            confirmed_pairs = _compare_ratings(dump, files)
            if not any(file.has_field("book_id") for file in catalogue_files):
                _reject_unconfirmed_ids(dump, files, confirmed_pairs)


def _separate_sources(files: Sequence[DumpFile], catalogue_files: Sequence[DumpFile]) -> None:
    """Assign a separate source to each directory, or to each file if all are in one directory.

    The files nearest to a catalogue keep its source.
    """
    has_one_directory = len({Path(file.file).parent for file in files}) == 1
    catalogue_directories = {Path(file.file).parent for file in catalogue_files}
    indices: dict[Path, int] = {}
    for file in sorted(
        files, key=lambda f: (Path(f.file).parent not in catalogue_directories, f.file)
    ):
        path = Path(file.file)
        if index := indices.setdefault(path if has_one_directory else path.parent, len(indices)):
            file.source = f"{file.source}-{index + 1}"


def _compare_ratings(dump: Dump, files: Sequence[DumpFile]) -> list[set[int]]:
    """Return the pairs of ranks whose common ratings match. Raise BookdimError if they conflict."""
    rated_files = [f for f in files if f.has_field("rating") and f.has_field("user_id")]
    if len(rated_files) < 2:
        return []
    sampling_step = 1 + sum(file.rows for file in rated_files) // MAX_COMPARED_ROWS
    pairs: list[Row] = fetch_records(dump.connection, f"""
        SELECT first_rank, last_rank, count(*) AS common_count, avg(is_equal::INTEGER) AS agreement
        FROM (SELECT min(rank) AS first_rank, max(rank) AS last_rank, max(stars) - min(stars) <= 0.5 AS is_equal
              FROM {dump.select_valid_rows(rated_files)}
              WHERE stars IS NOT NULL AND user_id IS NOT NULL AND hash(coalesce(book_id, title)) % {sampling_step} = 0
              GROUP BY user_id, coalesce(book_id, title) HAVING first_rank < last_rank)
        GROUP BY ALL ORDER BY ALL""")  # fmt: skip
    for pair in pairs:
        first_file, last_file = (dump.files[pair[name]] for name in ("first_rank", "last_rank"))
        min_count = MIN_COMMON_FRACTION * min(first_file.rows, last_file.rows) / sampling_step
        is_significant = pair["common_count"] >= max(MIN_COMMON_RATINGS, min_count)
        if is_significant and pair["agreement"] < MIN_AGREEMENT:
            raise BookdimError(
                f"{first_file.file} and {last_file.file} give different stars for {1 - pair['agreement']:.0%} "
                f"of {pair['common_count']:,} ratings with the same reader and book ids, so nothing "
                f"shows that these ids are shared. {_ID_NAMESPACES_HINT}"
            )
    return [{p["first_rank"], p["last_rank"]} for p in pairs if p["agreement"] >= MIN_AGREEMENT]


def _reject_unconfirmed_ids(
    dump: Dump, files: Sequence[DumpFile], confirmed_pairs: Sequence[set[int]]
) -> None:
    """Raise BookdimError for two tables that number books from 1 under different column names."""
    groups = group_by_schema(file for file in files if file.has_field("book_id"))
    for first_group, second_group in combinations(groups, 2):
        columns = [group[0].names["book_id"] for group in (first_group, second_group)]
        is_confirmed = (
            normalize_name(columns[0]) == normalize_name(columns[1])
            or (first_group[0].has_field("title") and second_group[0].has_field("title"))
            or any({a.rank, b.rank} in confirmed_pairs for a in first_group for b in second_group)
        )
        if (
            not is_confirmed
            and _has_serial_ids(dump, first_group)
            and _has_serial_ids(dump, second_group)
        ):
            raise BookdimError(
                f"{first_group[0].file} ({columns[0]}) and {second_group[0].file} ({columns[1]}) both number "
                f"their books from the start, and nothing shows that these ids are shared. {_ID_NAMESPACES_HINT}"
            )


def _has_serial_ids(dump: Dump, files: Sequence[DumpFile]) -> bool:
    """Return whether the book ids are integers from 0 or 1 that fill at least 10% of their range."""
    query = f"""
        SELECT count(id) = count(*) AND min(id) <= 1 AND max(id) <= 10 * count(*)
        FROM (SELECT DISTINCT TRY_CAST(book_id AS BIGINT) AS id FROM {dump.select_valid_rows(files)} WHERE book_id IS NOT NULL)"""
    return bool(fetch_int(dump.connection, query))
