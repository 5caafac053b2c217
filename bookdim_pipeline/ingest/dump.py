"""The set of staged input files, and builders of SQL queries over their rows."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import pyarrow as pa

from bookdim_pipeline.ingest.reader_key import generate_reader_key
from bookdim_pipeline.ingest.staging import EMPTY_ROWS_QUERY
from bookdim_pipeline.storage.duckdb_utils import (
    Connection,
    build_parquet_scan,
    quote_literal,
    run_script,
)

SQL_DIRECTORY = Path(__file__).with_name("sql")
LIKES_SCALE = "likes"  # the scale on which 1 is a like, and 0 or -1 a dislike
SIGNED_LIKES_SCALE = "-1-1"  # like LIKES_SCALE, but 0 means not rated
# Values in DumpFile.columns for a field that has no source column.
FROM_FILE_NAME = "(the file's name)"
FROM_EXPORT_FILE = "(the file)"
FROM_AUTHOR_COLUMN = "(the author column)"
# The catalogue columns that a details table `d` can join on, and the SQL for its matching id.
JOIN_KEYS = {
    "book_id": "d.book_id",
    "goodreads_id": "d.book_id",
    "work_id": "d.book_id",
    "isbn": "parse_isbn(d.book_id)",
}
# The fields of a review or a rating that describe its book.
BOOK_FIELDS = (
    *("book_id", "work_id", "title", "author", "author_sorted", "isbn", "isbn13"),
    *("year", "genres", "language", "average_rating", "ratings_count"),
)
_parse_columns = cache(json.loads)


@dataclass
class DumpFile:
    """A row of the dump_files table."""

    file: str
    layout: str
    role: str
    columns: str
    fingerprint: str
    staged: str
    source: str
    part: int = 0
    line_offset: int = 0
    prefix: str = ""
    rank: int = 0
    rows: int = 0
    bad_rows: int = 0
    scale: str | None = None
    dates: str | None = None
    title: str | None = None
    reader: str | None = None
    mapped_ids: bool = False
    one_reader: bool = False
    display_names: bool = False
    join_key: str | None = None

    @property
    def names(self) -> dict[str, str]:
        """The column name of each field."""
        return dict(_parse_columns(self.columns))

    def has_field(self, field: str) -> bool:
        return field in _parse_columns(self.columns)

    def set_column(self, field: str, name: str | None) -> None:
        names = {f: n for f, n in (self.names | {field: name}).items() if n}
        self.columns = json.dumps(names, ensure_ascii=False)

    @property
    def parse_key(self) -> tuple[str | None, ...]:
        """A key that is equal for files that one query can read."""
        return self.columns, self.role, self.scale, self.dates, self.prefix


class Dump:
    """The staged files in `directory`. A file's `rank` is its index in `files`.

    `reader_key` keys the pseudonyms of readers. Without one, a random key is used.
    """

    def __init__(
        self,
        connection: Connection,
        directory: Path,
        files: Sequence[DumpFile],
        reader_key: str = "",
    ) -> None:
        self.connection = connection
        self.directory = directory
        self.files = list(files)
        connection.execute("SET VARIABLE reader_key = ?", [reader_key or generate_reader_key()])

    @classmethod
    def from_table(
        cls, connection: Connection, directory: Path, dump_files: pa.Table, reader_key: str = ""
    ) -> "Dump":
        return cls(
            connection, directory, [DumpFile(**row) for row in dump_files.to_pylist()], reader_key
        )

    def list_files(self, role: str) -> list[DumpFile]:
        return [file for file in self.files if file.role == role]

    def run_script(
        self, script: str, views: dict[str, str] | None = None, **variables: object
    ) -> None:
        run_script(self.connection, SQL_DIRECTORY / f"{script}.sql", views, **variables)

    def select_all_rows(self, files: Iterable[DumpFile]) -> str:
        """Return a subquery of every row, with its file's `rank`, `problem` and `stars` out of 5."""
        groups: dict[tuple[str | None, ...], list[DumpFile]] = {}
        for file in files:
            groups.setdefault(file.parse_key, []).append(file)
        subqueries = [self._select_group_rows(group) for group in groups.values()] or [
            self._select_group_rows([])
        ]
        return f"({' UNION ALL BY NAME '.join(subqueries)})"

    def _select_group_rows(self, files: list[DumpFile]) -> str:
        """Select from files with one `parse_key` in a single scan, since there may be thousands."""
        first_file = files[0] if files else DumpFile("", "", "", "{}", "", "", "")
        rows_query = (
            f"{self._build_scan(files)} UNION ALL BY NAME {EMPTY_ROWS_QUERY}"
            if files
            else EMPTY_ROWS_QUERY
        )
        overrides_sql = ", ".join(
            f"{sql} AS {name}"
            for name, sql in self._build_field_overrides(files, first_file).items()
        )
        requires_book = first_file.role in ("opinions", "books")
        return f"""
            SELECT * REPLACE (coalesce(problem,
                    CASE WHEN {requires_book} AND book_id IS NULL AND title IS NULL THEN 'it names no book'
                        WHEN characters IS NULL THEN rating_problem END) AS problem)
            FROM (SELECT * REPLACE ({overrides_sql}), {quote_literal(first_file.prefix)} AS prefix, {_build_stars_expression(first_file.scale)} AS stars,
                    CASE WHEN isnan(rating) THEN 'the rating is not a number: ' || unread_rating
                        WHEN rating <> 0 AND stars IS NULL
                        THEN printf('the rating %g is outside the scale {first_file.scale}', rating)
                    END AS rating_problem
                FROM ({rows_query}))"""

    def _build_scan(self, files: list[DumpFile]) -> str:
        """Scan the rows of `files`. One staged file may hold several inputs, each as a `part`."""
        staged_names = list(dict.fromkeys(file.staged for file in files))
        scan_sql = build_parquet_scan(self.directory / name for name in staged_names)
        if (
            sum(other_file.staged == staged_names[0] for other_file in self.files)
            == len(files)
            == 1
        ):
            line_sql = f"line + {files[0].line_offset}"
            return f"SELECT * REPLACE ({line_sql} AS line), {files[0].rank} AS rank FROM {scan_sql}"
        staged_indices = {name: index for index, name in enumerate(staged_names)}
        columns = {
            "staged": [staged_indices[file.staged] for file in files],
            "part": [file.part for file in files],
            "rank": [file.rank for file in files],
            "line_offset": [file.line_offset for file in files],
        }
        unnest_expressions = ", ".join(
            f"{_format_list_literal(values, 'INTEGER')}.unnest() AS {n}"
            for n, values in columns.items()
        )
        return f"""
            SELECT * REPLACE (line + line_offset AS line)
            FROM (SELECT *, file_index AS staged FROM {scan_sql})
            JOIN (SELECT {unnest_expressions}) USING (staged, part)"""

    def _build_field_overrides(self, files: list[DumpFile], first_file: DumpFile) -> dict[str, str]:
        """Return SQL for the fields that inference reassigned or that are constant for a file."""
        names = first_file.names
        overrides = {field: "NULL::VARCHAR" for field in ("title", "author") if field not in names}
        is_month_first = first_file.dates == "month first"
        overrides["date"] = (
            "coalesce(nullif(date_month_first, -1), date)" if is_month_first else "date"
        )
        if names.get("title") == FROM_FILE_NAME:
            overrides["title"] = (
                f"{_format_list_literal([f.title for f in self.files], 'VARCHAR')}[rank + 1]"
            )
        if names.get("user_id") == FROM_EXPORT_FILE:
            overrides["user_id"] = (
                f"pseudonymize({_format_list_literal([f.reader for f in self.files], 'VARCHAR')}[rank + 1])"
            )
        if names.get("user_id") == FROM_AUTHOR_COLUMN:
            overrides["user_id"] = "parse_reader_id(coalesce(author_id, author))"
        return overrides

    def select_valid_rows(self, files: Iterable[DumpFile]) -> str:
        return f"(FROM {self.select_all_rows(files)} WHERE problem IS NULL)"

    def select_lookup(self, role: str, key: str, value: str) -> str:
        """Return a subquery of `key` and `value`, in which a later file overrides an earlier one."""
        return f"""(SELECT {key}, arg_max({value}, make_row_position(rank, line)) AS value
                    FROM {self.select_valid_rows(self.list_files(role))} GROUP BY ALL)"""

    def select_interactions(self, files: Sequence[DumpFile], map_readers: bool = True) -> str:
        """Return a subquery of the valid rows, with namespaced `edition_id` and `reader` ids.

        Without `map_readers`, a file's row numbers for readers are kept, which saves a join.
        """
        rows_query = self._select_mapped_rows(files, self.select_valid_rows, map_readers)
        return f"(SELECT *, prefix || user_id AS reader FROM {rows_query})"

    def select_book_variants(self, files: Sequence[DumpFile]) -> str:
        """Return a subquery of the distinct values of `BOOK_FIELDS`, with `edition_id` and `uses`."""

        def count_variants(group: Sequence[DumpFile]) -> str:
            # A field that no file has is null, and need not be hashed for every row.
            present_fields = [
                name for name in BOOK_FIELDS if any(file.has_field(name) for file in group)
            ]
            keys_sql = ", ".join(["prefix", "rank", *present_fields])
            return f"""(SELECT {keys_sql}, count(*) AS uses FROM {self.select_valid_rows(group)}
                GROUP BY ALL UNION ALL BY NAME {EMPTY_ROWS_QUERY})"""

        return self._select_mapped_rows(files, count_variants, map_readers=False)

    def _select_mapped_rows(
        self,
        files: Sequence[DumpFile],
        select_rows: Callable[[Sequence[DumpFile]], str],
        map_readers: bool,
    ) -> str:
        """Return `select_rows` of `files`, with ids in place of row numbers, and `edition_id`."""
        subqueries = [f"FROM {select_rows([file for file in files if not file.mapped_ids])}"]
        if mapped_files := [file for file in files if file.mapped_ids]:
            rows_query = self._map_ids(select_rows(mapped_files), "book_map", "book_id")
            if map_readers:
                rows_query = self._map_ids(rows_query, "user_map", "user_id")
            subqueries.append(f"FROM {rows_query}")
        return f"""(SELECT *, make_edition_id(prefix, book_id, title, author) AS edition_id
            FROM ({" UNION ALL BY NAME ".join(subqueries)}))"""

    def _map_ids(self, rows_query: str, role: str, field: str) -> str:
        """Replace the row numbers in `field` with the ids that the files of `role` map them to."""
        return f"""(SELECT r.* REPLACE (ids.value AS {field}) FROM {rows_query} r
            LEFT JOIN {self.select_lookup(role, "row_id", field)} ids ON ids.row_id = r.{field})"""

    def select_catalogue(self, files: Sequence[DumpFile]) -> str:
        """Return a subquery of the valid rows of catalogue files, with their `edition_id`."""
        return f"""(SELECT *, make_edition_id(prefix, book_id, title, author) AS edition_id
            FROM {self.select_valid_rows(files)})"""

    def select_book_keys(self, source: str) -> str:
        """Return a subquery of the ids by which a details table can refer to `source`'s editions."""
        source_files = [file for file in self.files if file.source == source]
        catalogue_files = [f for f in source_files if f.role == "books" and f.has_field("book_id")]
        interaction_files = [file for file in source_files if file.role == "opinions"]
        rows_query = (
            self.select_catalogue(catalogue_files)
            if catalogue_files
            else self.select_interactions(interaction_files)
        )
        return f"(SELECT DISTINCT edition_id, {', '.join(JOIN_KEYS)} FROM {rows_query})"

    def select_details(self, files: Sequence[DumpFile]) -> str:
        """Return a subquery of the rows of details tables, each with the `edition_id` it joins."""
        subqueries = [f"SELECT *, NULL::VARCHAR AS edition_id FROM {self.select_valid_rows([])}"]
        for source, key in dict.fromkeys((f.source, f.join_key) for f in files if f.join_key):
            group = [file for file in files if (file.source, file.join_key) == (source, key)]
            subqueries.append(f"""
                SELECT d.*, edition_id FROM {self.select_valid_rows(group)} d
                JOIN (SELECT DISTINCT edition_id, {key} AS id FROM {self.select_book_keys(source)}) k
                    ON k.id = {JOIN_KEYS[key]}""")
        return f"({' UNION ALL BY NAME '.join(subqueries)})"

    def count_rows(self) -> dict[str, int]:
        row_count = sum(file.rows for file in self.files)
        bad_row_count = sum(file.bad_rows for file in self.files)
        return {
            "in": row_count,
            "kept": row_count - bad_row_count,
            "could not be read": bad_row_count,
        }

    def rename_files(self, format_path: Callable[[Path], str]) -> None:
        for file in self.files:
            file.file = format_path(Path(file.file))

    def to_table(self) -> pa.Table:
        return pa.Table.from_pylist([asdict(file) for file in self.files])


def _build_stars_expression(scale: str | None) -> str:
    if scale in (LIKES_SCALE, SIGNED_LIKES_SCALE):
        zero_clause = "WHEN 0 THEN 1" if scale == LIKES_SCALE else ""
        return f"(CASE rating WHEN 1 THEN 5 WHEN -1 THEN 1 {zero_clause} END)::DOUBLE"
    minimum, _, maximum = (scale if scale and scale != "auto" else "1-5").partition("-")
    # Half a star is valid on any scale. Later steps use 0 for "unread", so a rating of 0 becomes 0.01.
    return f"""CASE WHEN rating BETWEEN {min(float(minimum), 0.5)} AND coalesce(out_of, {maximum})
        THEN greatest(rating * 5 / coalesce(out_of, {maximum}), 0.01) END"""


def _format_list_literal(values: Sequence[object], sql_type: str) -> str:
    """Format `values` as one JSON literal, which DuckDB plans faster than many constants."""
    return f"""from_json({quote_literal(json.dumps(values))}, '["{sql_type}"]')"""
