"""The entropy and hidden-gem rankings that `bookdim top` lists."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.missing_scores import Score
from bookdim_pipeline.queries.filters import Filters, build_id_predicate
from bookdim_pipeline.queries.limits import DEFAULT_ROW_LIMIT, MAX_ROW_LIMIT
from bookdim_pipeline.queries.missing_scores import open_explainer, require_scores
from bookdim_pipeline.queries.title_search import format_book
from bookdim_pipeline.schemas import RANKING_COLUMNS
from bookdim_pipeline.schemas.metadata import AppealAttributes, EntropyAttributes, GemAttributes
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import (
    Connection,
    connect_duckdb,
    fetch_records,
    run_script,
)
from bookdim_pipeline.storage.snapshots import retry_on_snapshot_change

if TYPE_CHECKING:
    from bookdim_pipeline.ingest.config import ReadingConfig

MAX_WARNINGS = 10
_NO_SORT_VALUE = "it has no value for the score that --by names"
ENTROPY_SORT_COLUMNS = (*RANKING_COLUMNS, "polarisation")
GEM_SORT_COLUMNS = ("appeal_low", "appeal", "audience_appeal")


@dataclass(frozen=True)
class RankingRequest:
    """The options of `bookdim top`. `books_path` is a table that restricts the list to its titles."""

    row_limit: int | None
    sort_column: str | None
    per_genre: int | None
    books_path: str | Path | None
    filters: Filters
    books_config: "ReadingConfig | None" = None

    @property
    def effective_row_limit(self) -> int:
        has_other_limit = self.per_genre or self.books_path
        return self.row_limit or (MAX_ROW_LIMIT if has_other_limit else DEFAULT_ROW_LIMIT)

    def resolve_sort_column(self, default: str, choices: tuple[str, ...]) -> str:
        if self.sort_column and self.sort_column not in choices:
            raise BookdimError(f"--by takes one of {', '.join(choices)}; got {self.sort_column!r}.")
        return self.sort_column or default


class Ranking(NamedTuple):
    """The rows of `bookdim top`, with the metadata for their captions and warnings."""

    rows: list[Row]
    unranked: list[Row]  # The `line`, `title`, `author` and `reason` of each other --books row.
    typed_titles: dict[str, str]  # The --books row of each ranked book, by book id.
    sort_column: str
    like_description: str = ""
    gem_definition: str = ""
    ranks: Mapping[str, int] = {}  # For entropy, each row's rank among all books, by book id.
    entropy_column: str = ""  # The variant of entropy to display.


def _read_entries(
    connection: Connection, data_directory: DataDirectory, request: RankingRequest
) -> list[Row]:
    """Return an entry for each row of `request.books_path`, including its invalid rows."""
    if not request.books_path:
        return []
    from bookdim_pipeline.queries.user_history import read_user_history

    history_file = read_user_history(
        connection,
        data_directory,
        Path(request.books_path),
        request.books_config,
        read_ratings=False,
    )
    return history_file.entries + [
        row | {"line": None, "book_id": None} for row in history_file.rejected_rows
    ]


def _build_entries_predicate(request: RankingRequest, entries: list[Row], id_column: str) -> str:
    book_ids = filter(None, (entry["book_id"] for entry in entries))
    return build_id_predicate(id_column, book_ids) if request.books_path else "true"


def _classify_entries(
    data_directory: DataDirectory,
    entries: list[Row],
    rows: list[Row],
    scored_ids: dict[str, str],
    score: Score,
) -> tuple[list[Row], dict[str, str]]:
    """Return `Ranking.unranked` and `Ranking.typed_titles`, and warn of unmatched titles.

    `scored_ids` maps each entry's book id that has `score` to its id in `rows`.
    """
    unscored_reasons = {}
    if unscored_ids := {entry["book_id"] for entry in entries} - {None, *scored_ids}:
        unscored_reasons = open_explainer(data_directory).map_sentences(score, [*unscored_ids])
    ranked_ids = {row["book_id"] for row in rows}
    input_titles: dict[str, str] = {}
    unranked_entries = []
    warnings = []
    for entry in entries:
        book_id = scored_ids.get(entry["book_id"])
        name = format_book(entry)
        if book_id is None:
            reason = unscored_reasons.get(entry["book_id"]) or entry["reason"] or _NO_SORT_VALUE
            warnings.append(f"Not ranked: {name}: {reason}" if name else f"Not ranked: {reason}")
        elif book_id in input_titles:
            reason = f"the same book as {input_titles[book_id]}"
        elif book_id not in ranked_ids:
            reason = "excluded by a filter or a row limit"
        else:
            input_titles[book_id] = name
            if entry["matched_by"].startswith("similar"):
                warnings.append(f"Read {entry['title']!r} as {entry['matched_title']!r}.")
            continue
        unranked_entries.append(
            {key: entry[key] for key in ("line", "title", "author")} | {"reason": reason}
        )
    if len(warnings) > MAX_WARNINGS:
        omitted_count = len(warnings) - MAX_WARNINGS
        warnings[MAX_WARNINGS:] = [
            f"... and {omitted_count:,} more. --output FILE.xlsx lists every row."
        ]
    for warning in warnings:
        progress.emit_warning(warning)
    return unranked_entries, input_titles


@retry_on_snapshot_change
def list_top_entropy(data_directory: DataDirectory, request: RankingRequest) -> Ranking:
    """Return the top rows of book_entropy, sorted by the run's ranking column by default."""
    table = require_scores(data_directory, "entropy")
    ranking_column = table.read_attributes(EntropyAttributes).ranking_column
    sort_column = request.resolve_sort_column(ranking_column, ENTROPY_SORT_COLUMNS)
    score_columns = ["entropy_adjusted", "entropy"]
    if sort_column == "entropy":
        score_columns.reverse()
    columns = [f"{score}{suffix}" for score in score_columns for suffix in ("", "_low", "_high")]
    columns += ["polarisation", sort_column, *(["genre"] if request.per_genre else [])]
    connection = connect_duckdb()
    entries = _read_entries(connection, data_directory, request)
    is_requested_sql = " OR ".join(
        _build_entries_predicate(request, entries, column) for column in ("work_id", "book_id")
    )
    source_sql = f"{table.scan_with_missing_columns} WHERE {sort_column} IS NOT NULL AND ({is_requested_sql})"
    rating_count_sql = "coalesce(ratings_count, n_reviews)"
    row_limit = request.effective_row_limit
    rows = fetch_records(connection, f"""
        SELECT book_id, title, author, n_reviews, {", ".join(dict.fromkeys(columns))}
        FROM {source_sql} AND {request.filters.build_predicate(connection, data_directory, rating_count_sql, "work_id")}
        QUALIFY row_number() OVER (PARTITION BY genre ORDER BY {sort_column} DESC, book_id)
            <= {request.per_genre or row_limit}
        ORDER BY {"genre," if request.per_genre else ""} {sort_column} DESC, book_id
        LIMIT {row_limit}""")  # fmt: skip
    # A work with several scored editions maps to the best one, which is the last here.
    id_query = (
        f"SELECT unnest([work_id, book_id]), book_id FROM {source_sql} ORDER BY {sort_column}"
    )
    scored_ids = dict(connection.execute(id_query).fetchall()) if entries else {}
    classified_entries = _classify_entries(data_directory, entries, rows, scored_ids, "entropy")
    ranks_query = f"""
        SELECT book_id, row_number() OVER (ORDER BY {sort_column} DESC NULLS LAST, book_id)
        FROM {table.scan_with_missing_columns}
        QUALIFY {build_id_predicate("book_id", (row["book_id"] for row in rows))}"""
    return Ranking(
        rows,
        *classified_entries,
        sort_column,
        ranks=dict(connection.execute(ranks_query).fetchall()),
        entropy_column=sort_column if sort_column in score_columns else ranking_column,
    )


