"""Build the editions table, and the books table, which groups editions into works."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ingest.content import iter_books_with_content
from bookdim_pipeline.ingest.dump import Dump
from bookdim_pipeline.ingest.edition_clustering import cluster_units
from bookdim_pipeline.ingest.reviews_and_ratings import (
    list_rating_files,
    list_review_files,
    list_supplementary_files,
)
from bookdim_pipeline.ingest.series import BOX_SET
from bookdim_pipeline.storage.duckdb_utils import fetch_int, fetch_records

MAX_VOCABULARY_TITLES = 100_000
_ATTRIBUTE_FIELDS = ("author", "year", "genres", "language", "average_rating", "ratings_count")
_MEMBER_SCHEMA = pa.schema(
    {
        "book_id": pa.string(),
        "lead": pa.string(),
        "member_rank": pa.int32(),
        "reason": pa.string(),
    }
)


def build_catalogue(dump: Dump, scratch: Path) -> tuple[str, Iterator[pa.Table]]:
    """Return the query for the editions table, and the batches of the books table."""
    _collect_editions(dump)
    _reject_empty_joins(dump)
    dump.connection.register("cluster_members", _cluster_works(dump))
    dump.run_script("books")
    book_batches = iter_books_with_content(dump, "FROM all_books", "FROM work_editions", scratch)
    return "FROM all_editions ORDER BY edition_id", book_batches


def _collect_editions(dump: Dump) -> None:
    """Run editions.sql, whose temporary tables the rest of this module reads."""
    interaction_files = dump.list_files("opinions")
    sources_with_catalogue = {
        file.source for file in dump.list_files("books") if file.has_field("book_id")
    }
    catalogue_files = dump.list_files("books")
    detail_files = [
        f for f in dump.list_files("details") if any(map(f.has_field, _ATTRIBUTE_FIELDS))
    ]
    work_attributes_sql = "struct_pack(book_id, year, ratings_count)"
    view_queries = {
        "catalogue_rows": dump.select_valid_rows(catalogue_files),
        "detail_rows": f"""
            FROM {dump.select_details(detail_files)} UNION ALL BY NAME
            FROM {dump.select_catalogue(catalogue_files if len(catalogue_files) > 1 else [])}""",
        "book_variants": dump.select_book_variants(interaction_files),
        "author_lookup": dump.select_lookup("authors", "author_id", "author"),
        "genre_lookup": dump.select_lookup("genres", "prefix || book_id AS edition_id", "genres"),
        "work_lookup": dump.select_lookup("works", "prefix, work_id", work_attributes_sql),
    }
    dump.run_script(
        "editions",
        view_queries,
        export_ranks=[file.rank for file in interaction_files if file.one_reader],
        goodreads_ranks=[file.rank for file in interaction_files if file.source == "goodreads"],
        ranks_without_catalogue=[
            f.rank for f in interaction_files if f.source not in sources_with_catalogue
        ],
        box_set=f"(?i){BOX_SET}",
    )


def _reject_empty_joins(dump: Dump) -> None:
    """Raise BookdimError for a file that has no id in common with the catalogue."""
    query = "SELECT DISTINCT rank FROM interaction_variants SEMI JOIN edition_attributes USING (edition_id)"
    joined_ranks = {rank for (rank,) in dump.connection.execute(query).fetchall()}
    for file in dump.list_files("opinions"):
        if file.rank not in joined_ranks and file.rows:
            catalogue_files = [
                f.file
                for f in dump.files
                if f.source == file.source and f.role in ("books", "book_map")
            ]
            raise BookdimError(
                f"{file.file}: none of its book ids is in {' or '.join(catalogue_files)}. If they join on "
                "other columns, name each with --column book_id=NAME."
            )
    for role, field in (("genres", "genres"), ("authors", "author"), ("works", "is_best")):
        files = dump.list_files(role)
        if files and not fetch_int(
            dump.connection, f"SELECT count({field}) FROM edition_attributes"
        ):
            raise BookdimError(
                f"{files[0].file}: none of its ids joins a book. Is the books file missing?"
            )


def _cluster_works(dump: Dump) -> pa.Table:
    """Return a row for each unit that shares its work with another unit."""
    connection = dump.connection
    for table in ("edition_attributes", "interaction_variants", "catalogue_editions"):
        connection.execute(f"DROP TABLE {table}")
    # Reviewers who are absent from the ratings file would dilute the overlap of two editions.
    supplementary_ranks = {file.rank for file in list_supplementary_files(dump)}
    rating_files = [f for f in list_rating_files(dump) if f.rank not in supplementary_ranks]
    # Readers are only compared with each other, for which row numbers suffice if all have them.
    map_readers = not all(file.mapped_ids for file in rating_files)
    views = {
        "review_rows": dump.select_interactions(list_review_files(dump)),
        "rating_rows": dump.select_interactions(rating_files, map_readers),
    }
    dump.run_script("edition_matches", views)
    pairs = fetch_records(connection, "FROM matched_pairs ORDER BY priority, a, b")
    paired_units_query = """
        SELECT n.*, by_name FROM unit_keys n JOIN units USING (book_id)
        WHERE book_id IN (SELECT unnest([a, b]) FROM matched_pairs)"""
    units = {unit["book_id"]: unit for unit in fetch_records(connection, paired_units_query)}
    titles_query = f"""
        SELECT name FROM unit_keys WHERE name IS NOT NULL AND {bool(pairs)}
            AND book_id NOT IN (SELECT unnest([a, b]) FROM matched_pairs)
        ORDER BY uses DESC, book_id LIMIT {MAX_VOCABULARY_TITLES}"""
    names = (name for (name,) in connection.execute(titles_query).fetchall())
    return pa.Table.from_pylist(cluster_units(pairs, units, names), _MEMBER_SCHEMA)
