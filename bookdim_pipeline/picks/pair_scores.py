"""The score of each pair of a liked book and a pick, which a query of a few titles only sums."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bookdim_pipeline.content.vectors import ContentVectors
from bookdim_pipeline.core.parallel import map_parallel
from bookdim_pipeline.core.ranks import rank_within_groups
from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.picks import evidence
from bookdim_pipeline.picks.item_similarity import EASE_BOOKS, MAX_BLOCK_THREADS
from bookdim_pipeline.picks.kernels import SHRINKAGE, count_shared_readers
from bookdim_pipeline.picks.listing import POPULARITY_SMOOTHING
from bookdim_pipeline.picks.series_constraints import NO_PREDECESSOR
from bookdim_pipeline.ratings.data import Floats32, Ints32, Ratings

MAX_SOURCE_BOOKS = 100_000  # As many as the report shows.
MAX_SOURCE_GEMS = 25_000
MAX_TARGET_GEMS = 5000
MAX_LINKS = 750_000  # The report embeds all links.
LINKS_PER_BOOK_RANGE = (4, 100)
MAX_LINKS_PER_AUTHOR = 4
# A link's rank among the discoveries, or the gems, counts as this many times an overall rank.
DISCOVERY_RANK_FACTOR = 1.5
GEM_RANK_FACTOR = 3
BLOCK_ROWS = 500
EASE_WEIGHT = 20.0
COSINE_WEIGHT = 2.5
CONTENT_WEIGHT = 1.5
# A pair with less content similarity loses a proportional part of its score, down to the minimum.
RELATED_SIMILARITY = 0.2
MIN_CONTENT_FACTOR = 0.15
MIN_AUDIENCE_COSINE = 0.45
BIAS_EXPONENT = 0.7
SCORE_UNIT = 1000
SIGNIFICANT_BITS = 5  # Rounded scores compress well, and their integer sums are exact.


class LinkCatalogue(NamedTuple):
    """The models and book attributes from which links are scored. Arrays have a row per book.

    Attributes:
        ratings: The ratings in which shared readers are counted.
        content: The content vectors, if there are any.
        ease_weights: The book-by-book matrix of EASE weights.
        neighbours: A book-by-book matrix that is nonzero for nearest neighbours.
        predecessors: The result of `find_previous_volumes`.
        embeddings: The implicit embedding, which describes each book's audience.
        scripts: The result of `classify_scripts` for the titles.
        biases: The book biases of the rating model, in stars.
        is_eligible: False for a book that is never a pick, such as a box set.
        is_discovery: Whether `--discover` may list the book.
        gems: The indices of the hidden gems, best first.
    """

    ratings: Ratings
    content: ContentVectors | None
    ease_weights: csr_array
    neighbours: csr_array
    predecessors: Ints32
    embeddings: Floats32
    scripts: NDArray[np.integer]
    biases: Floats32
    is_eligible: NDArray[np.bool_]
    is_discovery: NDArray[np.bool_]
    gems: NDArray[np.intp]


class PickLinks(NamedTuple):
    """Scored pairs of book indices, sorted by source and target."""

    sources: Ints32
    targets: Ints32
    scores: Ints32
    shared: Ints32  # The number of shared readers, or 0 if it is below MIN_SHARED_READERS.
    has_agreement: NDArray[np.bool_]


class _Block(NamedTuple):
    """Source books, their candidate targets, and the shared reader count of every pair."""

    sources: Ints32
    targets: Ints32
    shared: Ints32


class _Pairs(NamedTuple):
    """Pairs that have evidence, with the inputs of their scores."""

    sources: Ints32
    targets: Ints32
    shared: Ints32
    has_agreement: NDArray[np.bool_]
    ease_weights: Floats32
    similarities: Floats32


def select_source_books(catalogue: LinkCatalogue) -> Ints32:
    """Return the books that get links, most rated first: the best gems and the most-rated books."""
    rating_counts = catalogue.ratings.by_book.row_lengths
    is_top_gem = np.isin(np.arange(len(rating_counts)), catalogue.gems[:MAX_SOURCE_GEMS])
    books = np.lexsort((-rating_counts, ~is_top_gem))[:MAX_SOURCE_BOOKS]
    return books[np.argsort(-rating_counts[books], kind="stable")].astype(np.int32)


def allocate_links(source_count: int) -> NDArray[np.intp]:
    """Return the maximum link count for each popularity rank, within a total of MAX_LINKS.

    The count is inversely proportional to the square root of the rank, because queries mostly
    name popular books.
    """
    shape = np.arange(1, source_count + 1) ** -0.5
    for scale in np.geomspace(LINKS_PER_BOOK_RANGE[1] / shape[-1] + 1, 1, 400):
        link_counts = (scale * shape).clip(*LINKS_PER_BOOK_RANGE).astype(np.intp)
        if link_counts.sum() <= MAX_LINKS:
            break
    return np.asarray(link_counts)


def find_pick_links(
    catalogue: LinkCatalogue, subset: NDArray[np.integer] | None = None
) -> PickLinks:
    """Return the best links of each of `select_source_books`, or of those that are in `subset`."""
    books = select_source_books(catalogue)
    link_limits = np.zeros(catalogue.ratings.n_books, np.intp)
    link_limits[books] = allocate_links(len(books))
    sources = np.sort(books if subset is None else np.intersect1d(books, subset)).astype(np.int32)

    def link_block(block: _Block) -> PickLinks:
        return _select_links(catalogue, _find_pairs(catalogue, block), link_limits)

    tasks = ((block,) for block in _iter_blocks(catalogue, books, sources))
    links = map_parallel(link_block, tasks, 0, MAX_BLOCK_THREADS)
    return PickLinks(*(np.concatenate(arrays) for arrays in zip(*links, strict=True)))


def _iter_blocks(catalogue: LinkCatalogue, books: Ints32, sources: Ints32) -> Iterator[_Block]:
    """Yield blocks of `sources`. Only `books` can be targets.

    The candidates are the most-rated books, the best gems and the neighbours of the block. Readers
    are counted here, because not all of Numba's threading layers allow concurrent calls.
    """
    ratings = catalogue.ratings
    common_targets = np.union1d(books[:EASE_BOOKS], catalogue.gems[:MAX_TARGET_GEMS])
    is_target = catalogue.is_eligible & np.isin(np.arange(ratings.n_books), books)
    for block in np.array_split(sources, 1 + len(sources) // BLOCK_ROWS):
        targets = np.union1d(common_targets, catalogue.neighbours[block].indices).astype(np.int32)
        predecessors = catalogue.predecessors[targets]
        is_reachable = (predecessors == NO_PREDECESSOR) | np.isin(predecessors, block)
        targets = targets[is_target[targets] & is_reachable]
        shared_counts = count_shared_readers(
            ratings.by_book, ratings.by_reader, block, np.tile(targets, (len(block), 1))
        )
        yield _Block(block, targets, shared_counts)


def _find_pairs(catalogue: LinkCatalogue, block: _Block) -> _Pairs:
    """Return the pairs of `block` that have evidence."""
    sources, targets, shared_counts = block
    similarities = np.zeros(shared_counts.shape, np.float32)
    has_agreement = np.zeros(shared_counts.shape, bool)
    if content := catalogue.content:
        by_target = content.compute_similarities(targets, sources)
        similarities = by_target.T
        has_agreement = evidence.mark_agreement(content, sources, targets[:, None], by_target).T
    has_readers = shared_counts >= evidence.MIN_SHARED_READERS
    rows, columns = evidence.find_cells(has_readers | has_agreement)
    predecessors = catalogue.predecessors[targets[columns]]
    is_next = (predecessors == NO_PREDECESSOR) | (predecessors == sources[rows])
    is_kept = is_next & (sources[rows] != targets[columns])
    cells = (rows[is_kept], columns[is_kept])
    pairs = _Pairs(
        sources[cells[0]],
        targets[cells[1]],
        shared_counts[cells],
        has_agreement[cells],
        catalogue.ease_weights[sources][:, targets].toarray()[cells],
        similarities[cells],
    )
    audience_cosines = catalogue.embeddings[sources] @ catalogue.embeddings[targets].T
    has_evidence = _mark_evidence(catalogue, pairs, audience_cosines[cells])
    return _Pairs._make(column[has_evidence] for column in pairs)


def _mark_evidence(
    catalogue: LinkCatalogue, pairs: _Pairs, audience_cosines: Floats32
) -> NDArray[np.bool_]:
    """Reject a weak overlap of readers, unless the audiences are alike and the content and script match."""
    rating_counts = catalogue.ratings.by_book.row_lengths
    cosines = pairs.shared / np.sqrt(
        (rating_counts[pairs.sources] * rating_counts[pairs.targets]).clip(1)
    )
    is_related = _compute_content_factors(catalogue.content, pairs) > MIN_CONTENT_FACTOR
    is_related &= catalogue.scripts[pairs.sources] == catalogue.scripts[pairs.targets]
    has_similar_audience = is_related & (audience_cosines >= MIN_AUDIENCE_COSINE)
    return (
        pairs.has_agreement
        | has_similar_audience
        | evidence.mark_strong_overlaps(pairs.shared, cosines)
    )


def _score_pairs(catalogue: LinkCatalogue, pairs: _Pairs) -> Floats:
    """Weight each pair's affinity by its content similarity, and the pick's rating and obscurity."""
    rating_counts = catalogue.ratings.by_book.row_lengths
    source_counts = rating_counts[pairs.sources]
    target_counts = rating_counts[pairs.targets]
    cosines = pairs.shared / np.sqrt((source_counts + SHRINKAGE) * (target_counts + SHRINKAGE))
    similarities = pairs.similarities.clip(0)
    affinities = EASE_WEIGHT * pairs.ease_weights.clip(0) + COSINE_WEIGHT * cosines
    affinities += CONTENT_WEIGHT * similarities**2
    popularity_ratios = (target_counts + POPULARITY_SMOOTHING) / (
        source_counts + POPULARITY_SMOOTHING
    )
    log_factors = similarities + BIAS_EXPONENT * catalogue.biases[pairs.targets]
    affinities *= _compute_content_factors(catalogue.content, pairs)
    return np.asarray(affinities * np.exp(log_factors) / np.sqrt(popularity_ratios))


def _compute_content_factors(content: ContentVectors | None, pairs: _Pairs) -> Floats:
    """Return the penalty for unrelated content, which is 1 for a pair that cannot be compared."""
    factors = np.ones(len(pairs.sources))
    if content:
        is_comparable = np.zeros(len(factors), bool)
        for has_vector in (content.has_tags, content.has_description):
            is_comparable |= has_vector[pairs.sources] & has_vector[pairs.targets]
        factors[is_comparable] = pairs.similarities[is_comparable] / RELATED_SIMILARITY
    return factors.clip(MIN_CONTENT_FACTOR, 1)


def _select_links(
    catalogue: LinkCatalogue, pairs: _Pairs, link_limits: NDArray[np.intp]
) -> PickLinks:
    """Keep the best `link_limits` pairs of each source, with quotas for discoveries and gems."""
    scores = _score_pairs(catalogue, pairs)
    order = np.lexsort((-scores, pairs.sources))
    authors = catalogue.ratings.authors
    author_keys = pairs.sources[order].astype(np.int64) * len(authors)
    author_keys += authors[pairs.targets[order]]
    order = order[rank_within_groups(author_keys) < MAX_LINKS_PER_AUTHOR]
    sources, targets = pairs.sources[order], pairs.targets[order]
    priorities = rank_within_groups(sources).astype(float)
    for mask, factor in (
        (catalogue.is_discovery[targets], DISCOVERY_RANK_FACTOR),
        (np.isin(targets, catalogue.gems), GEM_RANK_FACTOR),
    ):
        priorities[mask] = np.minimum(priorities[mask], factor * rank_within_groups(sources[mask]))
    order = order[np.lexsort((priorities, sources))]
    order = np.sort(order[rank_within_groups(sources) < link_limits[sources]])
    mantissas, exponents = np.frexp(SCORE_UNIT * scores[order])
    rounded_scores = np.ldexp(
        np.rint(mantissas * 2**SIGNIFICANT_BITS), exponents - SIGNIFICANT_BITS
    )
    shared_counts = pairs.shared[order]
    return PickLinks(
        pairs.sources[order],
        pairs.targets[order],
        np.ceil(rounded_scores).astype(np.int32),
        shared_counts * (shared_counts >= evidence.MIN_SHARED_READERS),
        pairs.has_agreement[order],
    )
