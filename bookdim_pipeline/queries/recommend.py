"""Recommendations for one reader, from a table of their books or from a few titles."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bookdim_pipeline.core.types import Row
from bookdim_pipeline.ingest.series import BOX_SET_OR_GUIDE
from bookdim_pipeline.picks import few_titles, listing, title_rules
from bookdim_pipeline.picks.evidence import (
    MIN_SHARED_READERS,
    STRONG_SHARED_READERS,
    describe_content_agreement,
)
from bookdim_pipeline.picks.features import MAX_DISLIKE_STARS
from bookdim_pipeline.picks.ranker import load_ranker
from bookdim_pipeline.picks.series_constraints import apply_list_constraints
from bookdim_pipeline.queries import pick_inputs
from bookdim_pipeline.queries.filters import Filters, build_id_predicate
from bookdim_pipeline.queries.pick_inputs import RecommendationRequest
from bookdim_pipeline.schemas.metadata import RankerAttributes
from bookdim_pipeline.storage.arrays import to_array, to_column, to_mask, to_text_column
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import (
    Connection,
    connect_duckdb,
    fetch_records,
    quote_literal,
)
from bookdim_pipeline.storage.snapshots import retry_on_snapshot_change

if TYPE_CHECKING:
    import pandas as pd

DISCOVERY_COUNT = 5
_BOOK_COLUMNS = ("book_id", "title", "author", "year", "genre", "times_rated")


@dataclass(frozen=True)
class Recommendations:
    """The result of `recommend`. Books are dictionaries.

    Attributes:
        picks: The recommended books, best first, with `book_id`, `title`, `author`, `year`, `genre`,
            `times_rated`, `predicted_rating`, `because_you_liked` and `evidence`, which has an
            item for each title in `because_you_liked`.
        matched: The input books that the picks are based on, with `book_id`, `title`, `rating`,
            `matched_by`, `matched_title` and `matched_author`.
        unmatched: The input rows that could not be used, with `title`, `author`, `rating` and
            `reason`.
        discoveries: Up to five additional picks that `discover` would return. It is empty with
            `discover`, `gems` or `to_read`.
        shortfall_reason: Why there are fewer picks than requested, or None if there are enough.

    Example:
        >>> result = api.recommend(like=["Gone Girl"])
        >>> result.frame()[["title", "predicted_rating"]]
    """

    picks: list[Row]
    matched: list[Row]
    unmatched: list[Row]
    discoveries: list[Row] = field(default_factory=list)
    shortfall_reason: str | None = None

    def frame(self) -> "pd.DataFrame":
        """Return `picks` as a DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.picks)


@retry_on_snapshot_change
def recommend_books(
    data_directory: DataDirectory, request: RecommendationRequest, row_limit: int
) -> Recommendations:
    """Rank the books that the reader has not read, and explain each of the top `row_limit`."""
    recommender = _Recommender(data_directory, request)
    is_discovery = recommender.mark_discoveries()
    picks = recommender.list_picks(is_discovery | (not request.discover), row_limit)
    discoveries = []
    if not (request.discover or request.gems_only or request.to_read_only):
        authors = {pick["author"] for pick in picks} - {None}
        pick_ids = {pick["book_id"] for pick in picks}
        discovery_candidates = recommender.list_picks(
            is_discovery, len(picks) + 2 * DISCOVERY_COUNT
        )
        discoveries = [
            pick
            for pick in discovery_candidates
            if pick["book_id"] not in pick_ids and pick["author"] not in authors
        ][:DISCOVERY_COUNT]
    reason = recommender.explain_shortfall(len(picks)) if len(picks) < row_limit else None
    return Recommendations(picks, recommender.matched, recommender.unmatched, discoveries, reason)


class _Candidate(NamedTuple):
    book: Row
    predicted_stars: np.float32
    support: listing.Support
    rank: int  # The book's row in `support`.


