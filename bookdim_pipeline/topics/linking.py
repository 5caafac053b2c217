"""Links the topics that several books share, by the vectors of their keywords."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from bookdim_pipeline.core.types import Row
from bookdim_pipeline.topics.clusters import Vectors
from bookdim_pipeline.topics.reactions import REACTION_BY_TERM
from bookdim_pipeline.topics.word_vectors import Embed, embed_keyword_lists

MIN_LINK_COSINE = 0.65  # the mean over pairs of topics
MAX_CLUSTERED_TOPICS = 3000  # Later topics join the nearest group, which bounds the memory.
MAX_LABEL_KEYWORDS = 2
_UNLINKABLE_DISTANCE = 1e9  # Average linkage never merges two groups that have such a pair.
_NO_LINK = {"shared_topic_id": None, "shared_topic_label": None}


def link_topics(topics: Sequence[Row], embed: Embed) -> list[Row]:
    """Return `topics`, which are rows of book_topics, with the columns that link them.

    A shared topic has two books or more, and at most one topic of each.
    """
    if len(topics) < 2:
        return [topic | _NO_LINK for topic in topics]
    vectors = _embed_topics(topics, embed)
    book_ids = np.unique([topic["book_id"] for topic in topics], return_inverse=True)[1]
    groups = np.full(len(topics), -1)
    head = slice(MAX_CLUSTERED_TOPICS)
    distances = (1 - vectors[head] @ vectors[head].T).clip(min=0)
    distances[book_ids[head, None] == book_ids[head]] = _UNLINKABLE_DISTANCE
    tree = linkage(squareform(distances, checks=False), "average")
    groups[head] = fcluster(tree, 1 - MIN_LINK_COSINE, "distance") - 1
    centroids = _average_groups(vectors[head], groups[head])
    for book_id in np.unique(book_ids[head.stop :]):
        is_book = book_ids == book_id
        rows = np.flatnonzero(is_book & (groups < 0))
        cosines = vectors[rows] @ centroids.T
        cosines[:, groups[is_book & (groups >= 0)]] = -1
        groups[rows] = _match_groups(cosines)
    members = defaultdict(list)
    for group, topic in zip(groups, topics, strict=True):
        members[group].append(topic)
    shared_groups = [group for group in members if group >= 0 and len(members[group]) > 1]
    links = {
        group: {"shared_topic_id": number, "shared_topic_label": _label_group(members[group])}
        for number, group in enumerate(sorted(shared_groups, key=lambda g: -len(members[g])), 1)
    }
    return [topic | links.get(group, _NO_LINK) for group, topic in zip(groups, topics, strict=True)]


def link_to_shared_topics(
    topics: Sequence[Row], linked_topics: Sequence[Row], embed: Embed
) -> list[Row]:
    """Return one book's `topics`, each linked to the nearest shared topic of `linked_topics`."""
    members = [topic for topic in linked_topics if topic["shared_topic_id"] is not None]
    if not (topics and members):
        return [topic | _NO_LINK for topic in topics]
    members = members[:MAX_CLUSTERED_TOPICS]
    _, first_rows, groups = np.unique(
        [topic["shared_topic_id"] for topic in members], return_index=True, return_inverse=True
    )
    vectors, member_vectors = np.split(_embed_topics([*topics, *members], embed), [len(topics)])
    links = [{name: members[row][name] for name in _NO_LINK} for row in first_rows]
    matches = _match_groups(vectors @ _average_groups(member_vectors, groups).T)
    return [
        topic | (links[group] if group >= 0 else _NO_LINK)
        for topic, group in zip(topics, matches, strict=True)
    ]


def _get_reaction(topic: Row) -> str | None:
    return REACTION_BY_TERM.get(topic["keywords"][0])


def _embed_topics(topics: Sequence[Row], embed: Embed) -> Vectors:
    """Return the unit vector of each topic's keywords. Each reaction has an axis of its own."""
    vectors = embed_keyword_lists([topic["keywords"] for topic in topics], embed)
    reactions = sorted(set(REACTION_BY_TERM.values()))
    is_reaction = np.array([[_get_reaction(t) == name for name in reactions] for t in topics])
    return np.hstack([is_reaction, vectors * ~is_reaction.any(axis=1, keepdims=True)])


def _average_groups(vectors: Vectors, groups: NDArray[np.intp]) -> Vectors:
    """Return each group's mean, whose dot product with a vector is the mean cosine."""
    sums = np.zeros((groups.max() + 1, vectors.shape[1]), np.float32)
    np.add.at(sums, groups, vectors)
    return np.asarray(sums / np.bincount(groups)[:, None], np.float32)


def _match_groups(cosines: Vectors) -> NDArray[np.intp]:
    """Greedily match each row of `cosines` to a distinct column, or to -1. It modifies `cosines`."""
    matches = np.full(len(cosines), -1)
    while cosines.max() >= MIN_LINK_COSINE:
        row, column = np.unravel_index(cosines.argmax(), cosines.shape)
        matches[row] = column
        cosines[row] = cosines[:, column] = -1
    return matches


def _label_group(topics: Sequence[Row]) -> str:
    """Return the reaction's name, or the top keyword and those that half of `topics` have."""
    if reaction := _get_reaction(topics[0]):
        return reaction
    scores: dict[str, float] = defaultdict(float)
    for topic in topics:
        for rank, keyword in enumerate(topic["keywords"], 1):
            scores[keyword] += 1 + 1 / rank
    counts = Counter(keyword for topic in topics for keyword in topic["keywords"])
    best, *others = sorted(scores, key=lambda keyword: -scores[keyword])
    others = [
        keyword
        for keyword in others
        if counts[keyword] >= max(2, len(topics) / 2) and keyword[:4] not in best
    ]
    return ", ".join([best, *others][:MAX_LABEL_KEYWORDS])
