"""Removes a book's title, author and character names from its reviews.

Reviews that share names have similar vectors regardless of their opinions. Names are deleted
rather than replaced, because a placeholder token would also be shared.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bookdim_pipeline.reviews.language import detect_languages
from bookdim_pipeline.reviews.metadata_names import MetadataNames
from bookdim_pipeline.reviews.name_detection import BookNames, NameDetector
from bookdim_pipeline.reviews.theme_terms import ThemeTerms, load_theme_terms
from bookdim_pipeline.reviews.word_arrays import WordArray

_SENTINEL = "\0"  # replaces a name until its possessive, honorific and quotes are removed
_NAME = r"\x00(?:['’]s?\b)?"
_CONNECTORS = r"(?:(?:of|the|by|and|in|on|de|van|von|[A-Z]\.?) )*"
_NAME_SEQUENCE = (
    rf"""(?:\b(?:The|by|Mrs?\.?|Ms\.?|Dr\.?) )?["“'‘«《「]?{_NAME}"""
    rf"""(?:["”'’]?[,:&-]? ?{_CONNECTORS}[«《「]?{_NAME})*["”'’»》」]?"""
)
_LEADING_PUNCTUATION = r"^[\s\p{Z}\p{P}]+"


class Book(NamedTuple):
    """A book whose reviews are consecutive rows of a batch."""

    review_count: int
    title: str | None
    author: str | None


class MaskedTexts(NamedTuple):
    texts: pa.Array  # a text is unchanged if it has no name, or only names
    terms: list[list[str]]  # the distinct terms that were removed from each text


class _MarkedTexts:
    """Texts in which `_SENTINEL` has replaced the title and the author of each text's book."""

    def __init__(self, texts: pa.Array, metadata_by_text: Sequence[MetadataNames]) -> None:
        self._original_texts = texts.cast(pa.string())
        results = [
            metadata.replace_names(text.replace(_SENTINEL, " "), _SENTINEL)
            for text, metadata in zip(texts.to_pylist(), metadata_by_text, strict=True)
        ]
        self.texts = [text for text, _ in results]
        self.words = WordArray(pa.array(self.texts, pa.string()))
        self._terms = [terms for _, terms in results]

    def remove_names(
        self, books: Sequence[tuple[range, BookNames]], is_theme_phrase: NDArray[np.bool_]
    ) -> MaskedTexts:
        """Remove each book's names from its rows, except the words at `is_theme_phrase`."""
        words = self.words
        is_name = np.zeros(len(words.ids), bool)
        for rows, names in books:
            span = slice(words.offsets[rows.start], words.offsets[rows.stop])
            is_name[span] = words.build_lookup(names.folded, names.capitalised)[words.ids[span]]
        indices = np.flatnonzero(is_name & ~is_theme_phrase)
        for row, word_id in zip(
            words.text_indices[indices].tolist(), words.ids[indices].tolist(), strict=True
        ):
            self._terms[row].append(words.vocabulary[word_id])
        texts = words.replace_words(indices, _SENTINEL)
        if any(names.unspaced for _, names in books):
            texts = self._mark_unspaced_names(texts.to_pylist(), books)
        has_name = pa.array(map(bool, self._terms), pa.bool_())
        texts = pc.replace_with_mask(texts, has_name, _delete_sentinels(texts.filter(has_name)))
        is_masked = pc.and_(has_name, pc.not_equal(texts, ""))
        return MaskedTexts(
            pc.if_else(is_masked, texts, self._original_texts),
            [
                list(dict.fromkeys(terms)) if is_included else []
                for terms, is_included in zip(self._terms, is_masked.to_pylist(), strict=True)
            ],
        )

    def _mark_unspaced_names(
        self, texts: list[str], books: Sequence[tuple[range, BookNames]]
    ) -> pa.Array:
        for rows, names in books:
            for name in sorted(names.unspaced, key=lambda name: (-len(name), name)):
                for row in rows:
                    if name in texts[row]:
                        texts[row] = texts[row].replace(name, _SENTINEL)
                        self._terms[row].append(name)
        return pa.array(texts, pa.string())


def _delete_sentinels(texts: pa.Array) -> pa.Array:
    """Delete each sequence of sentinels, with the words and punctuation that depend on it."""
    from bookdim_pipeline.reviews.text_kernels import delete_dangling_punctuation  # slow to import

    texts = pc.replace_substring_regex(texts, _NAME_SEQUENCE, "")
    texts = pc.replace_substring_regex(texts, _LEADING_PUNCTUATION, "")
    return pc.utf8_trim_whitespace(delete_dangling_punctuation(texts))


def mask_books(
    texts: pa.Array, languages: pa.Array, books: Sequence[Book], keep_terms: Sequence[str]
) -> MaskedTexts:
    """Detect each book's names in its own reviews, and remove them.

    Args:
        texts: The reviews of `books`, in their order.
        languages: The language code of each review. If any is null, they are detected.
        books: The books.
        keep_terms: Words and phrases that are never masked.
    """
    theme_terms = load_theme_terms(*keep_terms)
    metadata = [MetadataNames(book.title, book.author, theme_terms.user_terms) for book in books]
    marked_texts = _MarkedTexts(
        texts,
        [m for m, book in zip(metadata, books, strict=True) for _ in range(book.review_count)],
    )
    detector = NameDetector(marked_texts.texts, marked_texts.words, theme_terms)
    codes = (detect_languages(texts) if languages.null_count else languages).to_pylist()
    names_by_rows = []
    start = 0
    for book, book_metadata in zip(books, metadata, strict=True):
        rows = range(start, start + book.review_count)
        names = detector.detect_names(rows, codes[start : rows.stop], book_metadata.words)
        names_by_rows.append((rows, names))
        start = rows.stop
    return marked_texts.remove_names(names_by_rows, detector.is_theme_phrase)


class NameMasker:
    """Detects the names in `texts`, the reviews of one book, and removes them from any texts."""

    def __init__(
        self,
        texts: Sequence[str],
        title: str | None,
        author: str | None,
        keep_terms: Sequence[str] = (),
    ) -> None:
        self._theme_terms: ThemeTerms = load_theme_terms(*keep_terms)
        self._metadata = MetadataNames(title, author, self._theme_terms.user_terms)
        marked_texts = self._mark_metadata(texts)
        detector = NameDetector(marked_texts.texts, marked_texts.words, self._theme_terms)
        languages = detect_languages(pa.array(texts, pa.string())).to_pylist()
        self._names = detector.detect_names(range(len(texts)), languages, self._metadata.words)
        self.language = self._names.language

    def mask_texts(self, texts: Sequence[str]) -> list[str]:
        """Return `texts` without names. A text is unchanged if it has no name, or only names."""
        marked_texts = self._mark_metadata(texts)
        is_theme_phrase = marked_texts.words.match_pairs(self._theme_terms.pairs)
        masked = marked_texts.remove_names([(range(len(texts)), self._names)], is_theme_phrase)
        return list(masked.texts.to_pylist())

    def _mark_metadata(self, texts: Sequence[str]) -> _MarkedTexts:
        return _MarkedTexts(pa.array(texts, pa.string()), [self._metadata] * len(texts))
