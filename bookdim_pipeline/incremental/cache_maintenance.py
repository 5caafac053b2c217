"""Pruning the vector cache, and restoring it from the published tables."""

from pathlib import Path

import numpy as np

from bookdim_pipeline.content.descriptions import open_description_cache
from bookdim_pipeline.embedding.encoder_table import (
    load_encoder_spec,
    open_sentence_cache,
    open_vector_cache,
)
from bookdim_pipeline.embedding.protocol import Encoded
from bookdim_pipeline.embedding.vector_cache import VectorCache
from bookdim_pipeline.embedding.vector_index import to_vector_table
from bookdim_pipeline.reviews.shard_embedding import hash_shard_texts
from bookdim_pipeline.storage.arrays import to_array
from bookdim_pipeline.storage.checksums import ChecksumVerifier
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.tables import Table


def prune_vectors(data_directory: DataDirectory) -> int:
    """Delete the cached vectors that no published or unpublished table uses; return their count."""
    with data_directory.get_lock("run"), data_directory.get_lock("step"):
        embeddings = data_directory.require_table("review_embeddings")
        encoders = [data_directory.require_table("encoder")]
        pending_encoder, pending_reviews = (
            Table(name, data_directory.unpublished / f"{name}.parquet")
            for name in ("encoder", "selected_reviews")
        )
        if pending_encoder.path.exists():
            encoders.append(pending_encoder)
        pending_keys = (
            hash_shard_texts(pending_reviews, shard)
            for shard in pending_reviews.list_existing_shards()
        )
        keys = np.concatenate([embeddings.read(["key"])["key"].to_numpy(), *pending_keys])
        specs = [load_encoder_spec(encoder) for encoder in encoders]
        encoder_keys = {spec.encoder_key for spec in specs}
        sentence_cache_directories = {
            open_sentence_cache(data_directory, spec).directory for spec in specs
        }
        description_cache_directories = _list_description_caches(data_directory)
        return sum(
            VectorCache(path).retain_keys(keys if path.name in encoder_keys else keys[:0])
            for path in data_directory.vectors.glob("*/")
            if path not in sentence_cache_directories | description_cache_directories
        )


def _list_description_caches(data_directory: DataDirectory) -> set[Path]:
    """Return the caches of the published and unpublished description_encoder."""
    published_table = data_directory.get_table("description_encoder")
    pending_table = Table(
        published_table.name, data_directory.unpublished / published_table.path.name
    )
    return {
        open_description_cache(data_directory, load_encoder_spec(table)).directory
        for table in (published_table, pending_table)
        if table.metadata.row_count
    }


def restore_vectors(data_directory: DataDirectory, verifier: ChecksumVerifier) -> None:
    """Copy the vectors that the cache lacks from the valid shards of review_embeddings."""
    encoder = data_directory.get_table("encoder")
    if not verifier.is_valid(encoder.path):
        return
    cache = open_vector_cache(data_directory, load_encoder_spec(encoder))
    cached_keys = cache.read_keys()
    for path in filter(
        verifier.is_valid, data_directory.get_table("review_embeddings").list_files()
    ):
        shard = Table("", path).read()
        keys = shard["key"].to_numpy()
        first_indices = np.unique(keys, return_index=True)[1]
        missing_indices = first_indices[~np.isin(keys[first_indices], cached_keys)]
        if len(missing_indices):
            rows = shard.take(missing_indices)
            encoded = Encoded(to_array(rows["vector"]), rows["truncated"].to_numpy())
            cache.add(to_vector_table(keys[missing_indices], encoded))
