"""Converts texts to packed token ids, and groups them into batches of equal padded length."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from bookdim_pipeline.embedding.model import ModelFiles

# Padded lengths are multiples of this: kernels run faster, and fewer shapes need compiling.
LENGTH_STEP = 8
CHARACTERS_PER_TOKEN = 6  # an overestimate for nearly all reviews


class Packed(NamedTuple):
    """The concatenated token ids of several texts, without padding."""

    ids: NDArray[np.int32]
    lengths: NDArray[np.int32]
    truncated: NDArray[np.bool_]

    @property
    def starts(self) -> NDArray[np.int32]:
        return np.cumsum(self.lengths, dtype=np.int32) - self.lengths

    def pad_rows(self, rows: NDArray[np.intp]) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Return the padded id matrix and the attention mask of the texts at `rows`."""
        positions = np.arange(_round_up_lengths(self.lengths[rows]).max())
        mask = positions < self.lengths[rows, None]
        return self.ids[(self.starts[rows, None] + positions) * mask], mask.astype(np.float32)


def batch_by_length(lengths: NDArray[np.int32], max_tokens: int) -> Iterator[NDArray[np.intp]]:
    """Yield batches of row indices, longest texts first, of at most `max_tokens` or one text.

    All texts of a batch have the same padded length, so a vector does not depend on its batch.
    """
    padded_lengths = _round_up_lengths(lengths)
    for length in np.unique(padded_lengths)[::-1]:
        rows = np.flatnonzero(padded_lengths == length)
        batch_size = max(1, max_tokens // int(length))
        yield from np.split(rows, range(batch_size, len(rows), batch_size))


def _round_up_lengths(lengths: NDArray[np.int32]) -> NDArray[np.int32]:
    return -(-lengths // LENGTH_STEP) * LENGTH_STEP


def load_calibration_texts() -> list[str]:
    """Return fixed synthetic reviews, so that quantization does not depend on the user's data."""
    lines = Path(__file__).with_name("calibration.txt").read_text("utf-8").splitlines()
    return [*lines, *(" ".join(lines[start::5][::-1]) for start in range(5))]


def load_tokenizer(files: ModelFiles) -> Tokenizer:
    """Load tokenizer.json without its padding and truncation, which sentence-transformers overrides."""
    tokenizer = Tokenizer.from_file(str(files.directory / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _truncate_at_word_boundary(text: str, token_limit: int) -> str:
    """Return the leading words of `text`, nearly always enough to exceed `token_limit` tokens."""
    end_offset = text.find(" ", CHARACTERS_PER_TOKEN * token_limit)
    return text if end_offset < 0 else text[:end_offset]


class Packer:
    """Prepends the model's prompt to texts, tokenizes them, and truncates to `token_limit`."""

    def __init__(self, files: ModelFiles, token_limit: int) -> None:
        self.tokenizer = load_tokenizer(files)
        self.token_limit = token_limit
        self.prompt = files.prompt

    def pack(self, texts: Sequence[str]) -> Packed:
        limit = self.token_limit
        texts = [self.prompt + text for text in texts]
        prefixes = [_truncate_at_word_boundary(text, limit) for text in texts]
        rows = [encoding.ids for encoding in self.tokenizer.encode_batch_fast(prefixes)]
        for index, text in enumerate(texts):
            if len(rows[index]) <= limit and len(prefixes[index]) < len(text):
                rows[index] = self.tokenizer.encode(text).ids
        truncated = np.array([len(row) > limit for row in rows], bool)
        rows = [row[: limit - 1] + row[-1:] if len(row) > limit else row for row in rows]
        lengths = np.fromiter(map(len, rows), np.int32, len(rows))
        return Packed(np.fromiter(chain(*rows), np.int32, lengths.sum()), lengths, truncated)
