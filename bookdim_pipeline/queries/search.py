"""Semantic search for books, by their descriptions or reviews and by their tags."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bookdim_pipeline.content.vectors import ContentVectors, Floats32, load_content_vectors
from bookdim_pipeline.core import progress
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.queries.filters import Filters
from bookdim_pipeline.storage.arrays import to_array, to_column
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb, fetch_records
from bookdim_pipeline.storage.snapshots import retry_on_snapshot_change

RESULT_COLUMNS = ("book_id", "title", "author", "year", "genre", "times_rated", "score", "evidence")
MIN_TEXT_COSINE = 0.2  # Unrelated texts stay below it with the default encoder.
TAG_WEIGHT = 0.5
MAX_QUOTED_TAGS = 3
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+", "a about an and at book by for from in novel of on or s story that the to who with"
    )
)


class _Matches(NamedTuple):
    """The books that one source of evidence matches."""

    source: str
    book_ids: pa.ChunkedArray
    scores: Floats32
    rows: NDArray[np.intp]  # The books' rows in their source table.


@retry_on_snapshot_change
def search_books(
    data_directory: DataDirectory, text: str, filters: Filters, row_limit: int
) -> list[Row]:
    """Return the `row_limit` books that pass `filters` and are most similar to `text`.

    The score is the cosine of `text` with the book's description, or with its reviews if the data
    has no descriptions, plus TAG_WEIGHT times the cosine of the tags that `text` matches.

    Raises:
        BookdimError: `text` has no word, or the data has no descriptions, tags or reviews.
    """
    if not re.search(r"\w", text):
        raise BookdimError(f'text must describe a book, such as "a family saga"; got {text!r}.')
    data_directory.require_table("books")
    matches = []
    query_tags = np.empty(0, np.float32)
    content = None
    if (content_table := data_directory.get_table("book_content")).metadata.row_count:
        book_ids = content_table.read(["book_id"])["book_id"]
        content = load_content_vectors(
            content_table, data_directory.require_table("tag_vectors"), book_ids
        )
    if content and content.tag_names:
        query_tags = _compute_query_tag_weights(content, text)
        scores = TAG_WEIGHT * content.score_tag_query(query_tags)
        matches.append(_select_matches("tags", book_ids, scores, content.tags @ query_tags > 0))
    if content and content.has_description.any():
        query_vector = embed_query(data_directory, "description_encoder", text)
        cosines = (content.descriptions @ normalize_rows(query_vector - content.description_mean))[
            content.description_rows
        ]
        matches.append(
            _select_matches("description", book_ids, cosines, cosines >= MIN_TEXT_COSINE)
        )
    else:
        if data_directory.get_table("entropy_shards").path.exists():
            matches.append(_match_reviews(data_directory, text))
        if not matches:
            raise BookdimError(
                f"{data_directory.root} has no descriptions, tags, genres or scored reviews to search. "
                "Run `bookdim run` with a table that has a description or tags column."
            )
        sources_phrase = " and ".join(match.source for match in matches)
        progress.emit_warning(
            f"No descriptions are embedded, so the search uses {sources_phrase} only."
        )
    books = _rank_matches(data_directory, matches, filters, row_limit)
    for book in books:
        if (row_index := book.pop("tag_row")) is not None and content:
            tags = content.list_tags(row_index, query_tags)[:MAX_QUOTED_TAGS]
            book["evidence"].append(f"tagged {' / '.join(tags)}")
    return books


def embed_query(data_directory: DataDirectory, encoder_name: str, text: str) -> Floats32:
    """Embed `text` with the encoder that the table `encoder_name` records."""
    # These are deferred, because a search by tags needs no encoder.
    from bookdim_pipeline.embedding.encoder_table import load_encoder_spec
    from bookdim_pipeline.embedding.single_text import embed_single_text
    from bookdim_pipeline.settings.file import load_settings

    model = load_settings(data_directory).model
    spec = load_encoder_spec(data_directory.require_table(encoder_name), model)
    return embed_single_text(text, spec)


def _split_terms(text: str) -> set[str]:
    """Return the words of `text` in the singular, without stop words."""
    words = re.findall(r"[^\W_]+", text.lower())
    singulars = (
        re.sub(r"(?<=\w\w[^s])s$", "", re.sub(r"(?<=\w\w)ies$", "y", word)) for word in words
    )
    return set(singulars) - _STOP_WORDS


def _compute_query_tag_weights(content: ContentVectors, text: str) -> Floats32:
    """Return a weight for each tag, which is 0 unless `text` has all the words of the tag.

    A genre such as "mystery, thriller" matches on any one part. The weights have a norm equal to
    the fraction of the words of `text` that match a tag.
    """
    terms = _split_terms(text)
    matched_terms_by_tag = [
        {term for part in map(_split_terms, name.split(",")) if part <= terms for term in part}
        for name in content.tag_names
    ]
    book_counts = content.tag_book_counts
    weights = np.array([len(matched_terms) for matched_terms in matched_terms_by_tag]) * np.log1p(
        book_counts
    )
    weights *= np.log((content.has_tags.sum() + 1) / book_counts.clip(1))
    coverage = len(set().union(*matched_terms_by_tag)) / max(len(terms), 1)
    return np.asarray(coverage * normalize_rows(weights), np.float32)


def _match_reviews(data_directory: DataDirectory, text: str) -> _Matches:
    """Match the mean review vector of each book, centred as the descriptions are."""
    books = data_directory.require_table("entropy_shards").read(["book_id", "centroid"])
    works = data_directory.require_table("book_entropy").read(["book_id", "work_id"])
    work_ids = works["work_id"].take(pc.index_in(books["book_id"], works["book_id"]))
    centroids = to_array(books["centroid"])
    mean = centroids.mean(axis=0) * (len(centroids) > 1)
    query_vector = embed_query(data_directory, "encoder", text)
    cosines = normalize_rows(centroids - mean) @ normalize_rows(query_vector - mean)
    return _select_matches("reviews", work_ids, cosines, cosines >= MIN_TEXT_COSINE)


def _select_matches(
    source: str, book_ids: pa.ChunkedArray, scores: Floats32, mask: NDArray[np.bool_]
) -> _Matches:
    row_indices = np.flatnonzero(mask)
    return _Matches(
        source,
        book_ids.take(to_column(row_indices)),
        scores[row_indices].astype(np.float32),
        row_indices,
    )


def _rank_matches(
    data_directory: DataDirectory, matches: list[_Matches], filters: Filters, row_limit: int
) -> list[Row]:
    connection = connect_duckdb()
    for source, book_ids, scores, row_indices in matches:
        columns = [book_ids, to_column(scores), to_column(row_indices)]
        connection.register(
            f"{source}_matches", pa.Table.from_arrays(columns, ["book_id", "score", "row"])
        )
    all_matches_query = " UNION ALL ".join(
        f"SELECT book_id, '{match.source}' AS source, max(score) AS score, min(row) AS row FROM {match.source}_matches GROUP BY 1"
        for match in matches
    )
    books_sql = f"(SELECT *, ratings_count AS times_rated FROM {data_directory.require_table('books').scan})"
    if (appeal := data_directory.get_table("book_appeal")).path.exists():
        books_sql = f"""(SELECT b.* REPLACE (coalesce(a.times_rated, b.times_rated) AS times_rated)
            FROM {books_sql} b LEFT JOIN {appeal.scan} a USING (book_id))"""
    return fetch_records(connection, f"""
        SELECT {", ".join(RESULT_COLUMNS)}, tag_row
        FROM (FROM {books_sql} WHERE {filters.build_predicate(connection, data_directory, "times_rated")})
        JOIN (SELECT book_id, round(sum(score), 4)::DOUBLE AS score, min(row) FILTER (source = 'tags') AS tag_row,
                coalesce(list(source) FILTER (source <> 'tags'), []) AS evidence
            FROM ({all_matches_query}) GROUP BY book_id) USING (book_id)
        ORDER BY score DESC, times_rated DESC NULLS LAST, book_id LIMIT {row_limit}""")  # fmt: skip
