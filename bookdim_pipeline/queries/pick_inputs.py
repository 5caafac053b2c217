"""The inputs of a recommendation: the reader's matched books, and the stored models."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bookdim_pipeline import migrations
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.picks.features import MAX_DISLIKE_STARS, ItemModel, Links, UserHistory
from bookdim_pipeline.picks.few_titles import HistoryLinks
from bookdim_pipeline.queries.filters import Filters
from bookdim_pipeline.queries.title_search import TitleIndex
from bookdim_pipeline.ratings.data import LatentFactors, ReaderPrior
from bookdim_pipeline.schemas.metadata import RatingModelAttributes
from bookdim_pipeline.storage.arrays import to_array, to_mask, to_record, unpack_matrix
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import Connection

if TYPE_CHECKING:
    from bookdim_pipeline.ingest.config import ReadingConfig

LIKED_TITLE_STARS = 5.0  # The rating imputed for a title from --like.
DISLIKED_TITLE_STARS = 1.0  # The rating imputed for a title from --dislike.
UNRATED_STARS = 4.0  # The rating imputed for a book that was read but not rated.
MAX_QUOTED_REASONS = 3


@dataclass(frozen=True)
class RecommendationRequest:
    """A reader's books, and the restrictions on what to recommend."""

    history_path: Path | None = None
    config: "ReadingConfig | None" = None
    liked_titles: Sequence[str] = ()
    filters: Filters = Filters()
    gems_only: bool = False
    to_read_only: bool = False
    disliked_titles: Sequence[str] = ()
    discover: bool = False


def collect_entries(
    connection: Connection, data_directory: DataDirectory, request: RecommendationRequest
) -> tuple[list[Row], list[Row], list[str]]:
    """Return the fields of the request's HistoryFile, plus an entry per liked or disliked title."""
    if not request.history_path and not request.liked_titles:
        raise BookdimError("No liked books were given. Pass a table of books, or --like TITLE.")
    input_titles = [(title, LIKED_TITLE_STARS) for title in request.liked_titles]
    input_titles += [(title, DISLIKED_TITLE_STARS) for title in request.disliked_titles]
    title_index = TitleIndex(connection, data_directory, ["book_appeal"])
    entries = []
    read_book_ids: list[str] = []
    for title, stars in input_titles:
        match = title_index.match_text(title)
        book = match.book or dict(book_id=None, title=title, author=None)
        match_fields = dict(matched_title=book["title"], matched_author=book["author"])
        entries.append(
            book
            | match_fields
            | dict(rating=stars, matched_by="title", is_read=True, reason=match.reason)
        )
        read_book_ids += [*filter(None, [book["book_id"]]), *match.duplicate_ids]
    if not request.history_path:
        return entries, [], read_book_ids
    from bookdim_pipeline.queries.user_history import read_user_history

    history_file = read_user_history(
        connection, data_directory, request.history_path, request.config
    )
    return (
        history_file.entries + entries,
        history_file.rejected_rows,
        history_file.read_book_ids + read_book_ids,
    )


def partition_entries(
    entries: list[Row], index_by_id: dict[str, int], report_to_read: bool
) -> tuple[list[Row], list[Row]]:
    """Return the `matched` and `unmatched` rows of Recommendations.

    The model's inputs are the rated entries, or all read entries if the table has no ratings.
    With `report_to_read`, unread entries that the model lacks are also reported as unmatched.
    """
    has_ratings = any(entry["rating"] for entry in entries if entry["matched_by"] != "title")
    matched_entries = {}
    unmatched_entries = []
    for entry in entries:
        is_model_input = entry["rating"] or (entry["is_read"] and not has_ratings)
        if entry["book_id"] in index_by_id:
            if is_model_input:
                keys = (
                    "book_id",
                    "title",
                    "rating",
                    "matched_by",
                    "matched_title",
                    "matched_author",
                )
                matched_entries[entry["book_id"]] = {key: entry[key] for key in keys}
        elif is_model_input or (report_to_read and not entry["is_read"]):
            unmatched_entries.append(
                {key: entry[key] for key in ("title", "author", "rating", "reason")}
            )
    reasons_text = "".join(
        f"\n  {row['title']}: {row['reason']}" for row in unmatched_entries[:MAX_QUOTED_REASONS]
    )
    if not matched_entries:
        raise BookdimError(
            f"rating_model has no rated or read book among the {len(entries):,} given, so no "
            "recommendations can be computed. Check a title with `bookdim book TITLE`, or add books."
            + reasons_text
        )
    if all(
        (row["rating"] or UNRATED_STARS) <= MAX_DISLIKE_STARS for row in matched_entries.values()
    ):
        raise BookdimError(
            f"Every matched book has {MAX_DISLIKE_STARS:g} stars or fewer, so no book can be "
            "recommended. Add a liked book with --like TITLE." + reasons_text
        )
    return list(matched_entries.values()), unmatched_entries


