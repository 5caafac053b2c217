"""Embeds texts that are longer than the token limit."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.embedding.model import ModelFiles
from bookdim_pipeline.embedding.protocol import Encoded, Encoder
from bookdim_pipeline.embedding.tokenization import load_tokenizer

RESERVED_TOKENS = 6  # for special tokens, and for a word that a window boundary splits


class WindowedEncoder:
    """Embeds a text as the mean of its windows' vectors, weighted by their token counts."""

    def __init__(self, inner: Encoder, files: ModelFiles, token_limit: int) -> None:
        self.inner = inner
        self.tokenizer = load_tokenizer(files.input_module)
        prompt_encoding = self.tokenizer.encode(files.prompt, add_special_tokens=False)
        self.window_tokens = max(1, token_limit - len(prompt_encoding) - RESERVED_TOKENS)

    def encode(self, texts: Sequence[str]) -> Encoded:
        windows: list[str] = []
        weights: list[int] = []
        first_window_indices = []
        encodings = self.tokenizer.encode_batch(list(texts), add_special_tokens=False)
        for text, encoding in zip(texts, encodings, strict=True):
            offsets = [start for start, _ in encoding.offsets] or [0]
            chunks = np.array_split(offsets, math.ceil(len(offsets) / self.window_tokens))
            boundaries = [0, *(chunk[0] for chunk in chunks[1:]), len(text)]
            first_window_indices.append(len(windows))
            windows += [text[start:end] for start, end in pairwise(boundaries)]
            weights += map(len, chunks)
        weighted_vectors = self.inner.encode(windows).vectors * np.array(weights)[:, None]
        return Encoded(
            normalize_rows(np.add.reduceat(weighted_vectors, first_window_indices)).astype(
                np.float32
            ),
            np.zeros(len(texts), bool),
        )
