"""Deduplicate reviews and ratings, and key them by the id of their work."""

from collections.abc import Sequence

from bookdim_pipeline.ingest.dump import Dump, DumpFile
from bookdim_pipeline.ingest.review_sources import name_review_sources
from bookdim_pipeline.ingest.staging import KEPT_FIELD_PREFIX
from bookdim_pipeline.ingest.validation import AMBIGUOUS_DATE_ORDER
from bookdim_pipeline.storage.duckdb_utils import (
    fetch_counts,
    fetch_int,
    quote_identifier,
    quote_literal,
    stream_probe_side,
)

UNMATCHED_BOOK_REASON = "its book is not in the catalogue"


def list_review_files(dump: Dump) -> list[DumpFile]:
    return [file for file in dump.list_files("opinions") if file.has_field("review_text")]


def list_rating_files(dump: Dump) -> list[DumpFile]:
    return [file for file in dump.list_files("opinions") if file.has_field("rating")]


def list_supplementary_files(dump: Dump) -> list[DumpFile]:
    """Return the rated review files whose source also has a ratings file, which has priority."""
    files = list_rating_files(dump)
    sources = {f.source for f in files if f.has_field("user_id") and not f.has_field("review_text")}
    return [
        f for f in files if f.has_field("review_text") and not f.one_reader and f.source in sources
    ]


def count_valid_rows(files: Sequence[DumpFile]) -> int:
    return sum(file.rows - file.bad_rows for file in files)


def _select_edition_books(editions_scan: str) -> str:
    return f"SELECT edition_id, book_id FROM {editions_scan}"


def build_reviews(
    dump: Dump, editions: str, join_editions: bool, kept_columns: Sequence[str]
) -> tuple[str, dict[str, int]]:
    """Return the query for raw_reviews and its row counts. `editions` is a scan of that table."""
    files = list_review_files(dump)
    dump.run_script(
        "reviews",
        {
            "review_rows": dump.select_interactions(files),
            "edition_books": _select_edition_books(editions),
        },
        display_name_ranks=[file.rank for file in files if file.display_names],
        join_editions=join_editions,
        no_book=UNMATCHED_BOOK_REASON,
    )
    row_counts = {"in": count_valid_rows(files), "kept": 0}
    row_counts |= fetch_counts(
        dump.connection,
        "SELECT filter_status, count(*) FROM review_statuses GROUP BY filter_status",
    )
    ambiguous_date_ranks = [file.rank for file in files if file.dates == AMBIGUOUS_DATE_ORDER]
    extra_columns_sql = "".join(
        f", {KEPT_FIELD_PREFIX}{index} AS {quote_identifier(name)}"
        for index, name in enumerate(kept_columns)
    )
    source_by_rank = name_review_sources(files)
    sources_sql = ", ".join(
        quote_literal(source_by_rank.get(rank))
        for rank in range(max(source_by_rank, default=0) + 1)
    )
    query = f"""
        SELECT s.book_id, s.edition_id, CASE WHEN NOT is_ambiguous_name THEN reader END AS user_id,
            stars AS rating, review_text, coalesce(spoiler, false) AS spoiler, review_id,
            CASE WHEN NOT list_contains({ambiguous_date_ranks}::INTEGER[], rank) THEN convert_to_timestamp(date) END AS date,
            coalesce(review_source, ([{sources_sql}]::VARCHAR[])[rank + 1]) AS review_source,
            make_row_position(rank, line) AS position, text_hash, characters{extra_columns_sql}
        FROM review_rows JOIN unique_reviews s USING (rank, line)"""
    stream_probe_side(dump.connection)
    return query, row_counts


def build_ratings(dump: Dump, editions: str) -> tuple[str, dict[str, int]]:
    """Return the query for ratings and its row counts. `editions` is a scan of that table."""
    files = list_rating_files(dump)
    supplementary_files = list_supplementary_files(dump)
    supplementary_ranks = [file.rank for file in supplementary_files]
    id_sources = {f.source for f in files if not f.has_field("review_text") and not f.display_names}
    views = {
        "rating_rows": dump.select_interactions(files),
        "edition_books": _select_edition_books(editions),
    }
    dump.run_script(
        "ratings",
        views,
        no_book=UNMATCHED_BOOK_REASON,
        supplementary_ranks=supplementary_ranks,
        unmatchable_ranks=[
            f.rank for f in supplementary_files if f.display_names and f.source in id_sources
        ],
    )
    row_counts = {
        "in": count_valid_rows(files),
        "not rated": fetch_int(
            dump.connection,
            f"SELECT count(*) FROM {dump.select_valid_rows(files)} WHERE stars IS NULL",
        ),
        "kept": 0,
    }
    row_counts |= fetch_counts(dump.connection, "FROM rating_status_counts")
    return "FROM kept_ratings", row_counts
