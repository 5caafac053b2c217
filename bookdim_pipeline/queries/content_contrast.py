"""Tests of whether two groups of reviews differ in content: their embeddings, words and topics."""

import re
from collections.abc import Sequence
from itertools import chain, compress, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.core.permutation import PermutedSample, extrapolate_p_values, permute_labels
from bookdim_pipeline.core.significance import decide_claims
from bookdim_pipeline.core.types import Floats, Row
from bookdim_pipeline.entropy.subset_statistics import (
    compute_scan_statistic,
    compute_subset_statistic,
)
from bookdim_pipeline.reviews.words import UNSPACED_RUN, count_document_frequencies, count_words
from bookdim_pipeline.topics.keywords import STOP_WORDS
from bookdim_pipeline.topics.sentences import has_spoiler_term

PERMUTATION_COUNT = 999
MEAN_DISTANCE_WEIGHT = 0.8  # It offsets the longer upper tail of that statistic.
WORD_KERNEL_WEIGHT = 2  # Relative to the cosine of the embeddings.
MAX_KERNEL_WORDS = 3000
MIN_WORD_REVIEWS = 8
MAX_TESTED_WORDS = 500
MAX_REPORTED_TERMS = 8
MAX_TOPIC_KEYWORDS = 3
MIN_PROPORTION_RATIO = 1.5  # A significant term with a lower ratio of proportions is omitted.


class GroupedReviews(NamedTuple):
    """Reviews whose group labels are exchangeable under the null hypothesis, such as one book's."""

    is_first: NDArray[np.bool_]  # False for a review of the second group.
    vectors: NDArray[np.floating]
    texts: Sequence[str]  # As embedded, so without the book's names.


def _permute_groups(
    block: GroupedReviews, outcomes: NDArray[np.generic], rng: np.random.Generator
) -> PermutedSample:
    return permute_labels(
        block.is_first, outcomes, list(map(len, block.texts)), PERMUTATION_COUNT, rng
    )


def _build_word_matrices(
    blocks: Sequence[GroupedReviews], min_review_count: int, max_word_count: int
) -> tuple[list[str], list[NDArray[np.bool_]]]:
    """Return the most frequent words that are no stop words, and each block's occurrence matrix."""
    word_sets = [[set(count_words(text.casefold())) for text in block.texts] for block in blocks]
    review_counts = count_document_frequencies(chain.from_iterable(word_sets))
    candidates = sorted(
        word
        for word, count in review_counts.items()
        if count >= min_review_count and len(word) > 2 and word not in STOP_WORDS
    )
    words = sorted(candidates, key=lambda word: -review_counts[word])[:max_word_count]
    index_by_word = {word: index for index, word in enumerate(words)}
    matrices = [np.zeros((len(block), len(words)), bool) for block in word_sets]
    for row, review_words in zip(chain(*matrices), chain(*word_sets), strict=True):
        row[[index_by_word[word] for word in review_words if word in index_by_word]] = True
    return words, matrices


def _compute_tf_idf(block: GroupedReviews) -> Floats:
    """Return a unit vector for each review, over the words that two or more reviews use."""
    _, (has_word,) = _build_word_matrices([block], 2, MAX_KERNEL_WORDS)
    return normalize_rows(np.where(has_word, np.log(len(has_word) / has_word.sum(axis=0)), 0.0))


def _compute_z_scores(statistics: Floats) -> Floats:
    return np.asarray((statistics - statistics.mean(axis=0)) / (statistics.std(axis=0) + 1e-9))


def compare_content(blocks: Sequence[GroupedReviews], rng: np.random.Generator) -> Row:
    """Test whether the two groups differ in their vectors and words, at equal review length.

    The statistic is the larger of two standardized parts: the squared distance between the groups'
    mean vectors, and the sum of the two `subset_statistics` on a kernel of vectors and words.

    Returns:
        `p`, and as `difference` the distance between the means, minus its null expectation.
    """
    dimension = blocks[0].vectors.shape[1]
    products = np.zeros((PERMUTATION_COUNT + 1, dimension))
    subset_statistics = np.zeros((PERMUTATION_COUNT + 1, 2))
    label_variation = 0.0
    for block in blocks:
        sample = _permute_groups(block, np.hstack([block.vectors, _compute_tf_idf(block)]), rng)
        products += sample.labels @ sample.residuals[:, :dimension]
        label_variation += sample.label_variation
        vectors, words = map(normalize_rows, np.hsplit(sample.residuals.astype("f4"), [dimension]))
        kernel = vectors @ vectors.T + WORD_KERNEL_WEIGHT * (words @ words.T)
        labels = sample.labels.astype(np.float32)
        subset_statistics[:, 0] += compute_scan_statistic(labels, kernel)
        subset_statistics[:, 1] += compute_subset_statistic(labels, kernel)
    squared_norms = np.sum(products**2, axis=1)
    subset_scores = _compute_z_scores(_compute_z_scores(subset_statistics).sum(axis=1))
    statistics = np.maximum(MEAN_DISTANCE_WEIGHT * _compute_z_scores(squared_norms), subset_scores)
    excess = max(float(squared_norms[0] - squared_norms[1:].mean()), 0)
    distance = excess**0.5 / label_variation if label_variation else 0.0
    return {
        "difference": distance,
        "low": None,
        "high": None,
        "p": extrapolate_p_values(statistics[:, None]).item(),
    }


