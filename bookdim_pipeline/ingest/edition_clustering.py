"""Cluster matched pairs of units into works, and select the title of each work."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from bookdim_pipeline.core.types import Row

MIN_RELATIVE_POPULARITY = 0.6
_WORD = re.compile(r"[^\W\d_]+")


@dataclass
class _Cluster:
    members: list[str]
    volume: str | None
    is_set: bool | None  # None while no member has a title


def cluster_units(
    pairs: Iterable[Row], units: Mapping[str, Row], titles: Iterable[str]
) -> list[dict[str, Any]]:
    """Return a row for each unit that is merged with another.

    `pairs` must be sorted with the most reliable match first. `titles` are those of the other
    books, and determine the catalogue's main language.
    """
    clusters = {
        book: _Cluster([book], unit["volume"], unit["is_set"] if unit["title"] else None)
        for book, unit in units.items()
    }
    adjacency: dict[str, list[tuple[str, str]]] = {book: [] for book in units}
    for pair in pairs:
        first_id = pair["a"]
        second_id = pair["b"]
        larger_cluster, smaller_cluster = sorted(
            (clusters[first_id], clusters[second_id]), key=lambda cluster: -len(cluster.members)
        )
        if larger_cluster is not smaller_cluster and _can_merge_clusters(
            larger_cluster, smaller_cluster, pair["shares_site_counts"]
        ):
            larger_cluster.members += smaller_cluster.members
            larger_cluster.volume = larger_cluster.volume or smaller_cluster.volume
            larger_cluster.is_set = (
                smaller_cluster.is_set
                if larger_cluster.is_set is None
                else larger_cluster.is_set or smaller_cluster.is_set
            )
            clusters |= dict.fromkeys(smaller_cluster.members, larger_cluster)
            adjacency[first_id].append((second_id, pair["reason"]))
            adjacency[second_id].append((first_id, pair["reason"]))
    word_counts = Counter(word for title in titles for word in _WORD.findall(title.lower()))
    members_by_cluster = {
        id(cluster): cluster.members for cluster in clusters.values() if len(cluster.members) > 1
    }
    rows = []
    for members in members_by_cluster.values():
        ranked_ids = _rank_members([units[book] for book in members], word_counts)
        reasons = _trace_reasons(ranked_ids[0], adjacency)
        rows += [
            {"book_id": book, "lead": ranked_ids[0], "member_rank": index, "reason": reasons[book]}
            for index, book in enumerate(ranked_ids)
        ]
    return rows


def _can_merge_clusters(
    first_cluster: _Cluster, second_cluster: _Cluster, shares_site_counts: bool
) -> bool:
    """Return False for two different volumes, and for a box set and a single book."""
    if (
        first_cluster.volume
        and second_cluster.volume
        and first_cluster.volume != second_cluster.volume
    ):
        return False
    # BOX_SET misses titles in other languages, so equal site counts override it.
    return shares_site_counts or {first_cluster.is_set, second_cluster.is_set} != {True, False}


def _rank_members(members: list[Row], word_counts: Counter[str]) -> list[str]:
    """Rank the ids of `members` by popularity, popular titles in the main language first."""
    use_counts: Counter[str] = Counter()
    for unit in members:
        use_counts[unit["title_key"]] = max(use_counts[unit["title_key"]], unit["uses"])
    max_use_count = max(
        (use_counts[unit["title_key"]] for unit in members if unit["title"]), default=0
    )

    def get_sort_key(unit: Row) -> tuple[Any, ...]:
        is_popular = use_counts[unit["title_key"]] >= MIN_RELATIVE_POPULARITY * max_use_count
        vocabulary_score = _score_vocabulary_overlap(unit["name"] or "", word_counts)
        return (
            not unit["title"],
            unit["by_name"],
            not is_popular,
            -vocabulary_score,
            -unit["uses"],
            unit["book_id"],
        )

    return [unit["book_id"] for unit in sorted(members, key=get_sort_key)]


def _score_vocabulary_overlap(title: str, word_counts: Counter[str]) -> int:
    """Add 1 for up to two words of `title` in `word_counts`, and subtract 2 for each other word."""
    is_in_vocabulary = [word_counts[word] > 0 for word in _WORD.findall(title)]
    return min(sum(is_in_vocabulary), 2) - 2 * is_in_vocabulary.count(False)


def _trace_reasons(
    root_id: str, adjacency: Mapping[str, list[tuple[str, str]]]
) -> dict[str, str | None]:
    """Return, for each member, the reason on the first edge of its path to `root_id`."""
    reasons: dict[str, str | None] = {root_id: None}
    stack = [root_id]
    while stack:
        for book_id, reason in adjacency[stack.pop()]:
            if book_id not in reasons:
                reasons[book_id] = reason
                stack.append(book_id)
    return reasons
