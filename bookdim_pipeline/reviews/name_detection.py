"""Detects the names of a book's characters from how its reviews write them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import regex
from numpy.typing import NDArray

from bookdim_pipeline.reviews.language import UNKNOWN
from bookdim_pipeline.reviews.theme_terms import NOT_NAMES, THEME_CUES, ThemeTerms
from bookdim_pipeline.reviews.word_arrays import WordArray
from bookdim_pipeline.reviews.words import (
    count_document_frequencies,
    list_character_ngrams,
    load_word_frequencies,
)

MIN_REVIEWS = 2
# A word is a name, in any case, if it is capitalised in this fraction of its occurrences.
MIN_NAME_FRACTION = 0.65
# An ambiguous word, such as "Will", must occur in this fraction of the reviews to be a name.
MIN_REVIEW_FRACTION = 0.04
RARE_WORD_FREQUENCY = 2e-6  # where case is uninformative, only a rarer word can be a name
COMMON_WORD_FREQUENCY = 1e-5
UNSPACED_NAME_LENGTHS = range(2, 7)  # in Chinese or Japanese characters
NOUN_CAPITALISING_LANGUAGES = ("de", "lb")
_TITLE_CASE = regex.compile(r"\p{Lu}\p{M}*\p{Ll}")


@dataclass
class BookNames:
    """The names in one book's reviews."""

    language: str  # the most frequent language of the reviews
    folded: set[str] = field(default_factory=set)  # matched in any case
    capitalised: set[str] = field(default_factory=set)  # common words, matched only as written
    unspaced: set[str] = field(default_factory=set)  # Chinese or Japanese


