"""Adapts the batch size of a torch encoder to its device's memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch

from bookdim_pipeline.embedding.protocol import Encoded

# The initial tokens in a batch. An Apple GPU shares its memory with the CPU.
BATCH_TOKENS = {"cuda": 131_072, "mps": 16_384, "cpu": 2048}


class AdaptiveBatchEncoder(ABC):
    """An encoder that halves `batch_size` and retries after each out-of-memory error."""

    def __init__(self, token_limit: int, device: str) -> None:
        self.device = torch.device(device)
        self.batch_size = max(1, BATCH_TOKENS[self.device.type] // token_limit)

    @abstractmethod
    def _encode_texts(self, texts: Sequence[str]) -> Encoded:
        """Encode `texts`, at most `batch_size` at a time."""

    def encode(self, texts: Sequence[str]) -> Encoded:
        while True:
            try:
                return self._encode_texts(texts)
            except RuntimeError as error:
                # MPS raises a plain RuntimeError.
                is_oom = isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
                if not is_oom or self.batch_size == 1:
                    raise
                self.batch_size //= 2
