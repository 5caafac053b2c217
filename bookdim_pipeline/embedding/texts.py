"""Embeds texts that are in memory."""

from collections.abc import Sequence
from contextlib import ExitStack

from bookdim_pipeline.embedding import encoder_selection
from bookdim_pipeline.embedding.gpus import lease_device
from bookdim_pipeline.embedding.protocol import Encoded, Encoder
from bookdim_pipeline.embedding.vector_cache import VectorCache


def embed_texts(
    texts: Sequence[str], spec: encoder_selection.EncoderSpec, cache: VectorCache | None = None
) -> Encoded:
    """Embed `texts`. If `cache` has all of them, no device is leased and no model is loaded."""
    with ExitStack() as stack:

        def load_encoder() -> Encoder:
            device = stack.enter_context(lease_device(spec.device))
            return encoder_selection.load_encoder(spec, device)

        return cache.embed(texts, load_encoder)[0] if cache else load_encoder().encode(texts)
