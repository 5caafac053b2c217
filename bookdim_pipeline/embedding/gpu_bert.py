"""The GPU backends for BERT models. Tokenizing and copying overlap with the forward pass.

The device, the dtype and the attention kernel are replaceable, so that tests can run on a CPU.
"""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from subprocess import CalledProcessError

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from bookdim_pipeline.embedding.adaptive_batching import AdaptiveBatchEncoder
from bookdim_pipeline.embedding.bert import load_bert
from bookdim_pipeline.embedding.model import ModelFiles
from bookdim_pipeline.embedding.protocol import Encoded
from bookdim_pipeline.embedding.tokenization import Packed, Packer, batch_by_length
from bookdim_pipeline.embedding.wordpiece import WordPiecePacker

TOKENIZER_THREADS = 2
MAX_QUEUED_GROUPS = 3  # how many groups of texts the host may launch before it reads a result
# (query, key, value, text offsets, max length) -> output, with tensors of tokens x heads x width
Attention = Callable[[Tensor, Tensor, Tensor, Tensor, int], Tensor]


def apply_flash_attention(
    query: Tensor, key: Tensor, value: Tensor, offsets: Tensor, max_length: int
) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn

    output = varlen_attn(query, key, value, offsets, offsets, max_length, max_length)
    assert isinstance(output, Tensor)
    return output


def add_and_normalize(
    states: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, epsilon: float
) -> Tensor:
    return F.layer_norm(states + residual, weight.shape, weight, bias, epsilon)


class _GpuBert(AdaptiveBatchEncoder):
    batches_per_group = 1  # A group of texts is tokenized in one call.

    def __init__(
        self, files: ModelFiles, token_limit: int, device: str, dtype: torch.dtype = torch.float16
    ) -> None:
        def upload_weights(*arrays: np.ndarray) -> list[Tensor]:
            return [torch.tensor(array, device=device, dtype=dtype) for array in arrays]

        super().__init__(token_limit, device)
        bert = load_bert(files)
        self.heads = bert.heads
        self.width = bert.width
        self.epsilon = bert.epsilon
        self.words, self.positions = upload_weights(bert.words, bert.positions)
        self.embedding_norm = upload_weights(*bert.embedding_norm)
        self.layers = [[upload_weights(*affine) for affine in layer] for layer in bert.layers]
        self.add_and_normalize: Callable[..., Tensor] = add_and_normalize
        # In fp32 this encoder validates the others, so it keeps the library's tokenizer.
        packer_class = Packer if dtype == torch.float32 else WordPiecePacker
        self.packer = packer_class(files, token_limit)

    @abstractmethod
    def _sum_token_states(self, packed: Packed) -> Tensor:
        """Return the sum of each text's final token states, in fp32."""

    @torch.inference_mode()
    def _encode_texts(self, texts: Sequence[str]) -> Encoded:
        group_size = self.batch_size * self.batches_per_group
        group_starts = range(0, len(texts), group_size)
        output = Encoded(np.empty((len(texts), self.width), np.float32), np.empty(len(texts), bool))

        def launch_groups(groups: Iterator[Packed]) -> Iterator[Tensor]:
            for start, packed in zip(group_starts, groups, strict=True):
                output.truncated[start : start + group_size] = packed.truncated
                yield F.normalize(self._sum_token_states(packed))

        with ThreadPoolExecutor(TOKENIZER_THREADS) as pool:
            groups = pool.map(
                self.packer.pack, (texts[start : start + group_size] for start in group_starts)
            )
            for start, vectors in zip(
                group_starts, self._download_tensors(launch_groups(groups)), strict=True
            ):
                output.vectors[start : start + group_size] = vectors.numpy()
        return output

    def _upload_array(self, array: NDArray[np.generic]) -> Tensor:
        if self.device.type != "cuda":
            return torch.from_numpy(array).to(self.device)
        # A copy from pageable memory could wait for the kernels that are already queued.
        return torch.from_numpy(array).pin_memory().to(self.device, non_blocking=True)

    def _download_tensors(self, tensors: Iterator[Tensor]) -> Iterator[Tensor]:
        """Yield a host copy of each tensor. On CUDA, later tensors are queued before each wait."""
        if self.device.type != "cuda":
            yield from (tensor.cpu() for tensor in tensors)
            return
        pending_copies: deque[tuple[Tensor, torch.cuda.Event]] = deque()

        def wait_for_oldest_tensor() -> Tensor:
            host_tensor, copy_event = pending_copies.popleft()
            copy_event.synchronize()
            return host_tensor

        stream = torch.cuda.current_stream(self.device)
        for tensor in tensors:
            pending_copies.append((tensor.to("cpu", non_blocking=True), stream.record_event()))
            if len(pending_copies) > MAX_QUEUED_GROUPS:
                yield wait_for_oldest_tensor()
        while pending_copies:
            yield wait_for_oldest_tensor()

    def _compute_states(
        self, ids: Tensor, positions: Tensor, attend: Callable[[Tensor, Tensor, Tensor], Tensor]
    ) -> Tensor:
        """Return the final token states. `attend` takes tensors of `ids.shape` x heads x width."""

        def normalize_sum(states: Tensor, residual: Tensor, norm: list[Tensor]) -> Tensor:
            return self.add_and_normalize(states, residual, *norm, self.epsilon)

        x = F.embedding(ids, self.words)
        x = normalize_sum(x, F.embedding(positions, self.positions), self.embedding_norm)
        for query_key_value, out, attention_norm, expand, contract, output_norm in self.layers:
            q, k, v = F.linear(x, *query_key_value).view(*ids.shape, 3, self.heads, -1).unbind(-3)
            x = normalize_sum(F.linear(attend(q, k, v).flatten(-2), *out), x, attention_norm)
            x = normalize_sum(F.linear(F.gelu(F.linear(x, *expand)), *contract), x, output_norm)
        return x.float()


