"""Embeds one query text with the least start-up time."""

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.embedding.encoder_selection import EncoderSpec
from bookdim_pipeline.embedding.model_files import find_model
from bookdim_pipeline.embedding.numpy_bert import NumpyEncoder


def embed_single_text(text: str, spec: EncoderSpec) -> NDArray[np.float32]:
    """Embed `text` with NumPy if the model allows it, and otherwise with the backend of `spec`."""
    files = find_model(spec.model, spec.revision)
    if files.revision == spec.revision and files.is_mean_pooled_bert and not spec.whole_reviews:
        return np.asarray(NumpyEncoder(files, spec.token_limit).encode([text]).vectors[0])
    from bookdim_pipeline.embedding.texts import embed_texts  # deferred for start-up time

    return np.asarray(embed_texts([text], spec).vectors[0])
