"""The rows of similar_books that come from review embeddings."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bookdim_pipeline.core.parallel import map_parallel
from bookdim_pipeline.ratings.data import Floats32
from bookdim_pipeline.schemas import SCHEMAS

BLOCK_ROWS = 512
SIMILAR_BOOK_COUNT = 5
CANDIDATE_COUNT = 5000  # Only this many most-reviewed books can be neighbours by reviews.


def list_similar_by_reviews(
    ids: pa.ChunkedArray, vectors: Floats32, review_counts: NDArray[np.integer]
) -> pa.Table:
    """Return rows of similar_books by the cosine of `vectors`, which has a unit row per book."""
    candidate_indices = np.argsort(-review_counts, kind="stable")[:CANDIDATE_COUNT]
    neighbour_indices, cosines = find_nearest_vectors(
        vectors, candidate_indices, SIMILAR_BOOK_COUNT
    )
    row_indices, ranks = np.nonzero(cosines > 0)
    similar_ids = ids.take(neighbour_indices[row_indices, ranks])
    shared_reader_counts = pa.nulls(len(row_indices), pa.int64())
    schema = SCHEMAS["similar_books"].arrow
    arrays = [
        ids.take(row_indices),
        pa.repeat("reviews", len(row_indices)),
        ranks + 1,
        similar_ids,
        cosines[row_indices, ranks],
        shared_reader_counts,
    ]
    return pa.table(arrays, schema.names).cast(schema)


def find_nearest_vectors(
    vectors: Floats32, candidates: NDArray[np.intp], k: int
) -> tuple[NDArray[np.intp], Floats32]:
    """Return the indices and cosines of each row's `k` nearest `candidates`, excluding itself."""
    k = min(k, len(candidates))
    neighbour_indices = np.empty((len(vectors), k), np.intp)
    cosines = np.empty((len(vectors), k), np.float32)
    column_indices = np.full(len(vectors), -1)
    column_indices[candidates] = np.arange(len(candidates))
    candidate_vectors = vectors[candidates].T.copy()

    def search_block(block: slice) -> None:
        scores = vectors[block] @ candidate_vectors
        row_indices = np.arange(len(scores))
        is_candidate = column_indices[block] >= 0
        scores[row_indices[is_candidate], column_indices[block][is_candidate]] = -np.inf
        for rank in range(k):  # For a small k, repeated argmax is faster than argpartition.
            best_columns = scores.argmax(axis=1)
            neighbour_indices[block, rank] = candidates[best_columns]
            cosines[block, rank] = scores[row_indices, best_columns]
            scores[row_indices, best_columns] = -np.inf

    tasks = ((slice(start, start + BLOCK_ROWS),) for start in range(0, len(vectors), BLOCK_ROWS))
    list(map_parallel(search_block, tasks, 0))
    return neighbour_indices, cosines