@retry_on_snapshot_change
def list_top_gems(data_directory: DataDirectory, request: RankingRequest) -> Ranking:
    """Return the top gems or, with `request.books_path`, its titles' ranks among all scored books.

    `request.sort_column` changes the order of the rows, and not their ranks.
    """
    rank_score_sql = "appeal_low" if request.books_path else "-rank"
    score_sql = request.resolve_sort_column(rank_score_sql, GEM_SORT_COLUMNS)
    appeal = require_scores(data_directory, "appeal")
    gems = data_directory.require_table("hidden_gems")
    attributes = gems.read_attributes(GemAttributes)
    appeal_scan = appeal.scan_with_missing_columns
    if request.books_path:
        source_sql = f"(SELECT *, NULL::VARCHAR[] AS audience_loves FROM {appeal_scan})"
    else:
        source_sql = gems.scan_with_missing_columns
        if not gems.metadata.row_count:
            raise BookdimError(
                f"There are no gems: {attributes.empty_reason}. --books FILE ranks any titles by appeal."
            )
        if attributes.definition:
            progress.emit_warning(attributes.definition)
    connection = connect_duckdb()
    entries = _read_entries(connection, data_directory, request)
    predicate = request.filters.build_predicate(connection, data_directory, "times_rated")
    predicate += f" AND {_build_entries_predicate(request, entries, 'book_id')}"
    views = {
        "candidates": f"""SELECT *, {rank_score_sql} AS rank_score, {score_sql} AS score,
            {predicate} AS passes_filters FROM {source_sql}""",
        "similar_books": f"FROM {data_directory.require_table('similar_books').scan}",
        "book_appeal": f"FROM {appeal_scan}",
    }
    script_path = Path(__file__).with_name("gems.sql")
    row_limit = request.effective_row_limit
    run_script(connection, script_path, views, row_limit=row_limit, per_genre=request.per_genre)
    rows = fetch_records(connection, "FROM gem_list")
    if request.per_genre and rows and not any(row["genre"] for row in rows):
        progress.emit_warning(
            "These books have no genre, so --per-genre lists them as one group. "
            "--genre NAME also matches their tags."
        )
    if request.books_path:
        gem_ranks = dict(connection.execute(f"SELECT book_id, rank FROM {gems.scan}").fetchall())
        rows = [row | {"gem_rank": gem_ranks.get(row["book_id"])} for row in rows]
    scored_ids = {entry["book_id"]: entry["book_id"] for entry in entries if not entry["reason"]}
    classified_entries = _classify_entries(data_directory, entries, rows, scored_ids, "appeal")
    like_description = appeal.read_attributes(AppealAttributes).like_description
    return Ranking(
        rows,
        *classified_entries,
        request.sort_column or "rank",
        like_description,
        attributes.definition or "",
    )
