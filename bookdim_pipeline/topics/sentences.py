"""Splits reviews into sentences, and decides which sentences may be quoted."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import batched, chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import regex
from numpy.typing import NDArray

from bookdim_pipeline.reviews.name_masking import NameMasker
from bookdim_pipeline.reviews.redaction import redact_personal_details
from bookdim_pipeline.reviews.words import count_document_frequencies

MIN_PREMISE_FRACTION = 0.2  # A spoiler term in this fraction of the reviews is the book's premise.
MIN_PREMISE_REVIEWS = 10
QUOTE_LENGTHS = range(40, 301)  # in bytes, so that a short Chinese sentence qualifies
_LETTER = regex.compile(r"\p{L}")
# Group 1 lies between two sentences. The leading character set lets the search skip other text.
_SENTENCE_BOUNDARY = regex.compile(
    r"""[.!?…。！？؟।](?|(?<=[.!?…])["”’)]?(?<!\b(?:Mrs?|Ms|Dr|St|vs|\p{Lu})\.)"""
    r"""(\s+)(?=["“(]?[\p{Lu}\p{Lo}\d])"""
    r"|(?<=\p{Ll}[.!?])()(?=\p{Lu}[\p{Ll} ])|(?<=[。！？؟।])(\s*))"
)
# A long quotation, which is usually the book's text and not the reviewer's.
_QUOTED_PASSAGE = regex.compile(r'“[^“”]{60,}”|«[^«»]{60,}»|(?<!\S)"[^"\s][^"]{60,}"')
_COMPLETE_SENTENCE = regex.compile(r"""[\p{Lu}\p{Lo}][^"“”«»*\[\]<>]*[^.\s][.!?。！？؟।]""")
_LABELLED_SCORE = re.compile(r": ?\d")  # Two of these make a scorecard, such as "Plot: 3 Style: 5".
# Many spoilers are unmarked, so text about deaths, revelations and endings is also excluded.
_SPOILER_TERM = re.compile(
    r"\b(die[sd]?|dying|dead|deaths?|kill\w*|murder(s|ed|er|ers)?|suicide|culprit|rap(e|ed|ist)"
    r"|end(s|ed)|(the|at) end|finale|reveal\w*|turn(s|ed) out|f(ind|inds|ound) out|did it|betray\w*"
    r"|surviv\w*|discover\w*|marri(es|ed)|spoil\w*|final (\w+ )?(scene|chapter|page)s?|epilogue)\b"
)
_DEPENDENT_PREFIX = regex.compile(
    r"(And|But|However|So|Also|Then|Yet|Still|Plus|Or|He|She|They|His|Her|Their|That|These|Both)\b"
)


class Sentences(NamedTuple):
    """The sentences of one book's reviews, in order."""

    texts: list[str]  # redacted
    masked_texts: list[str]  # redacted, and without the book's names
    review_indices: NDArray[np.intp]
    language: str


def split_book(
    reviews: Sequence[str], title: str | None, author: str | None, keep_terms: Sequence[str] = ()
) -> Sentences:
    """Redact, split and mask one book's `reviews`. `keep_terms` are never masked."""
    texts = redact_personal_details(pa.array(reviews, pa.string())).to_pylist()
    masker = NameMasker(texts, title, author, keep_terms)
    sentences_by_review = split_reviews(texts)
    sentences = list(chain.from_iterable(sentences_by_review))
    review_indices = np.repeat(np.arange(len(texts)), list(map(len, sentences_by_review)))
    return Sentences(sentences, masker.mask_texts(sentences), review_indices, masker.language)


def split_reviews(texts: Sequence[str]) -> list[list[str]]:
    """Return the sentences of each of `texts`, without long quotations."""
    return [list(_iter_sentences(text)) for text in texts]


def _iter_sentences(review: str) -> Iterator[str]:
    for unquoted_text in _QUOTED_PASSAGE.split(review):
        text = unquoted_text.strip()
        gaps = (match.span(1) for match in _SENTENCE_BOUNDARY.finditer(text))
        offsets = [0, *chain.from_iterable(gaps), len(text)]
        sentences = (text[start:end] for start, end in batched(offsets, 2))
        yield from filter(_LETTER.search, sentences)


def find_premise_terms(reviews: Sequence[str]) -> frozenset[str]:
    """Return the spoiler words that so many of a book's `reviews` use that they reveal nothing."""
    review_counts = count_document_frequencies(map(_list_spoiler_terms, reviews))
    min_count = max(MIN_PREMISE_REVIEWS, MIN_PREMISE_FRACTION * len(reviews))
    return frozenset(
        term
        for term, count in review_counts.items()
        if count >= min_count and term.isalpha() and not term.startswith("spoil")
    )


def _list_spoiler_terms(text: str) -> list[str]:
    return [match[0] for match in _SPOILER_TERM.finditer(text.casefold())]


def has_spoiler_term(text: str, premise_terms: Collection[str] = ()) -> bool:
    """Return whether `text` has a term that suggests a spoiler, other than `premise_terms`."""
    return "@" in text or any(term not in premise_terms for term in _list_spoiler_terms(text))


def is_quotable(sentence: str, premise_terms: Collection[str] = ()) -> bool:
    """Return whether `sentence` is complete prose, of a length in `QUOTE_LENGTHS`, and no spoiler."""
    return (
        len(sentence.encode()) in QUOTE_LENGTHS
        and bool(_COMPLETE_SENTENCE.fullmatch(sentence))
        and sentence.count("(") == sentence.count(")")
        and len(_LABELLED_SCORE.findall(sentence)) < 2
        and not has_spoiler_term(sentence, premise_terms)
    )


def is_self_contained(sentence: str) -> bool:
    """Return False if `sentence` starts with a conjunction or pronoun that needs prior context."""
    return not _DEPENDENT_PREFIX.match(sentence)