class PackedEncoder(_GpuBert):
    """Concatenates texts without padding. FlashAttention needs an Ampere GPU or a later one."""

    attention: Attention = staticmethod(apply_flash_attention)

    def __init__(
        self, files: ModelFiles, token_limit: int, device: str, dtype: torch.dtype = torch.float16
    ) -> None:
        super().__init__(files, token_limit, device, dtype)
        if self.device.type == "cuda":
            # Triton is missing on Windows, and needs a C compiler and Python's headers elsewhere.
            with suppress(ImportError, RuntimeError, CalledProcessError):
                from bookdim_pipeline.embedding import fused_layer_norm

                probe = torch.zeros_like(self.positions)
                weight, bias = self.embedding_norm
                fused_layer_norm.add_and_normalize(probe, probe, weight, bias, self.epsilon)
                self.add_and_normalize = fused_layer_norm.add_and_normalize

    def _sum_token_states(self, packed: Packed) -> Tensor:
        token_count = len(packed.ids)
        max_length = int(packed.lengths.max())
        offsets = self._upload_array(np.append(packed.starts, np.int32(token_count)))
        text_starts = np.repeat(packed.starts, packed.lengths)
        states = self._compute_states(
            self._upload_array(packed.ids),
            self._upload_array(np.arange(token_count, dtype=np.int32) - text_starts),
            lambda q, k, v: self.attention(q, k, v, offsets, max_length),
        )
        return torch.segment_reduce(states, "sum", offsets=offsets, unsafe=True)


class PaddedEncoder(_GpuBert):
    """Sorts texts by length and pads them. It runs on any NVIDIA or Apple GPU."""

    batches_per_group = 8

    def _sum_token_states(self, packed: Packed) -> Tensor:
        batches = list(batch_by_length(packed.lengths, self.batch_size * self.packer.token_limit))
        sums = torch.cat([self._sum_batch(packed, rows) for rows in batches])
        return sums[self._upload_array(np.argsort(np.concatenate(batches)))]

    def _sum_batch(self, packed: Packed, rows: NDArray[np.intp]) -> Tensor:
        ids, mask = map(self._upload_array, packed.pad_rows(rows))
        positions = torch.arange(ids.shape[1], device=self.device)
        is_token = mask.bool()[:, None, None]

        def apply_attention(*operands: Tensor) -> Tensor:
            q, k, v = (operand.transpose(1, 2) for operand in operands)
            return F.scaled_dot_product_attention(q, k, v, is_token).transpose(1, 2)

        positions = positions.clip(max=self.packer.token_limit - 1)
        return (mask[:, None] @ self._compute_states(ids, positions, apply_attention))[:, 0]
