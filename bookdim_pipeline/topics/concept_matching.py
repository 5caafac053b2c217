"""Scores how directly each sentence raises a concept, by its meaning and by its words."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.reviews.words import LETTER, UNSPACED_RUN, load_word_frequencies
from bookdim_pipeline.topics.clusters import Vectors
from bookdim_pipeline.topics.keywords import STOP_WORDS
from bookdim_pipeline.topics.reactions import find_reactions, get_named_reaction
from bookdim_pipeline.topics.tone import GENERIC_SENTENCES
from bookdim_pipeline.topics.word_vectors import REFERENCE_WORDS, Embed, embed_words

MIN_MATCH_SCORE = 0.79
SENTENCE_WEIGHT = 0.75  # of the sentence's cosine, relative to that of its words
WORD_COSINE_RANGE = (0.3, 0.8)  # A word's cosine with a concept is clipped to it.
MAX_BASELINE_COSINE = 0.05  # A higher lower quartile of a book's cosines is rescaled to about this.
STOP_WORD_PENALTY = 0.3  # Frequent words, such as "book", are close to many concepts.
# Two words with a common prefix of this length and at least this cosine are forms of one word.
PREFIX_LENGTH = 5
MIN_FORM_COSINE = 0.4
MAX_WORD_FREQUENCY = 1.5e-3  # A more frequent word is a function word.
MIN_WORD_FREQUENCY = 1e-6  # assumed for a word that is missing from the frequency list
# A concept is embedded inside sentences, because it is compared with sentences.
TEMPLATES = ("{}.", "I liked {}.", "The book is about {}.")
_WORD = regex.compile(rf"(?:{LETTER}|\d)+", regex.V1)
_ALTERNATIVE_SEPARATOR = regex.compile(r"\sor\s|\|")
_COMPOUND = regex.compile(rf"({LETTER}++)-({LETTER}+)", regex.V1)


class SentenceWords(NamedTuple):
    """The words of some sentences, in the layout of a CSR matrix."""

    vocabulary: list[str]
    indices: list[int]
    offsets: list[int]


def list_words(text: str, language: str) -> list[str]:
    """Return the distinct case-folded words of `text`, without function words."""
    frequencies = load_word_frequencies(language)
    return [
        word
        for word in dict.fromkeys(_WORD.findall(text.casefold()))
        if len(word) > 1 and frequencies.get(word, 0) < MAX_WORD_FREQUENCY
    ]


def index_words(sentences: Sequence[str], language: str) -> SentenceWords:
    """Return the words of `sentences`. A hyphenated compound is also listed as one word."""
    word_lists = [
        [*list_words(text, language), *map("".join, _COMPOUND.findall(text.casefold()))]
        for text in sentences
    ]
    vocabulary = sorted(set(chain.from_iterable(word_lists)))
    index_by_word = {word: index for index, word in enumerate(vocabulary)}
    return SentenceWords(
        vocabulary,
        [index_by_word[word] for word in chain.from_iterable(word_lists)],
        np.cumsum([0, *map(len, word_lists)]).tolist(),
    )


def split_alternatives(text: str) -> list[str]:
    """Return the phrases that "or" or "|" separates in `text`, without those that have no word."""
    phrases = (" ".join(phrase.split()) for phrase in _ALTERNATIVE_SEPARATOR.split(text))
    return [phrase for phrase in phrases if _WORD.search(phrase) or UNSPACED_RUN.search(phrase)]


class ConceptMatcher:
    """Scores sentences against the concept `text`. No score depends on another book.

    `language` is that of the reviews, and selects the word frequencies.
    """

    def __init__(self, text: str, language: str) -> None:
        self._text = text
        self._words = list_words(text, language)
        frequencies = load_word_frequencies(language)
        self._weights = np.log(
            [2 * MAX_WORD_FREQUENCY / frequencies.get(w, MIN_WORD_FREQUENCY) for w in self._words]
        )
        self._sentences = [template.format(self._text) for template in TEMPLATES]

    def list_texts(self) -> list[str]:
        """Return the texts that `score_sentences` embeds, apart from its arguments."""
        return [self._text, *self._words, *self._sentences, *GENERIC_SENTENCES, *REFERENCE_WORDS]

    def score_sentences(
        self, texts: Sequence[str], masked_texts: list[str], words: SentenceWords, embed: Embed
    ) -> Vectors:
        """Return each sentence's weighted cosine with the concept plus that of its nearest words.

        A sentence that has every word of the concept, or a term of the reaction that the concept
        names, scores at least `MIN_MATCH_SCORE`.
        `masked_texts` are embedded, and `words` are those of `texts`.
        """
        origin = embed(GENERIC_SENTENCES).mean(axis=0)
        concept_vector = normalize_rows(embed(self._sentences).mean(axis=0) - origin)
        word_scores, is_literal = self._score_words(words, embed)
        if runs := UNSPACED_RUN.findall(self._text):  # These scripts have no word boundaries.
            is_literal = np.array([all(run in text for run in runs) for text in texts])
            word_scores[is_literal] = WORD_COSINE_RANGE[1]
        if reaction := get_named_reaction(self._text):
            for rows in find_reactions(masked_texts).get(reaction, {}).values():
                is_literal[rows] = True
        cosines = normalize_rows(embed(masked_texts) - origin) @ concept_vector
        scores = word_scores + SENTENCE_WEIGHT * _remove_baseline(cosines)
        return np.where(is_literal, scores.clip(min=MIN_MATCH_SCORE), scores)

    def _score_words(self, words: SentenceWords, embed: Embed) -> tuple[Vectors, NDArray[np.bool_]]:
        """Return each sentence's word score, and whether it has every word of the concept."""
        queries = [self._text, *self._words]
        vectors = embed_words([*queries, *words.vocabulary], embed)
        cosines = _remove_baseline(vectors[: len(queries)] @ vectors[len(queries) :].T)
        is_equal = np.zeros(cosines.shape, bool)
        is_form = np.zeros(cosines.shape, bool)
        for row, query in enumerate(self._words, 1):
            forms = (query, f"{query}s", query.removesuffix("s"))
            is_equal[row] = [word in forms for word in words.vocabulary]
            is_form[row] = [
                word[:PREFIX_LENGTH] == query[:PREFIX_LENGTH] for word in words.vocabulary
            ]
        is_form = is_equal | is_form & (cosines >= MIN_FORM_COSINE)
        cosines -= STOP_WORD_PENALTY * np.array([word in STOP_WORDS for word in words.vocabulary])
        cosines[is_form] = 1
        best_cosines = _reduce_by_sentence(cosines.clip(0, WORD_COSINE_RANGE[1]), words)
        if not self._words:
            return best_cosines[0], np.zeros(len(words.offsets) - 1, bool)
        mean_cosines = np.average(best_cosines[1:].clip(*WORD_COSINE_RANGE), 0, self._weights)
        is_literal = _reduce_by_sentence(is_equal[1:], words).all(axis=0)
        return np.maximum(best_cosines[0], mean_cosines), np.asarray(is_literal)


def _remove_baseline(cosines: Vectors) -> Vectors:
    """Rescale each row of `cosines`, since some models give unrelated texts a high cosine."""
    if not cosines.size:
        return cosines
    quartiles = np.quantile(cosines, 0.25, axis=-1, keepdims=True)
    baselines = (quartiles - MAX_BASELINE_COSINE).clip(min=0)
    return np.asarray((cosines - baselines) / (1 - baselines))


def _reduce_by_sentence[T: np.generic](values: NDArray[T], words: SentenceWords) -> NDArray[T]:
    """Return each row's maximum over each sentence's words, or 0 if it has none."""
    is_nonempty = np.diff(words.offsets) > 0
    maxima = np.zeros((len(values), len(is_nonempty)), values.dtype)
    if is_nonempty.any():
        starts = np.array(words.offsets[:-1])[is_nonempty]
        maxima[:, is_nonempty] = np.maximum.reduceat(values[:, words.indices], starts, axis=1)
    return maxima