class NameDetector:
    """Detects names in `texts`, which may be the reviews of several books."""

    def __init__(self, texts: Sequence[str], words: WordArray, theme_terms: ThemeTerms) -> None:
        self._texts = texts
        self._words = words
        self._theme_terms = theme_terms
        self.is_theme_phrase = words.match_pairs(theme_terms.pairs)
        self._is_candidate = words.is_capitalised_within_sentence & ~self.is_theme_phrase
        self._is_cue_id = words.build_lookup(THEME_CUES)

    def detect_names(
        self, rows: range, languages: Sequence[str], metadata_words: Sequence[str]
    ) -> BookNames:
        """Return the names of the book whose reviews are `rows`, with a language for each row."""
        review_counts = Counter(languages)
        names = BookNames(max(review_counts, key=review_counts.__getitem__, default=UNKNOWN))
        offsets = self._words.offsets[rows.start : rows.stop + 1]
        book_word_indices = np.arange(offsets[0], offsets[-1])
        for language, review_count in review_counts.items():
            is_included = np.array([code == language for code in languages])
            word_indices = book_word_indices[np.repeat(is_included, np.diff(offsets))]
            word_counts = np.bincount(
                self._words.ids[word_indices], minlength=len(self._words.vocabulary)
            )
            if language not in NOUN_CAPITALISING_LANGUAGES:
                self._add_capitalised_names(names, word_indices, word_counts, review_count)
            if frequencies := load_word_frequencies(language):
                self._add_rare_words(names, word_indices, word_counts, review_count, language)
                text_indices = rows.start + np.flatnonzero(is_included)
                if self._words.has_unspaced_script[text_indices].any():
                    texts = [self._texts[index] for index in text_indices.tolist()]
                    names.unspaced |= _find_unspaced_names(texts, frequencies)
        for word in metadata_words:
            _add_metadata_word(names, word)
        if user_terms := self._theme_terms.user_terms:
            names.folded -= user_terms
            names.capitalised = {n for n in names.capitalised if n.casefold() not in user_terms}
            names.unspaced = {n for n in names.unspaced if not any(n in t for t in user_terms)}
        return names

    def _count_reviews(self, word_indices: NDArray[np.intp]) -> Counter[int]:
        """Return, for each id among the words at `word_indices`, its number of reviews."""
        text_indices = self._words.text_indices[word_indices].tolist()
        pairs = set(zip(text_indices, self._words.ids[word_indices].tolist(), strict=True))
        return Counter([word_id for _, word_id in pairs])

    def _add_capitalised_names(
        self,
        names: BookNames,
        word_indices: NDArray[np.intp],
        word_counts: NDArray[np.intp],
        total_review_count: int,
    ) -> None:
        """Add the words that several reviews capitalise within a sentence."""
        indices = word_indices[self._is_candidate[word_indices]]
        ids = self._words.ids[indices]
        use_counts = Counter(ids.tolist())
        cue_counts = Counter(ids[self._is_cue_id[self._words.ids[indices - 1]]].tolist())
        for word_id, review_count in self._count_reviews(indices).items():
            if review_count < MIN_REVIEWS:
                continue
            word = self._words.vocabulary[word_id]
            use_count = use_counts[word_id]
            is_theme = self._theme_terms.is_theme(word, use_count, cue_counts[word_id])
            if is_theme or not _TITLE_CASE.match(word):
                continue
            lower_case_id = self._words.id_by_word.get(word.lower())
            lower_case_count = 0 if lower_case_id is None else word_counts[lower_case_id]
            if use_count >= MIN_NAME_FRACTION * (use_count + lower_case_count):
                names.folded.add(word.casefold())
            elif _is_frequent(review_count, total_review_count):
                names.capitalised.add(word)

    def _add_rare_words(
        self,
        names: BookNames,
        word_indices: NDArray[np.intp],
        word_counts: NDArray[np.intp],
        total_review_count: int,
        language: str,
    ) -> None:
        """Add the words that are frequent in the reviews and rare in `language`.

        This finds names in caseless scripts, and in languages that capitalise every noun.
        """
        vocabulary = self._words.vocabulary
        rare_ids = [
            word_id
            for word_id in np.flatnonzero(word_counts > MIN_REVIEWS).tolist()
            if not (word := vocabulary[word_id]).islower()
            and (language in NOUN_CAPITALISING_LANGUAGES or word.lower() == word.upper())
            and load_word_frequencies(language).get(word.casefold(), 0) < RARE_WORD_FREQUENCY
        ]
        if rare_ids:
            indices = word_indices[np.isin(self._words.ids[word_indices], rare_ids)]
            names.folded.update(
                vocabulary[word_id].casefold()
                for word_id, review_count in self._count_reviews(indices).items()
                if _is_frequent(review_count, total_review_count)
            )


def _add_metadata_word(names: BookNames, word: str) -> None:
    """Add a word of the author's name, or a one-word title, even if it is also a place."""
    if len(word) <= 2 or word.casefold() in NOT_NAMES:
        return
    if load_word_frequencies(names.language).get(word.casefold(), 0) < COMMON_WORD_FREQUENCY:
        names.folded.add(word.casefold())
    else:
        names.capitalised.add(word.capitalize())


def _is_frequent(review_count: int, total_review_count: int) -> bool:
    return review_count > max(MIN_REVIEW_FRACTION * total_review_count, MIN_REVIEWS)


def _find_unspaced_names(texts: Sequence[str], frequencies: dict[str, float]) -> set[str]:
    """Return the frequent n-grams that contain no common word.

    An n-gram must also account for most occurrences of its rarest character.
    """
    character_counts = Counter("".join(texts))
    ngrams_by_text = [list_character_ngrams(text, UNSPACED_NAME_LENGTHS) for text in texts]
    ngram_counts = Counter(chain.from_iterable(ngrams_by_text))
    return {
        ngram
        for ngram, review_count in count_document_frequencies(ngrams_by_text).items()
        if _is_frequent(review_count, len(texts))
        and ngram_counts[ngram] >= MIN_NAME_FRACTION * min(character_counts[c] for c in ngram)
        and all(
            frequencies.get(part, 0) < COMMON_WORD_FREQUENCY
            for part in list_character_ngrams(ngram, UNSPACED_NAME_LENGTHS)
        )
    }