def find_differing_terms(
    blocks: Sequence[GroupedReviews],
    mentions: Sequence[NDArray[np.bool_]],
    terms: Sequence[str],
    rng: np.random.Generator,
) -> tuple[list[str], list[str]]:
    """Return the overrepresented terms of the first and the second group, with proportions.

    `mentions` has a matrix for each block, with a row per review and a column for each of `terms`.
    The false discovery rate over `terms` is controlled, and the largest differences come first.
    """
    if not terms:
        return [], []
    products = np.zeros((PERMUTATION_COUNT + 1, len(terms)))
    for block, block_mentions in zip(blocks, mentions, strict=True):
        products += _permute_groups(block, block_mentions, rng).products
    is_significant = decide_claims(extrapolate_p_values(products**2), "fdr").is_significant
    is_first = np.concatenate([block.is_first for block in blocks])
    all_mentions = np.concatenate(mentions)
    first_proportions = all_mentions[is_first].mean(axis=0)
    second_proportions = all_mentions[~is_first].mean(axis=0)

    def list_terms(slopes: Floats, proportions: Floats, other_proportions: Floats) -> list[str]:
        indices = np.flatnonzero(
            is_significant & (slopes > 0) & (proportions > MIN_PROPORTION_RATIO * other_proportions)
        )
        top_indices = indices[np.argsort(-slopes[indices], kind="stable")][:MAX_REPORTED_TERMS]
        return [
            f"{terms[i]} ({proportions[i]:.0%} against {other_proportions[i]:.0%})"
            for i in top_indices
        ]

    return (
        list_terms(products[0], first_proportions, second_proportions),
        list_terms(-products[0], second_proportions, first_proportions),
    )


def find_differing_words(
    blocks: Sequence[GroupedReviews], rng: np.random.Generator
) -> tuple[list[str], list[str]]:
    """Apply `find_differing_terms` to the most frequent words that are no stop words or spoilers."""
    words, matrices = _build_word_matrices(blocks, MIN_WORD_REVIEWS, MAX_TESTED_WORDS)
    is_shown = np.array([not has_spoiler_term(word) for word in words], bool)
    mentions = [matrix[:, is_shown] for matrix in matrices]
    return find_differing_terms(blocks, mentions, list(compress(words, is_shown)), rng)


def find_differing_keywords(
    blocks: Sequence[GroupedReviews],
    keyword_lists: Sequence[Sequence[str]],
    rng: np.random.Generator,
) -> tuple[list[str], list[str]]:
    """Apply `find_differing_terms` to topics, each represented by its first keywords that occur.

    Each book has its own clusters, so only the keywords can be counted alike in several books.
    """
    texts = pa.array([text for block in blocks for text in block.texts], pa.string())
    mentions_by_name = {}
    for keywords in keyword_lists:
        matches = ((keyword, _match_keyword(texts, keyword)) for keyword in keywords)
        if masks := dict(islice((pair for pair in matches if pair[1].any()), MAX_TOPIC_KEYWORDS)):
            mentions_by_name[", ".join(masks)] = np.any(list(masks.values()), axis=0)
    mentions = np.reshape(list(mentions_by_name.values()), (-1, len(texts))).T
    block_ends = np.cumsum([len(block.texts) for block in blocks])
    return find_differing_terms(
        blocks, np.split(mentions, block_ends[:-1]), list(mentions_by_name), rng
    )


def _match_keyword(texts: pa.Array, keyword: str) -> NDArray[np.bool_]:
    """Return a mask of the `texts` that have `keyword` or its plural."""
    pattern = re.escape(keyword)
    if not UNSPACED_RUN.search(keyword):
        pattern = rf"(?:^|\PL){pattern}s?(?:\PL|$)"
    is_match = pc.match_substring_regex(texts, pattern, ignore_case=True)
    return np.asarray(is_match.to_numpy(zero_copy_only=False))