def load_item_model(data_directory: DataDirectory, book_attributes: pa.Table) -> ItemModel:
    """Load the model. `book_attributes` has columns of book_neighbours."""
    model_table = data_directory.require_table("rating_model")
    links_table = data_directory.require_table("book_links")
    attributes = model_table.read_attributes(RatingModelAttributes)
    packed_factors = links_table.read(["side"])
    if migrations.has_packed_factors(packed_factors.schema):
        matrix = unpack_matrix(packed_factors["side"])
        factors = LatentFactors(matrix[:, -1], matrix[:, :-1])
    else:
        factors = to_record(LatentFactors, model_table.read(["bias", "factors"]))
    prior = ReaderPrior.from_attributes(attributes)
    rating_counts = to_array(book_attributes["n_ratings"])
    authors = to_array(book_attributes["author_number"])
    content = None
    if (content_table := data_directory.get_table("book_content")).metadata.row_count:
        from bookdim_pipeline.content.vectors import load_content_vectors  # SciPy loads slowly.

        tag_table = data_directory.require_table("tag_vectors")
        content = load_content_vectors(content_table, tag_table, book_attributes["book_id"])
    return ItemModel(
        rating_counts, authors, factors, attributes.mean, attributes.noise, prior, content
    )


def load_user_history(
    data_directory: DataDirectory,
    item_model: ItemModel,
    index_by_id: dict[str, int],
    matched_entries: list[Row],
) -> UserHistory:
    books = np.array([index_by_id[entry["book_id"]] for entry in matched_entries], np.int32)
    stars = np.array([entry["rating"] or UNRATED_STARS for entry in matched_entries], np.float32)
    embeddings = data_directory.require_table("rating_model").take(books, ["reading"])["reading"]
    return UserHistory(
        books,
        stars,
        to_array(embeddings),
        _load_links(data_directory, "book_links", "weights", books),
        _load_links(data_directory, "book_neighbours", "cosines", books),
        item_model.score_content(books, stars),
    )


def load_history_links(
    data_directory: DataDirectory, history: UserHistory
) -> tuple[HistoryLinks, NDArray[np.intp]] | None:
    """Return the pick_links of `history`, and the books that they exclude.

    The result is None if the data directory lacks that table, or the table omits a liked book.
    """
    if not data_directory.get_table("pick_links").metadata.row_count:
        return None
    rows = data_directory.require_table("pick_links").take(history.books).combine_chunks()
    if (to_mask(pc.is_null(rows["books"])) & ~history.is_disliked).any():
        return None
    sources = to_array(pc.list_parent_indices(rows["books"])).astype(np.int32)
    targets, scores, shared_counts = (
        to_array(pc.list_flatten(rows[name])).astype(np.int32)
        for name in ("books", "scores", "shared")
    )
    links = HistoryLinks(
        sources,
        targets,
        scores,
        shared_counts,
        to_mask(pc.is_valid(pc.list_flatten(rows["agreement"]))),
    )
    return links, to_array(pc.list_flatten(rows["excluded_books"])).astype(np.intp)


def load_shared_counts(
    data_directory: DataDirectory, history: UserHistory, candidates: NDArray[np.intp]
) -> Links:
    """Return the number of shared readers of each stored link between `history` and `candidates`.

    The neighbour relation is asymmetric, so links in both directions are included.
    """
    link_sets = [_load_links(data_directory, "book_neighbours", "shared", history.books)]
    if migrations.has_shared_counts(data_directory.require_table("book_links").path):
        ease_links = _load_links(data_directory, "book_links", "shared", history.books)
        link_sets.append(
            ease_links._replace(weights=ease_links.weights * (history.ease_links.weights > 0))
        )
    if len(candidates):
        reverse_links = _load_links(data_directory, "book_neighbours", "shared", candidates)
        is_kept = np.isin(reverse_links.targets, history.books)
        order = np.argsort(history.books).astype(np.int32)
        sources = order[np.searchsorted(history.books[order], reverse_links.targets[is_kept])]
        targets = candidates[reverse_links.sources[is_kept]].astype(np.int32)
        link_sets.append(Links(sources, targets, reverse_links.weights[is_kept]))
    return Links(*(np.concatenate(arrays) for arrays in zip(*link_sets, strict=True)))


def _load_links(
    data_directory: DataDirectory, table_name: str, weight_column: str, books: NDArray[np.integer]
) -> Links:
    rows = (
        data_directory.require_table(table_name)
        .take(books, ["books", weight_column])
        .combine_chunks()
    )
    return Links(
        to_array(pc.list_parent_indices(rows["books"])).astype(np.int32),
        to_array(pc.list_flatten(rows["books"])).astype(np.int32),
        to_array(pc.list_flatten(rows[weight_column])).astype(np.float32),
    )
