"""The sentence-transformers encoder. It runs any model, and in fp32 it validates the others."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from itertools import batched
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.embedding.adaptive_batching import AdaptiveBatchEncoder
from bookdim_pipeline.embedding.model import ModelFiles
from bookdim_pipeline.embedding.protocol import Encoded


class ReferenceEncoder(AdaptiveBatchEncoder):
    def __init__(
        self, files: ModelFiles, token_limit: int, device: str, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__(token_limit, device)
        self.model = _load_model(files).to(device, dtype)
        self.token_limit = token_limit
        self.prompt = files.prompt
        self.is_static = files.is_static
        if self.is_static:  # its max_seq_length is read-only
            self.model.tokenizer.enable_truncation(token_limit)
        else:
            self.model.max_seq_length = token_limit
        # Each call sets a tokenizer's truncation, so two threads cannot share one.
        self._tokenizer = deepcopy(self.model.tokenizer)

    def _encode_texts(self, texts: Sequence[str]) -> Encoded:
        with ThreadPoolExecutor(1) as pool:
            truncation_flags = pool.map(self._flag_truncated, batched(texts, self.batch_size))
            vectors = self.model.encode(
                list(texts),
                prompt=self.prompt,
                batch_size=self.batch_size,
                show_progress_bar=False,
                convert_to_tensor=True,
            )
            return Encoded(
                normalize_rows(vectors.float().cpu().numpy()), np.concatenate([*truncation_flags])
            )

    def _flag_truncated(self, texts: Sequence[str]) -> NDArray[np.bool_]:
        """Return whether each text, with the prompt, has more than `token_limit` tokens."""
        prompted_texts = [self.prompt + text for text in texts]
        if self.is_static:
            encodings = self._tokenizer.encode_batch(prompted_texts, add_special_tokens=False)
            return np.array([bool(encoding.overflowing) for encoding in encodings])
        tokens = self._tokenizer(
            prompted_texts,
            truncation=True,
            max_length=self.token_limit + 1,
            return_attention_mask=False,
            return_token_type_ids=False,
        )
        return np.array([len(ids) > self.token_limit for ids in tokens["input_ids"]])


def _load_model(files: ModelFiles) -> Any:
    """Load a SentenceTransformer. Raise BookdimError if it needs custom code or lacks weights."""
    from sentence_transformers import SentenceTransformer  # deferred: the import takes seconds
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        model = SentenceTransformer(str(files.directory), device="cpu", local_files_only=True)
    except (ValueError, OSError, ImportError, RuntimeError) as error:
        needs_code = "trust_remote_code" in str(error)
        reason = "it needs custom code" if needs_code else str(error).strip().splitlines()[0]
        raise BookdimError(
            f"model {files.name} cannot be loaded: {reason.rstrip('.')}. Choose another model."
        ) from None
    if missing_weights := _list_missing_weights(model.transformers_model):
        needs_code = "auto_map" in files.config
        cause = " It needs custom code, which bookdim never runs." if needs_code else ""
        raise BookdimError(
            f"model {files.name} has no weights for {missing_weights[0]} and {len(missing_weights) - 1} more, "
            f"so its vectors would be random.{cause} Choose another model."
        )
    return model


def _list_missing_weights(network: Any) -> list[str]:
    """Return the parameters that transformers initializes randomly, except the unused pooler's."""
    if network is None:
        return []
    _, loading_info = type(network).from_pretrained(
        network.name_or_path, config=network.config, local_files_only=True, output_loading_info=True
    )
    return sorted(name for name in loading_info["missing_keys"] if not name.startswith("pooler."))
