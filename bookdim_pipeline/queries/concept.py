"""Finds the sampled reviews that raise a concept, which the user describes in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.queries import concept_shares
from bookdim_pipeline.queries.book_details import find_reviewed_books
from bookdim_pipeline.queries.concept_index import (
    IndexedBook,
    load_indexed_book,
    open_embedded_texts,
)
from bookdim_pipeline.queries.limits import DEFAULT_CONCEPT_BOOKS
from bookdim_pipeline.queries.review_groups import label_groups, resolve_group_column
from bookdim_pipeline.schemas.metadata import SampleAttributes
from bookdim_pipeline.settings.file import load_settings
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.snapshots import retry_on_snapshot_change
from bookdim_pipeline.topics.clusters import Vectors
from bookdim_pipeline.topics.concept_matching import (
    MIN_MATCH_SCORE,
    ConceptMatcher,
    split_alternatives,
)
from bookdim_pipeline.topics.sentences import has_spoiler_term, is_quotable
from bookdim_pipeline.topics.tables import REVIEW_COLUMNS

MAX_TEXT_LENGTH = 200
QUOTE_COUNT = 3
SENTENCE_COLUMNS = ["book_id", "title", "group", "review", "rating", "score", "sentence"]


@dataclass(frozen=True)
class ConceptRequest:
    text: str
    queries: Sequence[str] = ()  # titles or ids; the default is the most reviewed books
    group_by: str | None = None
    split: str | None = None
    include_spoilers: bool = False
    book_limit: int = DEFAULT_CONCEPT_BOOKS  # applies without `queries`
    list_sentences: bool = False


class ConceptResult(NamedTuple):
    shares: list[Row]
    # Every sampled review, with `is_match`, its best `score`, and its best `sentence` that may be shown.
    reviews: pd.DataFrame

    def select_sentences(self) -> list[Row]:
        """Return the matching reviews that have a sentence to show, best first within each book."""
        matches = self.reviews.dropna(subset="sentence").filter(SENTENCE_COLUMNS)
        order = np.lexsort([-matches["score"], pd.factorize(matches["book_id"])[0]])
        return list(pa.Table.from_pandas(matches.iloc[order], preserve_index=False).to_pylist())


@retry_on_snapshot_change
def measure_concept(data_directory: DataDirectory, request: ConceptRequest) -> ConceptResult:
    """Return the share of each book's reviews, or of each group of them, that raise a concept."""
    settings = load_settings(data_directory)
    _validate_request(request, settings.quotes)
    books = _select_books(data_directory, request)
    reviews = _read_reviews(data_directory, books, request)
    reviews = _match_reviews(data_directory, books, reviews, request, settings.model)
    if not settings.quotes:
        reviews["sentence"] = None
    rng = np.random.default_rng(settings.seed)
    if request.group_by:
        reviews = reviews.dropna(subset="group")
        shares = concept_shares.compare_groups(reviews, rng)
    else:
        shares = sorted(concept_shares.compare_books(reviews, rng), key=lambda row: -row["share"])
    _add_quotes(shares, reviews)
    return ConceptResult(shares, reviews)


def _validate_request(request: ConceptRequest, has_quotes: bool) -> None:
    if not split_alternatives(request.text) or len(request.text) > MAX_TEXT_LENGTH:
        raise BookdimError(
            f"The concept must have a word, and at most {MAX_TEXT_LENGTH} characters, such as "
            f"'the translation'; got {request.text[:MAX_TEXT_LENGTH]!r}."
        )
    if request.split and not request.group_by:
        raise BookdimError(f"--split {request.split} requires --by. Add --by, or omit --split.")
    if request.book_limit < 1:
        raise BookdimError(f"max_books must be at least 1; got {request.book_limit}.")
    if request.list_sentences and not has_quotes:
        raise BookdimError(
            "--sentences quotes reviews, but the setting quotes is false. Omit --sentences, or "
            "set quotes = true in bookdim.toml."
        )


def _select_books(data_directory: DataDirectory, request: ConceptRequest) -> list[Row]:
    if request.queries:
        books = find_reviewed_books(data_directory, request.queries)
        return list({book["book_id"]: book for book in books}.values())
    columns = ["book_id", "title", "author", "n_reviews"]
    table = data_directory.require_table("book_entropy").read(columns)
    if len(table) > request.book_limit:
        progress.emit_warning(
            f"Searching the {request.book_limit:,} most reviewed of {len(table):,} books. "
            "Name other books, or raise --max-books."
        )
    table = table.sort_by([("n_reviews", "descending"), ("book_id", "ascending")])
    return list(table.slice(0, request.book_limit).to_pylist())


