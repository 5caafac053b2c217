"""Selects an encoder on a sample of the user's texts, and loads a selected encoder.

backend_benchmark, tokenization and windows are imported inside functions for start-up time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import xxhash

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.embedding import backends, gpus
from bookdim_pipeline.embedding.backends import REFERENCE
from bookdim_pipeline.embedding.config import DEFAULT_ERROR, EmbeddingConfig
from bookdim_pipeline.embedding.model import ModelFiles
from bookdim_pipeline.embedding.model_files import find_model
from bookdim_pipeline.embedding.protocol import Encoded, Encoder

CHECK_TEXT_COUNT = 50
MIN_TOKEN_LIMIT = 8
# Increment a backend's version when its vectors change, to invalidate the cached ones.
BACKEND_VERSIONS = {"openvino-int8": 3}


@dataclass(frozen=True)
class EncoderSpec:
    """The parameters that determine an encoder. The fields are columns of the encoder table."""

    model: str
    revision: str
    token_limit: int
    whole_reviews: bool
    backend: str
    device: str
    # These have defaults because an encoder table may lack their columns.
    prompt: str = ""
    processor: str = ""  # the processor kind on which `backend` was validated
    allowed_error: float = DEFAULT_ERROR

    @property
    def encoder_key(self) -> str:
        """The key of the vector cache. Vectors are comparable only if their keys are equal."""
        parts = (
            self.revision + self.prompt,
            self.token_limit,
            self.whole_reviews,
            self.backend,
            BACKEND_VERSIONS.get(self.backend),
        )
        return xxhash.xxh3_64_hexdigest(repr(parts).encode())


def select_encoder(
    config: EmbeddingConfig, sample: Sequence[str], revision: str | None = None
) -> tuple[EncoderSpec, str]:
    """Return the fastest encoder that is accurate on `sample`, and a summary of the validation.

    `revision` is the commit of a hub model, as in `find_model`.
    """
    from bookdim_pipeline.embedding.backend_benchmark import BackendSelector

    device_type = gpus.resolve_device(config.device)
    if (config.device, device_type) == ("auto", "cpu") and (
        reason := gpus.describe_unusable_gpus()
    ):
        progress.emit_warning(f"{reason} The CPU is used.")
    files = find_model(config.model, revision)
    token_limit = config.token_limit or files.default_token_limit
    max_tokens = files.max_tokens or max(token_limit, MIN_TOKEN_LIMIT)
    if not MIN_TOKEN_LIMIT <= token_limit <= max_tokens:
        raise BookdimError(
            f"token_limit must be between {MIN_TOKEN_LIMIT} and {max_tokens} for {files.name}; "
            f"got {token_limit}."
        )
    spec = EncoderSpec(
        model=files.name,
        revision=files.revision,
        token_limit=token_limit,
        whole_reviews=config.whole_reviews,
        backend=REFERENCE,
        device=device_type,
        prompt=files.prompt,
    )
    if config.precision == "exact":
        return spec, "precision is exact"
    if device_type == "cpu" and files.is_mean_pooled_bert and not backends.has_openvino():
        progress.emit_warning(
            f"OpenVINO cannot be imported, so the slower {REFERENCE} is used. "
            "To use the fast CPU backends, run `pip install openvino`."
        )
        return spec, "OpenVINO cannot be imported"
    with gpus.lease_device(device_type) as device:
        selector = BackendSelector(files, token_limit, device)
        backend, summary = selector.select_backend(sample, config.allowed_error)
        processor = backends.get_processor_kind(device)
    spec = replace(spec, backend=backend, processor=processor, allowed_error=config.allowed_error)
    return spec, summary


def load_encoder(spec: EncoderSpec, device: str) -> Encoder:
    """Load the revision that `spec` records. Another kind of processor revalidates the backend."""
    files = find_model(spec.model, spec.revision)
    if files.revision != spec.revision:
        raise BookdimError(
            f"The files of model {spec.model} changed: their hash is {files.revision}, and the "
            f"encoder table records {spec.revision}. Materialize `encoder` again."
        )
    if spec.backend == REFERENCE or (
        spec.processor == backends.get_processor_kind(device)
        and spec.backend in backends.list_fast_backends(files, device)
    ):
        encoder = backends.build_backend(files, spec.token_limit, spec.backend, device)
    else:
        encoder = _get_revalidating_encoder(files, spec, device)
    if not spec.whole_reviews:
        return encoder
    from bookdim_pipeline.embedding.windows import WindowedEncoder

    return WindowedEncoder(encoder, files, spec.token_limit)


class _RevalidatingEncoder:
    """Selects a backend for this processor on the first texts, within `spec.allowed_error`."""

    def __init__(self, files: ModelFiles, spec: EncoderSpec, device: str) -> None:
        self.files = files
        self.spec = spec
        self.device = device
        self.backend = ""

    def encode(self, texts: Sequence[str]) -> Encoded:
        self.backend = self.backend or self._select_backend(texts)
        token_limit = self.spec.token_limit
        encoder = backends.build_backend(self.files, token_limit, self.backend, self.device)
        return encoder.encode(texts)

    def _select_backend(self, texts: Sequence[str]) -> str:
        from bookdim_pipeline.embedding.backend_benchmark import BackendSelector
        from bookdim_pipeline.embedding.tokenization import load_calibration_texts

        strided_sample = texts[:: max(1, len(texts) // CHECK_TEXT_COUNT)]
        sample = list(dict.fromkeys([*strided_sample, *load_calibration_texts()]))[
            :CHECK_TEXT_COUNT
        ]
        selector = BackendSelector(self.files, self.spec.token_limit, self.device)
        backend, _ = selector.select_backend(sample, self.spec.allowed_error)
        progress.emit_warning(
            f"{self.spec.backend} was selected on another kind of processor, or by an earlier "
            f"release. On this one ({backends.get_processor_kind(self.device)}), {backend} is used."
        )
        return backend


# Cached, so that a run validates once for all its shards.
_get_revalidating_encoder = lru_cache(maxsize=1)(_RevalidatingEncoder)
