"""Finds the words and bigrams that are over-represented in a subset of a book's sentences."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray
from scipy.special import gammaln

from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.reviews.words import (
    LETTER,
    count_document_frequencies,
    list_character_ngrams,
    load_word_frequencies,
)
from bookdim_pipeline.topics.reactions import REACTION_BY_TERM
from bookdim_pipeline.topics.sentences import has_spoiler_term

MAX_KEYWORDS = 5
MIN_READERS = 3
MAX_P_VALUE = 0.002
BIGRAM_WEIGHT = 1.6
STEM_LENGTH = 5
MAX_WORD_FREQUENCY = 7e-4  # in the language's word frequency list
STOP_WORDS = frozenset(Path(__file__).with_name("common_words.txt").read_text("utf-8").split())
# Words that cluster in the reviews of any book, but name no subject. They may be part of a bigram.
VAGUE_WORDS = frozenset(Path(__file__).with_name("vague_words.txt").read_text("utf-8").split())
# Captures a word and, if the word may start a bigram, the separator after it.
_WORD_TEMPLATE = "({0}+)(?:['’]{0}+|([ -]?))"
_WORD = regex.compile(_WORD_TEMPLATE.format(LETTER), regex.V1)
_ASCII_WORD = re.compile(_WORD_TEMPLATE.format("[A-Za-z]"))  # a faster path for ASCII sentences

_INFLECTION = regex.compile(r"(?<=\w{4})(?:ies|y|ings?|e[ds]?|s)$|(?<=\w{3})s$")


class Vocabulary:
    """The terms of one book's sentences.

    No term contains a word of `title_and_author` or of a reaction. The only spoiler terms that can
    be keywords are `premise_terms`.
    """

    def __init__(
        self,
        sentences: Sequence[str],
        language: str,
        title_and_author: str,
        premise_terms: Collection[str] = (),
    ) -> None:
        self._language = language
        self._premise_terms = premise_terms
        self._is_content_by_word: dict[str, bool] = {}
        self._title_and_author = title_and_author.casefold()
        self._excluded_stems = {_get_stem(word) for word, _ in _WORD.findall(title_and_author)}
        self._surface_form_counts: Counter[str] = Counter()
        self.terms = [self._extract_terms(sentence) for sentence in sentences]
        self.sentence_counts = count_document_frequencies(self.terms)

    def _extract_terms(self, sentence: str) -> set[str]:
        """Return the case-folded terms, and count the surface forms that are not sentence-initial."""
        words = (_ASCII_WORD if sentence.isascii() else _WORD).findall(sentence)
        surface_forms = [
            word
            for word, _ in words
            if self._is_content_word(word) and word.casefold() not in VAGUE_WORDS
        ]
        trigrams = zip(words, words[1:], [*words[2:], ("", "")], strict=False)
        for (first_word, separator), (second_word, next_separator), (third_word, _) in trigrams:
            splits_name = next_separator and second_word.istitle() and third_word.istitle()
            if separator and not splits_name and self._is_phrase(first_word, second_word):
                surface_forms.append(f"{first_word} {second_word}")
        surface_forms += [
            ngram
            for ngram in list_character_ngrams(sentence, range(2, 5))
            if 0 < load_word_frequencies(self._language).get(ngram, 0) < MAX_WORD_FREQUENCY
            and ngram not in self._title_and_author
        ]
        self._surface_form_counts.update(
            form for form in surface_forms if not sentence.startswith(form)
        )
        return {form.casefold() for form in surface_forms}

    def _is_content_word(self, word: str) -> bool:
        if word not in self._is_content_by_word:
            casefolded_word = word.casefold()
            frequency = load_word_frequencies(self._language).get(casefolded_word, 0)
            self._is_content_by_word[word] = (
                len(word) > 2
                and casefolded_word not in STOP_WORDS
                and casefolded_word not in REACTION_BY_TERM
                and frequency < MAX_WORD_FREQUENCY
                and _get_stem(word) not in self._excluded_stems
            )
        return self._is_content_by_word[word]

    def _is_phrase(self, first_word: str, second_word: str) -> bool:
        if self._is_content_word(first_word) and self._is_content_word(second_word):
            return True
        # Another book's title, such as "Gone Girl", may consist of frequent words.
        is_title = (
            first_word.istitle()
            and second_word.istitle()
            and min(len(first_word), len(second_word)) > 3
        )
        return (
            is_title and not {_get_stem(first_word), _get_stem(second_word)} & self._excluded_stems
        )

    def find_keywords(
        self,
        rows: NDArray[np.intp],
        review_indices: NDArray[np.intp],
        excluded_terms: Collection[str] = (),
    ) -> dict[str, float]:
        """Return the keywords of the sentences at `rows`, best first, each with its -log10(p).

        `review_indices` maps sentences to reviews. p comes from a hypergeometric test against
        all the book's sentences. No two keywords share a stem.
        """
        subset_counts = count_document_frequencies(self.terms[row] for row in rows)
        reader_counts = count_document_frequencies(
            {term for row in rows[review_indices[rows] == review] for term in self.terms[row]}
            for review in np.unique(review_indices[rows])
        )
        terms = sorted(
            term
            for term in subset_counts
            if reader_counts[term] >= MIN_READERS
            and term not in excluded_terms
            and not has_spoiler_term(term, self._premise_terms)
        )
        observed_counts = np.array([subset_counts[term] for term in terms], int)
        total_counts = np.array([self.sentence_counts[term] for term in terms], int)
        p_values = _compute_hypergeometric_tails(
            observed_counts, total_counts, len(rows), len(self.terms)
        )
        scores = {
            t: -np.log10(max(p, 1e-300))
            for t, p in zip(terms, p_values, strict=True)
            if p <= MAX_P_VALUE
        }
        keywords: dict[str, float] = {}
        used_stems: set[str] = set()
        for term in sorted(scores, key=lambda t: -scores[t] * BIGRAM_WEIGHT ** (" " in t)):
            stems = set(map(_get_stem, term.split()))
            if len(keywords) < MAX_KEYWORDS and not stems & used_stems:
                keywords[self._restore_case(term)] = float(scores[term])
                used_stems |= stems
        return keywords

    def mark_keyword_sentences(self, keywords: Collection[str]) -> NDArray[np.bool_]:
        """Return a mask of the sentences that use one of `keywords`, or an inflection of one."""
        keyword_terms = {keyword.casefold() for keyword in keywords}
        roots = {_strip_inflection(term) for term in keyword_terms}
        prefixes = tuple(roots)
        terms = {
            term
            for term in self.sentence_counts
            if term.startswith(prefixes) and _strip_inflection(term) in roots
        }
        return np.array([not terms.isdisjoint(sentence) for sentence in self.terms], bool)

    def _restore_case(self, term: str) -> str:
        """Return the most frequent of the lower-case, title-case and upper-case forms of `term`."""
        return max((term, term.title(), term.upper()), key=self._surface_form_counts.__getitem__)


def _compute_hypergeometric_tails(
    observed_counts: NDArray[np.integer],
    total_counts: NDArray[np.integer],
    draw_count: int,
    size: int,
) -> Floats:
    """Return the probability of drawing at least each of `observed_counts`, without replacement.

    The population has `size` items, of which the corresponding `total_counts` are successes.
    It equals scipy.stats.hypergeom.sf, whose import takes a second.
    """

    def compute_log_binomial(n: Any, k: Any) -> Any:
        return gammaln(n + 1) - gammaln(k + 1) - gammaln(np.maximum(n - k + 1, 0))

    successes = np.arange(min(int(total_counts.max(initial=0)), draw_count) + 1)
    log_probabilities = (
        compute_log_binomial(total_counts[:, None], successes)
        + compute_log_binomial(size - total_counts[:, None], draw_count - successes)
        - compute_log_binomial(size, draw_count)
    )
    return np.asarray(
        np.sum(np.exp(log_probabilities), 1, where=successes >= observed_counts[:, None])
    )


def _get_stem(word: str) -> str:
    return word.casefold().removesuffix("s")[:STEM_LENGTH]


def _strip_inflection(term: str) -> str:
    return _INFLECTION.sub("", term)