def _read_reviews(
    data_directory: DataDirectory, books: Sequence[Row], request: ConceptRequest
) -> pd.DataFrame:
    """Return the reviews in the order of `books`, with `group` if the request has `group_by`."""
    table = data_directory.require_table("selected_reviews")
    titles = {book["book_id"]: book["title"] for book in books}
    reviews: pd.DataFrame = table.read_books(list(titles)).to_pandas()
    book_indices = pd.Index(titles).get_indexer(pd.Index(reviews["book_id"]))
    reviews = reviews.iloc[np.argsort(book_indices, kind="stable")].reset_index(drop=True)
    groups = {}
    if request.group_by:
        extra_columns = list(table.read_attributes(SampleAttributes).extra_columns)
        column = resolve_group_column(request.group_by, extra_columns)
        groups["group"] = label_groups(reviews, column, request.split)
        if not groups["group"].count():
            raise BookdimError(
                f"No sampled review of these books has a value for --by {request.group_by}."
            )
    return reviews[REVIEW_COLUMNS].assign(
        title=reviews["book_id"].map(titles),
        review=reviews.groupby("book_id").cumcount(),
        length=reviews["review_text"].str.len(),
        **groups,
    )


def _match_reviews(
    data_directory: DataDirectory,
    books: Sequence[Row],
    reviews: pd.DataFrame,
    request: ConceptRequest,
    model: str,
) -> pd.DataFrame:
    """Return `reviews` with the columns score, is_match and sentence."""
    attributes = data_directory.require_table("selected_reviews").read_attributes(SampleAttributes)
    frames = [frame for _, frame in reviews.groupby("book_id", sort=False)]
    indexed_books = [
        load_indexed_book(data_directory, book, frame, attributes.keep_terms)
        for book, frame in zip(books, frames, strict=True)
    ]
    matchers = {
        language: [ConceptMatcher(text, language) for text in split_alternatives(request.text)]
        for language in sorted({book.language for book in indexed_books})
    }
    words = [
        *(text for matcher in chain(*matchers.values()) for text in matcher.list_texts()),
        *dict.fromkeys(word for book in indexed_books for word in book.vocabulary),
    ]
    sentences = [text for book in indexed_books for text in book.masked_texts]
    matches = []
    with open_embedded_texts(data_directory, model, words, sentences) as embed:
        for book, frame in zip(indexed_books, frames, strict=True):
            scores = np.zeros(len(book.texts), np.float32)
            for matcher in matchers[book.language] if book.texts else []:
                arguments = (book.texts, book.masked_texts, book.words, embed)
                scores = np.maximum(scores, matcher.score_sentences(*arguments))
            matches.append(_reduce_to_reviews(book, frame, scores, request.include_spoilers))
    return pd.concat(matches)


def _reduce_to_reviews(
    book: IndexedBook, reviews: pd.DataFrame, scores: Vectors, include_spoilers: bool
) -> pd.DataFrame:
    """Add each review's best sentence score, and its best matching sentence that may be shown."""
    review_scores = np.zeros(len(reviews))
    np.maximum.at(review_scores, book.review_indices, scores)
    is_spoiler = reviews["spoiler"].to_numpy()
    sentences: list[str | None] = [None] * len(reviews)
    rows = np.flatnonzero(scores >= MIN_MATCH_SCORE)
    for row in rows[np.argsort(scores[rows], kind="stable")]:
        review = book.review_indices[row]
        text = book.texts[row]
        if include_spoilers or not (
            is_spoiler[review] or has_spoiler_term(text, book.premise_terms)
        ):
            sentences[review] = text
    is_match = np.isin(np.arange(len(reviews)), [book.review_indices[row] for row in rows])
    return reviews.assign(score=review_scores, is_match=is_match, sentence=sentences)


def _add_quotes(shares: Sequence[Row], reviews: pd.DataFrame) -> None:
    """Add the best sentences of each row, and prefer those that are complete."""
    matches = reviews.dropna(subset="sentence").sort_values("score", ascending=False, kind="stable")
    sentences: dict[tuple[str | None, str | None], list[str]] = {}
    for match in matches.to_dict("records"):
        for book_id in (match["book_id"], None):
            sentences.setdefault((book_id, match.get("group")), []).append(match["sentence"])
    for row in shares:
        candidates = dict.fromkeys(sentences.get((row["book_id"], row.get("group")), []))
        row["quotes"] = sorted(candidates, key=lambda text: not is_quotable(text))[:QUOTE_COUNT]
