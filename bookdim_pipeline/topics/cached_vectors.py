"""Embedding for queries, which may read the vector cache of a run but must not write to it."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.embedding.encoder_selection import EncoderSpec
from bookdim_pipeline.embedding.protocol import Encoded
from bookdim_pipeline.embedding.texts import embed_texts
from bookdim_pipeline.embedding.vector_cache import VectorCache, hash_texts
from bookdim_pipeline.embedding.vector_index import Keys, VectorIndex
from bookdim_pipeline.topics.clusters import Vectors


def read_cached_vectors(keys: Keys, cache: VectorCache) -> tuple[NDArray[np.bool_], Encoded | None]:
    """Return a mask of the `keys` that `cache` has, and their vectors, or None if there are none."""
    with suppress(FileNotFoundError):  # A concurrent run may prune the cache.
        is_cached = np.isin(keys, cache.read_keys())
        if is_cached.any():
            index = VectorIndex()
            index.add_files(cache.list_files())
            return is_cached, index.read(index.locate_keys(keys[is_cached]))
    return np.zeros(len(keys), bool), None


def embed_without_caching(texts: list[str], spec: EncoderSpec, cache: VectorCache) -> Vectors:
    """Return the vectors of `texts`. Those that `cache` lacks are computed, and not added to it."""
    is_cached, cached = read_cached_vectors(hash_texts(texts), cache)
    parts = [cached.vectors] if cached else []
    if not is_cached.all():
        parts.append(embed_texts([texts[row] for row in np.flatnonzero(~is_cached)], spec).vectors)
    return np.concatenate(parts)[np.argsort(np.argsort(~is_cached, kind="stable"))]
