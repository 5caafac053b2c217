"""Builds and reads the encoder table, which records the model revision and the selected backend."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from bookdim_pipeline import migrations
from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.embedding import encoder_selection
from bookdim_pipeline.embedding.config import EmbeddingConfig
from bookdim_pipeline.embedding.encoder_selection import EncoderSpec
from bookdim_pipeline.embedding.gpus import resolve_device
from bookdim_pipeline.embedding.model_files import find_model, get_repository_id, hash_model_listing
from bookdim_pipeline.embedding.vector_cache import VectorCache, hash_texts
from bookdim_pipeline.schemas.metadata import EncoderAttributes
from bookdim_pipeline.storage.atomic import link_or_copy
from bookdim_pipeline.storage.checksums import has_valid_checksum
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.table_writer import TableOutput
from bookdim_pipeline.storage.tables import Table


def build_encoder_table(
    data_directory: DataDirectory,
    config: EmbeddingConfig,
    sample: Sequence[str],
    previous_tables: Sequence[Table],
) -> TableOutput:
    """Select an encoder on the texts in `sample`, unless one of `previous_tables` is reusable.

    A table is reused if it has the same settings and more than half of the same sample. Otherwise
    a backend whose error is close to the limit could change, and re-embed a dump that only grew.
    """
    sample_keys = hash_texts(sample).tolist()
    revision = get_recorded_revision(data_directory, config.model)
    request_hash = hash_value(
        [
            find_model(config.model, revision).revision,
            resolve_device(config.device),
            encoder_selection.BACKEND_VERSIONS,
            config.precision,
            config.allowed_error,
            config.token_limit,
            config.whole_reviews,
        ]
    )
    for table in previous_tables:
        attributes = table.read_attributes(EncoderAttributes)
        overlap_count = len({*sample_keys} & {*attributes.sample_keys})
        if attributes.request_hash == request_hash and overlap_count > len(sample_keys) / 2:
            encoder_key = load_encoder_spec(table).encoder_key
            return TableOutput(table.read(), attributes=attributes, content_hash=encoder_key)
    spec, summary = encoder_selection.select_encoder(config, sample, revision)
    _link_format_1_vectors(data_directory, spec)
    attributes = EncoderAttributes(request_hash=request_hash, sample_keys=sample_keys)
    return TableOutput(
        [asdict(spec) | {"check": summary}], attributes=attributes, content_hash=spec.encoder_key
    )


def get_recorded_revision(data_directory: DataDirectory, model: str) -> str | None:
    """Return the commit of the hub model `model` in the directory's encoder table, if any."""
    published_path = data_directory.get_table("encoder").path
    for path in (data_directory.unpublished / published_path.name, published_path):
        if has_valid_checksum(path):
            spec = load_encoder_spec(Table("encoder", path))
            if spec.model == get_repository_id(model):
                return spec.revision
    return None


def load_encoder_spec(encoder: Table, model_location: str | None = None) -> EncoderSpec:
    """Read the table's row. `model_location` overrides `model`, whose directory may have moved."""
    spec = EncoderSpec(**encoder.read().drop_columns("check").to_pylist()[0])
    return replace(spec, model=model_location or spec.model)


def open_vector_cache(data_directory: DataDirectory, spec: EncoderSpec) -> VectorCache:
    return VectorCache(data_directory.vectors / spec.encoder_key)


def open_sentence_cache(data_directory: DataDirectory, spec: EncoderSpec) -> VectorCache:
    """Open the cache of sentence vectors, which is separate so that topics can prune it."""
    return VectorCache(data_directory.vectors / f"{spec.encoder_key}-sentences")


def _link_format_1_vectors(data_directory: DataDirectory, spec: EncoderSpec) -> None:
    """Link the vectors that format 1 keyed by a local model's listing hash into the cache."""
    if listing_hash := hash_model_listing(spec.model):
        old_cache = open_vector_cache(data_directory, replace(spec, revision=listing_hash))
        cache = open_vector_cache(data_directory, spec)
        for link in migrations.list_format_1_vector_links(old_cache.directory, cache.directory):
            link_or_copy(*link)
