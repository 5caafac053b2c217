"""Row counts of each staged file, and rejection of files with too many invalid rows."""

from collections import Counter
from typing import Any

import pyarrow as pa

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ingest.dump import Dump, DumpFile
from bookdim_pipeline.storage.duckdb_utils import fetch_int, fetch_records

LARGE_FILE_ROWS = 1000
MAX_INVALID_FRACTION = 0.01
AMBIGUOUS_DATE_ORDER = "ambiguous"
_UNPARSED_SCHEMA = pa.schema({"rank": pa.int32(), "line": pa.int64(), "problem": pa.string()})


def validate_files(dump: Dump, unparsed_rows: list[dict[str, Any]]) -> None:
    """Set each file's row counts and date order. `unparsed_rows` lists the rows that failed to parse."""
    dump.run_script("file_counts", {"all_rows": f"FROM {dump.select_all_rows(dump.files)}"})
    counts_by_rank = {
        row["rank"]: Counter(row) for row in fetch_records(dump.connection, "FROM file_counts")
    }
    unparsed_counts = Counter(row["rank"] for row in unparsed_rows)
    invalid_files = [
        file for file in dump.files if counts_by_rank.get(file.rank, Counter())["invalid_rows"]
    ]
    dump.connection.register("unparsed_rows", pa.Table.from_pylist(unparsed_rows, _UNPARSED_SCHEMA))
    dump.run_script("invalid_rows", {"parsed_rows": f"FROM {dump.select_all_rows(invalid_files)}"})
    date_counts_by_columns: dict[
        str, Counter[str]
    ] = {}  # Files with the same columns share a date format.
    for file in dump.files:
        file_counts = counts_by_rank.get(file.rank, Counter())
        file.rows = file_counts["rows"] + unparsed_counts[file.rank]
        file.bad_rows = file_counts["bad_rows"] + unparsed_counts[file.rank]
        _reject_invalid_file(dump, file, file_counts["invalid_rows"] + unparsed_counts[file.rank])
        date_counts_by_columns.setdefault(file.columns, Counter()).update(file_counts)
    for file in dump.files:
        file_counts = counts_by_rank.get(file.rank, Counter())
        file.dates = _infer_date_order(
            file_counts
            if file_counts["day_first_rows"] or file_counts["month_first_rows"]
            else date_counts_by_columns[file.columns]
        )


def build_rejected_rows_query(dump: Dump) -> str:
    """Build a query for the file, line and reason of each row that `validate_files` rejected."""
    file_name_table = pa.table(
        {"rank": [f.rank for f in dump.files], "file": [f.file for f in dump.files]}
    )
    dump.connection.register("file_names", file_name_table)
    return "FROM flaws JOIN file_names USING (rank) ORDER BY rank, line"


def _infer_date_order(date_counts: Counter[str]) -> str | None:
    if date_counts["month_first_rows"] > date_counts["day_first_rows"]:
        return "month first"
    return (
        AMBIGUOUS_DATE_ORDER
        if date_counts["ambiguous_date_rows"] and not date_counts["day_first_rows"]
        else None
    )


def _reject_invalid_file(dump: Dump, file: DumpFile, invalid_count: int) -> None:
    if not file.rows and not file.one_reader:
        raise BookdimError(f"{file.file}: it has a header but no rows.")
    max_fraction = MAX_INVALID_FRACTION if file.rows >= LARGE_FILE_ROWS else 0.5
    if invalid_count > max_fraction * file.rows:
        query = f"FROM flaws WHERE rank = {file.rank} ORDER BY line LIMIT 1"
        first_invalid_row = fetch_records(dump.connection, query)[0]
        hint = ""
        if "outside the scale" in first_invalid_row["reason"]:
            hint = " Give the scale with --rating-scale, such as --rating-scale 1-10."
        elif first_invalid_row["reason"].startswith("the rating"):
            hint = (
                f" Correct or empty those cells of {file.names['rating']}. If another column holds "
                "the ratings, name it with --column rating=NAME."
            )
        raise BookdimError(
            f"{file.file}: {invalid_count:,} of {file.rows:,} rows are bad, which is more than "
            f"{max_fraction:.0%}. The first is line {first_invalid_row['line']}: {first_invalid_row['reason']}.{hint}"
        )


def reject_ambiguous_dates(dump: Dump) -> None:
    """Raise BookdimError if the day/month order of a date determines which duplicate is newer."""
    ranks = [file.rank for file in dump.files if file.dates == AMBIGUOUS_DATE_ORDER]
    if not ranks:
        return
    order_dependent_rows_query = f"""
        SELECT 1 FROM {dump.select_interactions(dump.list_files("opinions"))} WHERE reader IS NOT NULL
        GROUP BY reader, edition_id
        HAVING bool_or(rank IN {ranks})
            AND arg_max((rank, line), date) <> arg_max((rank, line), coalesce(date_month_first, date))"""
    if fetch_int(dump.connection, f"SELECT count(*) FROM ({order_dependent_rows_query})"):
        raise BookdimError(
            f"{dump.files[ranks[0]].file}: its dates could be day first or month first, which "
            "decides what is newer. Write them as 2024-12-31."
        )
