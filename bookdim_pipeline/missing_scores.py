"""The reason for each missing entropy or appeal, for the terminal and the report.

A reason describes the input or the run, never the book's quality. This module imports neither
pandas nor the models, because `bookdim book` loads it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from bookdim_pipeline.core.types import Row
from bookdim_pipeline.core.wording import format_count
from bookdim_pipeline.schemas.metadata import EntropyAttributes, GenreAttributes, RunAttributes
from bookdim_pipeline.storage.duckdb_utils import Connection, fetch_int, fetch_records
from bookdim_pipeline.storage.tables import Table

type Score = Literal["entropy", "appeal"]
INPUT_TABLES = (
    *("row_counts", "books", "raw_reviews", "ratings"),
    *("genre_books", "book_entropy", "unscored_books", "book_appeal"),
)
# The defaults of format 1 and 2, whose tables do not record their settings.
_DEFAULT_SETTINGS = {"min_characters": 100, "min_reviews": 15, "min_ratings": 5, "draw_size": 50}


class Reason(NamedTuple):
    code: str  # A stable identifier of the cause.
    sentence: str


_RUN_DEFERRED = Reason("deferred", "The run's time ran out first. The next run continues.")


class MissingScores(NamedTuple):
    """The books that lack a score. Books with the same cause and counts share one `Reason`."""

    rows: pa.Table  # book_id, work_id, and reason_index into `reasons`
    reasons: list[Reason]


class MissingScoreExplainer:
    """Explains missing scores from a run's tables.

    Args:
        connection: The DuckDB connection for the queries.
        tables: Those of `INPUT_TABLES` that the run has, by name.
        skip_reasons: Why the run skipped the branch "entropy" or "gems", if it did.
    """

    def __init__(
        self,
        connection: Connection,
        tables: Mapping[str, Table],
        skip_reasons: Mapping[str, str | None],
    ) -> None:
        self._connection = connection
        self._tables = tables
        self._skip_reasons = skip_reasons
        self._settings: dict[str, Any] = dict(_DEFAULT_SETTINGS)
        if "book_entropy" in tables:
            attributes = tables["book_entropy"].read_attributes(EntropyAttributes)
            self._settings["draw_size"] = attributes.draw_size or _DEFAULT_SETTINGS["draw_size"]
        self._settings |= tables["row_counts"].read_attributes(RunAttributes).settings

    def explain_run(self, score: Score) -> Reason | None:
        """Return why no book has `score`, or None if a book has it."""
        return self._explain_run_entropy() if score == "entropy" else self._explain_run_appeal()

    def explain_books(self, score: Score, book_ids: Sequence[str] | None = None) -> MissingScores:
        """Return the reason for each of `book_ids` (default: all books) that lacks `score`.

        Appeal has a row per work. With `join_editions` off, entropy also has a row per edition,
        in which `book_id` differs from `work_id`.
        """
        condition = "true"
        if book_ids is not None:
            requested_ids = pa.table({"id": pa.array(book_ids, pa.string())})
            self._connection.register("requested_ids", requested_ids)
            condition = "book_id IN (FROM requested_ids)"
        if f"book_{score}" not in self._tables:
            run_reason = self.explain_run(score)
            assert run_reason
            rows = self._connection.sql(f"""
                SELECT book_id, book_id AS work_id, 0 AS reason_index
                FROM {self._tables["books"].scan} WHERE {condition}""").to_arrow_table()
            return MissingScores(rows, [run_reason])
        build_query, explain_counts = {
            "entropy": (self._build_entropy_query, self._explain_entropy_counts),
            "appeal": (self._build_appeal_query, self._explain_appeal_counts),
        }[score]
        self._connection.execute(
            f"CREATE OR REPLACE TEMP TABLE missing_scores AS {build_query(condition)}"
        )
        rows = self._connection.sql("""
            SELECT book_id, work_id, dense_rank() OVER (ORDER BY counts) - 1 AS counts_index
            FROM missing_scores ORDER BY book_id, work_id""").to_arrow_table()
        counts_query = "SELECT DISTINCT counts FROM missing_scores ORDER BY counts"
        index_by_reason: dict[Reason, int] = {}
        reason_indices = [
            index_by_reason.setdefault(explain_counts(row["counts"]), len(index_by_reason))
            for row in fetch_records(self._connection, counts_query)
        ]
        index_column = pc.take(pa.array(reason_indices, pa.int32()), rows["counts_index"])
        return MissingScores(rows.set_column(2, "reason_index", index_column), [*index_by_reason])

    def map_sentences(self, score: Score, book_ids: Sequence[str]) -> dict[str, str]:
        """Return the reason's sentence, by id, for each of `book_ids` that lacks `score`."""
        rows, reasons = self.explain_books(score, book_ids)
        return {row["book_id"]: reasons[row["reason_index"]].sentence for row in rows.to_pylist()}

    def _build_review_counts_query(self, condition: str = "true") -> str:
        """Return SQL for the review counts of each unit that entropy scores: a work or an edition."""
        unit_column = "book_id" if self._settings.get("join_editions", True) else "edition_id"
        return f"""
            SELECT {unit_column} AS book_id, any_value(r.book_id) AS work_id, count(*) AS total,
                count(*) FILTER (characters >= {self._settings["min_characters"]}) AS long
            FROM {self._tables["raw_reviews"].scan} r WHERE {condition} GROUP BY 1"""

    def _build_entropy_query(self, condition: str) -> str:
        scans = {name: table.scan for name, table in self._tables.items()}
        counts_query = self._build_review_counts_query("r.book_id IN (SELECT work_id FROM units)")
        return rf"""
            WITH units AS MATERIALIZED (
                SELECT book_id, book_id AS work_id FROM {scans["books"]} WHERE {condition}
                UNION SELECT book_id, work_id FROM {scans["genre_books"]} WHERE {condition}),
            review_counts AS MATERIALIZED ({counts_query})
            SELECT book_id, work_id, {{
                'total': coalesce(total, 0),
                'long': coalesce(long, 0),
                'usable': coalesce(n_reviews, TRY_CAST(regexp_extract(reason, '^(\d+) of', 1) AS BIGINT)),
                'foreign': TRY_CAST(regexp_extract(reason, '(\d+) in a language', 1) AS BIGINT),
                'is_deferred': coalesce(contains(reason, 'budget'), false),
                'is_included': work_id IN (SELECT work_id FROM {scans["genre_books"]}),
                'is_split': total IS NULL AND book_id = work_id
                    AND work_id IN (SELECT work_id FROM review_counts)}} AS counts
            FROM units LEFT JOIN review_counts USING (book_id, work_id)
            LEFT JOIN (SELECT book_id, work_id, entropy, n_reviews FROM {scans["book_entropy"]})
                USING (book_id, work_id)
            LEFT JOIN (SELECT book_id, reason FROM {scans["unscored_books"]}) USING (book_id)
            WHERE entropy IS NULL"""

    def _explain_entropy_counts(self, counts: Row) -> Reason:
        total, usable = counts["total"], counts["usable"]
        required_count = max(self._settings["draw_size"], self._settings["min_reviews"])
        if not (total or counts["is_split"]):
            return Reason("no_reviews", "The input has no written review of it.")
        if not counts["is_included"]:
            genres = self._tables["genre_books"].read_attributes(GenreAttributes).genres
            genres_text = " or ".join(genres)
            return Reason(
                "other_genre", f"This run scored only books whose top genre is {genres_text}."
            )
        if counts["is_split"]:
            return Reason("scored_by_edition", "This run treats each of its editions separately.")
        if counts["is_deferred"] or (usable or 0) >= required_count:
            return Reason(
                "deferred",
                "The run's time ran out before its reviews were read. The next run continues.",
            )
        total_text = f"The input has {format_count(total, 'review')} of it"
        required_text = f"A score needs {required_count}"
        if usable is None and counts["long"] >= self._settings["min_reviews"]:
            return Reason(
                "repeated_reviews",
                f"{total_text}, but each one that is long enough is also posted under other books.",
            )
        if (counts["long"] if usable is None else usable) == total:
            return Reason("few_reviews", f"{total_text}. {required_text}.")
        if usable is None:
            return Reason(
                "short_reviews",
                f"{total_text}, {counts['long'] or 'none'} with {self._settings['min_characters']} "
                f"characters or more. {required_text} of that length.",
            )
        cause_text = (
            "The rest are too short, repeated, or in a language that the model does not read."
        )
        if counts["foreign"]:
            cause_text = f"The model does not read the language of {counts['foreign']:,}."
        return Reason(
            "unusable_reviews",
            f"{total_text}, {usable or 'none'} of them usable. {required_text}. {cause_text}",
        )

    def _build_appeal_query(self, condition: str) -> str:
        scans = {name: table.scan for name, table in self._tables.items()}
        return f"""
            SELECT book_id, book_id AS work_id, {{
                'usable': coalesce(usable, 0),
                'has_unusable': coalesce(in_reviews, 0) > coalesce(usable, 0)}} AS counts
            FROM (SELECT book_id FROM {scans["books"]} WHERE {condition})
            ANTI JOIN {scans["book_appeal"]} USING (book_id)
            LEFT JOIN (SELECT book_id, count(*) AS usable FROM {scans["ratings"]}
                WHERE {condition} GROUP BY 1) USING (book_id)
            LEFT JOIN (SELECT book_id, count(rating) AS in_reviews FROM {scans["raw_reviews"]}
                WHERE {condition} GROUP BY 1) USING (book_id)"""

    def _explain_appeal_counts(self, counts: Row) -> Reason:
        usable = counts["usable"]
        required_text = f"An estimate needs {self._settings['min_ratings']}."
        if counts["has_unusable"]:
            return Reason(
                "ratings_without_readers",
                f"Its reviews have stars, but {f'only {usable}' if usable else 'none'} of its "
                f"ratings can be tied to a distinct reader. {required_text}",
            )
        if not usable:
            return Reason("no_ratings", "No reader in this data rated it.")
        readers_text = format_count(usable, "reader")
        return Reason("few_ratings", f"{readers_text} in this data rated it. {required_text}")

    def _explain_run_entropy(self) -> Reason | None:
        book_entropy = self._tables.get("book_entropy")
        if book_entropy and fetch_int(
            self._connection, f"SELECT count(entropy) FROM {book_entropy.scan}"
        ):
            return None
        review_count = self._tables["raw_reviews"].metadata.row_count
        if not review_count:
            return Reason("no_reviews", "The input has no review text.")
        min_count = self._settings["min_reviews"]
        required_count = max(self._settings["draw_size"], min_count)
        max_count = fetch_int(
            self._connection, f"SELECT max(long) FROM ({self._build_review_counts_query()})"
        )
        total_text = f"The input has {format_count(review_count, 'review')}"
        if max_count < required_count:
            return Reason(
                "few_reviews",
                f"{total_text}, but a score needs {required_count} of one book, each of "
                f"{self._settings['min_characters']} characters or more. "
                + (f"No book has more than {max_count}." if max_count else "None is that long."),
            )
        if book_entropy and book_entropy.is_partial:
            return _RUN_DEFERRED
        return self._explain_only_setting("entropy", "ratings") or Reason(
            "unusable_reviews",
            f"{total_text}, but no book that this run covers has {required_count} left after "
            "dropping those that are too short, repeated, or in a language that the model does not read.",
        )

    def _explain_run_appeal(self) -> Reason | None:
        if "book_appeal" in self._tables:
            return None
        if reason := self._explain_only_setting("gems", "reviews"):
            return reason
        if self._tables["ratings"].is_partial:
            return _RUN_DEFERRED
        if not (rating_count := self._tables["ratings"].metadata.row_count):
            return Reason("no_ratings", "The input has no ratings that name their reader.")
        return Reason(
            "few_ratings",
            f"The input has {format_count(rating_count, 'rating')}, which is too few to model. Only "
            f"those of books with {self._settings['min_ratings']} ratings or more count.",
        )

    def _explain_only_setting(self, branch: str, other_input: str) -> Reason | None:
        if (self._skip_reasons.get(branch) or "").startswith("only "):
            return Reason("not_requested", f"This run was limited to {other_input}.")
        return None
