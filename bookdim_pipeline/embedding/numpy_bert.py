"""A NumPy forward pass of BERT for single texts, which needs no compilation and no torch."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.embedding.bert import Affine, load_bert
from bookdim_pipeline.embedding.model import ModelFiles
from bookdim_pipeline.embedding.protocol import Encoded
from bookdim_pipeline.embedding.tokenization import Packer

type States = NDArray[np.float32]


class NumpyEncoder:
    """Encodes with a model for which `files.is_mean_pooled_bert` is true, one text at a time."""

    def __init__(self, files: ModelFiles, token_limit: int) -> None:
        self.packer = Packer(files, token_limit)
        self.bert = load_bert(files)

    def encode(self, texts: Sequence[str]) -> Encoded:
        packed = self.packer.pack(texts)
        vectors = [self._encode_ids(ids) for ids in np.split(packed.ids, packed.starts[1:])]
        return Encoded(normalize_rows(np.stack(vectors)), packed.truncated)

    def _encode_ids(self, ids: NDArray[np.int32]) -> States:
        bert = self.bert
        states = self._apply_layer_norm(
            bert.words[ids] + bert.positions[: len(ids)], bert.embedding_norm
        )
        for layer in bert.layers:
            projections = _apply_linear(states, layer.query_key_value)
            queries, keys, values = projections.reshape(len(ids), 3, bert.heads, -1).transpose(
                1, 2, 0, 3
            )
            logits = queries @ keys.mT * queries.shape[-1] ** -0.5
            attention = np.exp(logits - logits.max(axis=-1, keepdims=True))
            attention /= attention.sum(axis=-1, keepdims=True)
            context = (attention @ values).swapaxes(0, 1).reshape(states.shape)
            states += _apply_linear(context, layer.attention_out)
            states = self._apply_layer_norm(states, layer.attention_norm)
            hidden_states = _apply_linear(states, layer.expand)
            states += _apply_linear(_apply_gelu(hidden_states), layer.contract)
            states = self._apply_layer_norm(states, layer.output_norm)
        return np.asarray(states.mean(axis=0))

    def _apply_layer_norm(self, states: States, norm: Affine) -> States:
        centred_states = states - states.mean(axis=1, keepdims=True)
        deviations = np.sqrt(states.var(axis=1, keepdims=True) + self.bert.epsilon)
        return np.asarray(centred_states / deviations * norm.weight + norm.bias)


def _apply_linear(states: States, linear: Affine) -> States:
    return np.asarray(states @ linear.weight.T + linear.bias)


def _apply_gelu(states: States) -> States:
    # For one text, this loop costs less than importing scipy.special.
    errors = np.fromiter(map(math.erf, (states * 0.5**0.5).ravel().tolist()), np.float32)
    return np.asarray(states * (1 + errors.reshape(states.shape)) / 2)