class _Recommender:
    """One reader's history and the stored models. Books are row indices of book_neighbours."""

    def __init__(self, data_directory: DataDirectory, request: RecommendationRequest) -> None:
        self._data_directory = data_directory
        self._request = request
        data_directory.require_table("rating_model")
        links_attributes = data_directory.require_table("book_links").read_attributes(
            RankerAttributes
        )
        self._ranker = load_ranker(links_attributes.ranker_parameters)
        attributes = data_directory.require_table("book_neighbours").read(
            ["book_id", "n_ratings", "author_number", "follows"]
        )
        self._book_ids = attributes["book_id"]
        self._predecessors = to_array(attributes["follows"])
        self._connection = connect_duckdb()

        entries, rejected_rows, self._read_ids = pick_inputs.collect_entries(
            self._connection, data_directory, request
        )
        self._is_entry = self._mark_books(entry["book_id"] for entry in entries)
        index_by_id = {
            self._book_ids[index].as_py(): index
            for index in np.flatnonzero(self._is_entry).tolist()
        }
        self.matched, unmatched_entries = pick_inputs.partition_entries(
            entries, index_by_id, request.to_read_only
        )
        self.unmatched = rejected_rows + unmatched_entries
        self._read_books = np.flatnonzero(self._mark_books(self._read_ids))
        self._model = pick_inputs.load_item_model(data_directory, attributes)
        self._history = pick_inputs.load_user_history(
            data_directory, self._model, index_by_id, self.matched
        )
        has_few_titles = (~self._history.is_disliked).sum() <= few_titles.MAX_TABLE_BOOKS
        self._stored_links = None
        if (has_few_titles or not request.history_path) and not request.to_read_only:
            self._stored_links = pick_inputs.load_history_links(data_directory, self._history)
        self._is_allowed = _build_filter_mask(
            self._connection, data_directory, request, self._book_ids
        )
        self._is_allowed[self._read_books] = False
        self._is_redundant = self._build_redundancy_test(entries)

    def _mark_books(self, book_ids: Iterable[str | None]) -> NDArray[np.bool_]:
        return to_mask(pc.is_in(self._book_ids, to_text_column([*filter(None, book_ids)])))

    def mark_discoveries(self) -> NDArray[np.bool_]:
        books = self._data_directory.require_table("book_appeal").read(["book_id", "times_rated"])
        times_rated = to_array(
            books["times_rated"].take(pc.index_in(self._book_ids, books["book_id"]))
        )
        is_discovery = listing.mark_discoveries(self._read_books, self._model.authors, times_rated)
        if self._data_directory.get_table(
            "pick_links"
        ).metadata.row_count:  # It excludes spin-offs.
            column = self._data_directory.require_table("pick_links").read(["is_discovery"])[0]
            is_discovery &= to_mask(column)
        return is_discovery

    def list_picks(self, mask: NDArray[np.bool_], row_limit: int) -> list[Row]:
        """Return the best books among those that `mask` selects and the request allows."""
        candidate_by_index: dict[int, _Candidate] = {}

        def iter_indices() -> Iterator[int]:
            for ranking, support in self._iter_rankings(self._is_allowed & mask):
                stars, _ = self._model.predict_stars(self._history, ranking)
                rank_by_index = {index: rank for rank, index in enumerate(ranking.tolist())}
                for index, book in self._fetch_eligible_books(ranking, support).items():
                    rank = rank_by_index[index]
                    candidate_by_index[index] = _Candidate(book, stars[rank], support, rank)
                    yield index

        indices = iter_indices()
        if not self._request.to_read_only:  # List constraints do not apply to this shelf.
            indices = apply_list_constraints(
                indices, self._model.authors, self._predecessors, self._read_books.tolist()
            )
        picks = []
        for index in islice(indices, row_limit):
            book, predicted_stars, support, rank = candidate_by_index[index]
            pick = {name: book[name] for name in _BOOK_COLUMNS}
            pick["predicted_rating"] = round(float(predicted_stars.clip(1, 5)), 2)
            picks.append(pick | self._explain_pick(support, rank, index))
        return picks

    def _iter_rankings(
        self, is_allowed: NDArray[np.bool_]
    ) -> Iterator[tuple[NDArray[np.intp], listing.Support]]:
        """Yield the order of the stored links if they apply, then the ranker's for the other books."""
        model = self._model
        history = self._history
        if self._request.to_read_only:
            candidates = np.flatnonzero(is_allowed & self._is_entry)
        else:
            is_allowed &= ~listing.mark_rejected_books(history, model.authors, self._predecessors)
            if self._stored_links:
                links, excluded_books = self._stored_links
                is_allowed[excluded_books] = False
                ranking, support = few_titles.rank_linked_books(history, links, is_allowed)
                yield ranking, support
                is_allowed[ranking] = False
            candidates = model.find_candidates(history, is_allowed)
        ranking = listing.rank_candidates(model, self._ranker, history, candidates)
        shared_counts = pick_inputs.load_shared_counts(self._data_directory, history, ranking)
        yield (
            ranking,
            listing.compute_support(
                model,
                history,
                shared_counts,
                ranking,
                requires_strong_overlap=bool(self._stored_links),
            ),
        )

    def _fetch_eligible_books(
        self, ranking: NDArray[np.intp], support: listing.Support
    ) -> dict[int, Row]:
        """Return the books of `ranking` that have evidence, without box sets and redundant books."""
        if self._request.to_read_only:
            return self._fetch_books(ranking, "true")
        is_single_book_sql = f"NOT regexp_matches(title, {quote_literal(BOX_SET_OR_GUIDE)})"
        books = self._fetch_books(ranking[support.strengths.any(axis=1)], is_single_book_sql)
        return {index: book for index, book in books.items() if not self._is_redundant(book)}

    def _explain_pick(self, support: listing.Support, rank: int, index: int) -> Row:
        history_indices = support.list_reasons(rank)
        evidence = []
        for history_index in history_indices:
            phrases = (
                [f"{shared_reader_count:,} shared readers"]
                if (shared_reader_count := support.shared[rank, history_index])
                else []
            )
            if self._model.content and support.has_agreement[rank, history_index]:
                phrases.append(
                    describe_content_agreement(
                        self._model.content, index, self._history.books[history_index]
                    )
                )
            evidence.append(", ".join(phrases))
        return {
            "because_you_liked": [self.matched[column]["title"] for column in history_indices],
            "evidence": evidence,
        }

    def explain_shortfall(self, pick_count: int) -> str:
        request = self._request
        subject = "No other" if pick_count else "No"
        if request.to_read_only:
            return f"{subject} book on the to-read shelf is in rating_model and passes the filters."
        noun_phrase = "hidden gem" if request.gems_only else "book"
        noun_phrase += " by a new author who is not a household name" if request.discover else ""
        noun_phrase += " that passes the filters" if request.filters != Filters() else ""
        content_phrase = "or agrees in content with" if self._model.content else "with"
        sentences = [
            f"{subject} {noun_phrase} qualifies. A pick is unread, is next in its series, and shares "
            f"{MIN_SHARED_READERS} readers {content_phrase} a liked book."
        ]
        if self._stored_links:
            sentences.append(
                f"Fewer than {STRONG_SHARED_READERS} shared readers count only if the two books have "
                "similar audiences."
            )
        if self._model.content and not self._model.content.has_description.any():
            sentences.append(
                "A broad genre alone is not agreement, and no description is embedded."
            )
        return " ".join(sentences)

    def _fetch_books(self, indices: NDArray[np.intp], predicate: str) -> dict[int, Row]:
        """Map `indices`, in order, to their books, except those that fail the SQL `predicate`."""
        book_ids = self._book_ids.take(to_column(indices)).to_pylist()
        books_scan = self._data_directory.require_table("books").scan_with_missing_columns
        rows = fetch_records(self._connection, f"""
            SELECT {", ".join(_BOOK_COLUMNS)}, series, series_position
            FROM {self._data_directory.require_table("book_appeal").scan}
            JOIN (SELECT book_id, series, series_position FROM {books_scan}) USING (book_id)
            WHERE {build_id_predicate("book_id", book_ids)} AND {predicate}""")  # fmt: skip
        book_by_id = {row["book_id"]: row for row in rows}
        pairs = zip(indices.tolist(), book_ids, strict=True)
        return {index: book_by_id[book_id] for index, book_id in pairs if book_id in book_by_id}

    def _build_redundancy_test(self, entries: Sequence[Row]) -> Callable[[Row], bool]:
        """Return a predicate for an omnibus of a read book, or a volume of a disliked series."""
        read_books = fetch_records(self._connection, f"""
            SELECT book_id, title, author, series
            FROM {self._data_directory.require_table("books").scan_with_missing_columns}
            WHERE {build_id_predicate("book_id", self._read_ids)}""")  # fmt: skip
        stars_by_id = {entry["book_id"]: entry["rating"] for entry in entries}
        series_stars = [
            (book["series"], stars)
            for book in read_books
            if book["series"] and (stars := stars_by_id.get(book["book_id"]))
        ]
        disliked_series = {series for series, stars in series_stars if stars <= MAX_DISLIKE_STARS}
        disliked_series -= {
            series for series, stars in series_stars if stars >= listing.MIN_LIKED_STARS
        }
        read_keys = {key for book in read_books for key in title_rules.list_identity_keys(book)}
        return lambda book: (
            book["series"] in disliked_series
            or not read_keys.isdisjoint(title_rules.list_contained_keys(book))
        )


def _build_filter_mask(
    connection: Connection,
    data_directory: DataDirectory,
    request: RecommendationRequest,
    book_ids: pa.ChunkedArray,
) -> NDArray[np.bool_]:
    """Return whether each of `book_ids` passes `request.filters` and `request.gems_only`."""
    if not request.gems_only and request.filters == Filters():
        return np.ones(len(book_ids), bool)
    appeal_scan = data_directory.require_table("book_appeal").scan
    source_scan = (
        data_directory.require_table("hidden_gems").scan if request.gems_only else appeal_scan
    )
    predicate = request.filters.build_predicate(connection, data_directory, "times_rated")
    matching_books = connection.sql(
        f"SELECT book_id FROM {source_scan} WHERE {predicate}"
    ).to_arrow_table()
    return to_mask(pc.is_in(book_ids, matching_books["book_id"].cast(book_ids.type)))
