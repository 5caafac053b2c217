"""The encoder for x86 processors with AVX2 and without VNNI: one batch of texts on each core."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.core.simd import LANE_COUNT, allocate_aligned
from bookdim_pipeline.embedding.avx2_bert import (
    ROW_STEP,
    Buffers,
    PackedLayer,
    add_and_normalize,
    apply_layer,
)
from bookdim_pipeline.embedding.avx2_linear import BLOCK_SIZE, SCHEME, pack_linear
from bookdim_pipeline.embedding.bert import load_bert
from bookdim_pipeline.embedding.model import ModelFiles
from bookdim_pipeline.embedding.protocol import Encoded
from bookdim_pipeline.embedding.quantized_models import load_quantized_layers
from bookdim_pipeline.embedding.tokenization import Packer

BATCH_TOKENS = 512  # a batch has the texts that start within this many tokens


class Avx2Encoder:
    """Encodes with a model for which `files.is_mean_pooled_bert` is true."""

    def __init__(self, files: ModelFiles, token_limit: int) -> None:
        self.packer = Packer(files, token_limit)
        bert = load_bert(files)
        if bert.width // bert.heads % ROW_STEP:
            raise RuntimeError(f"the attention heads' width is not a multiple of {ROW_STEP}")
        self.layers = [
            PackedLayer(
                attention_norm=layer.attention_norm,
                output_norm=layer.output_norm,
                **{name: pack_linear(linear) for name, linear in linears._asdict().items()},
            )
            for layer, linears in zip(
                bert.layers, load_quantized_layers(files, SCHEME), strict=True
            )
        ]
        self.bert = replace(bert, layers=[])

    def encode(self, texts: Sequence[str]) -> Encoded:
        packed = self.packer.pack(texts)
        offsets = np.append(packed.starts, len(packed.ids)).astype(np.intp)
        first_texts = np.unique(packed.starts // BATCH_TOKENS, return_index=True)[1]
        batches = [offsets[first : end + 1] for first, end in pairwise([*first_texts, len(texts)])]
        with ThreadPoolExecutor(cpu_count()) as executor:
            sums = list(executor.map(lambda batch: self._encode_batch(packed.ids, batch), batches))
        empty = np.empty((0, self.bert.width), np.float32)
        return Encoded(normalize_rows(np.concatenate([empty, *sums])), packed.truncated)

    def _encode_batch(
        self, ids: NDArray[np.int32], offsets: NDArray[np.intp]
    ) -> NDArray[np.float32]:
        """Return the sum of the final token states of each text between consecutive `offsets`."""
        bert = self.bert
        ids, offsets = ids[offsets[0] : offsets[-1]], offsets - offsets[0]
        tokens = np.arange(len(ids))
        buffers = self._allocate_buffers(len(ids))
        token_index = np.s_[tokens // LANE_COUNT, : bert.width, tokens % LANE_COUNT]
        positions = tokens - np.repeat(offsets[:-1], np.diff(offsets))
        buffers.states[token_index] = bert.words[ids] + bert.positions[positions]
        for tile in buffers.states:
            add_and_normalize(tile, buffers.output, bert.embedding_norm, bert.epsilon)
        for layer in self.layers:
            apply_layer(buffers, offsets, layer, bert.heads, bert.epsilon)
        return np.add.reduceat(buffers.states[token_index], offsets[:-1])

    def _allocate_buffers(self, token_count: int) -> Buffers:
        tile_count = -(-token_count // LANE_COUNT)
        # BLOCK_SIZE more rows cover the padded channels of a linear layer.
        width = self.bert.width + BLOCK_SIZE
        hidden_width = max(
            len(self.layers[0].expand.bias), len(self.layers[0].contract.input_factors)
        )
        return Buffers(
            states=_allocate_tiles(tile_count, width),
            projections=_allocate_tiles(tile_count, len(self.layers[0].query_key_value.bias)),
            context=_allocate_tiles(tile_count, width),
            hidden=_allocate_tiles(hidden_width),
            output=_allocate_tiles(width),
            scores=_allocate_tiles(self.packer.token_limit + ROW_STEP),
            quads=_allocate_tiles(max(width, hidden_width) // 4).view(np.int32),
        )


def _allocate_tiles(*shape: int) -> NDArray[Any]:
    """Return float32 zeros of `shape`, with a further axis of lanes."""
    return allocate_aligned(*shape, LANE_COUNT)
