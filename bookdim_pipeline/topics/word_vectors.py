"""Embeddings of single words, which cost about a sixth of a sentence and which books share."""

from collections.abc import Callable, Sequence

import numpy as np

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.topics.clusters import Vectors
from bookdim_pipeline.topics.keywords import STOP_WORDS

type Embed = Callable[[list[str]], Vectors]
REFERENCE_WORDS = sorted(STOP_WORDS)[::4]


def embed_words(words: Sequence[str], embed: Embed) -> Vectors:
    """Return a unit vector for each of `words`, less the component that all words have.

    The origin is the mean of `REFERENCE_WORDS`, so a vector does not depend on the other `words`.
    """
    vectors = embed([*REFERENCE_WORDS, *words])
    reference_count = len(REFERENCE_WORDS)
    return normalize_rows(vectors[reference_count:] - vectors[:reference_count].mean(axis=0))


def embed_keyword_lists(keyword_lists: Sequence[Sequence[str]], embed: Embed) -> Vectors:
    """Return the unit mean of each list's `embed_words`, weighted by reciprocal rank."""
    words = sorted({keyword.casefold() for keywords in keyword_lists for keyword in keywords})
    word_vectors = embed_words(words, embed)
    vector_by_word = dict(zip(words, word_vectors, strict=True))
    vectors = np.zeros((len(keyword_lists), word_vectors.shape[1]), np.float32)
    for vector, keywords in zip(vectors, keyword_lists, strict=True):
        for rank, keyword in enumerate(keywords, 1):
            vector += vector_by_word[keyword.casefold()] / rank
    return normalize_rows(vectors)
