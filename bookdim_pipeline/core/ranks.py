"""Ranks of array elements within groups."""

import numpy as np
from numpy.typing import NDArray


def rank_within_groups(
    groups: NDArray[np.integer], values: NDArray[np.floating] | None = None
) -> NDArray[np.intp]:
    """Return each element's rank, from 0, among the elements with the same value in `groups`.

    Args:
        groups: The group of each element.
        values: The sort key, ascending. Without it, and for ties, the earlier element ranks first.
    """
    order = np.lexsort((groups,) if values is None else (values, groups))
    ranks = np.empty(len(order), np.intp)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks
