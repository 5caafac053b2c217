"""Diversity re-ranking of the top of a list.

Niche audiences, such as those of theology or manga, rate their own genre highly, so its books
would otherwise occupy consecutive ranks.
"""

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.ratings.data import Floats32

SIMILARITY_THRESHOLD = 0.6  # A cosine of implicit embeddings.
PAGE_SIZE = 20
RERANK_COUNT = 200
LOOKAHEAD = 200


def diversify_order(embeddings: Floats32) -> NDArray[np.intp]:
    """Return a permutation of the rows of `embeddings`, which are unit vectors in rank order.

    Each of the first RERANK_COUNT ranks takes the first remaining row whose cosine with every row
    on the current page is below SIMILARITY_THRESHOLD. If none of the next LOOKAHEAD rows
    qualifies, it takes the first remaining row.
    """
    remaining_indices = np.arange(len(embeddings))
    order: list[int] = []
    while len(remaining_indices) and len(order) < RERANK_COUNT:
        page_indices = order[len(order) - len(order) % PAGE_SIZE :]
        cosines = embeddings[remaining_indices[:LOOKAHEAD]] @ embeddings[page_indices].T
        order.append(remaining_indices[(cosines < SIMILARITY_THRESHOLD).all(axis=1).argmax()])
        remaining_indices = remaining_indices[remaining_indices != order[-1]]
    return np.concatenate([np.array(order, np.intp), remaining_indices])
