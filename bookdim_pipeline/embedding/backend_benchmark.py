"""Selects the fastest backend whose vectors agree with the reference on this processor."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from bookdim_pipeline.core.cache_directories import get_cache_directory
from bookdim_pipeline.core.hashing import hash_file, hash_value
from bookdim_pipeline.core.spectrum import entropy
from bookdim_pipeline.embedding import backends
from bookdim_pipeline.embedding.backends import BACKEND_ERRORS, REFERENCE
from bookdim_pipeline.embedding.model import ModelFiles
from bookdim_pipeline.embedding.model_files import PINNED_REVISIONS
from bookdim_pipeline.embedding.protocol import Encoder
from bookdim_pipeline.embedding.tokenization import load_calibration_texts
from bookdim_pipeline.storage.json_cache import read_json_cache, write_json_cache

# Both limits are multiples of `allowed_error`, an RMS over books that one sample cannot measure.
MAX_NOISE = 2  # The measured entropy error is at most about half of the noise.
MAX_NOISE_BY_BACKEND = {backends.AVX2_BACKEND: 1.6}  # Its error is a larger share of its noise.
MAX_ENTROPY_ERROR = 1.5  # for the sample itself, which has the size of one book's draw
MIN_DISPERSION = 0.05
FP32_TOLERANCE = 1e-5
TIMED_TEXT_COUNT = 16
TIMED_ROUNDS = 5


@dataclass(frozen=True)
class BackendSelector:
    files: ModelFiles
    token_limit: int
    device: str

    def select_backend(self, sample: Sequence[str], allowed_error: float) -> tuple[str, str]:
        """Return the name of the selected backend, and a summary of the measurements."""
        candidates = backends.list_fast_backends(self.files, self.device)
        if not candidates:
            return REFERENCE, "no fast path covers this model"
        reference_vectors = self._compute_reference_vectors(sample)
        summary_lines = []
        if self.device == "cpu":
            rates = self._load_rates(candidates)
            candidates.sort(key=lambda backend: -rates[backend])
            summary_lines += [
                f"{name}: {rate:,.0f} texts a second on a core" for name, rate in rates.items()
            ]
        # The same numerical error matters more in a model whose vectors are all similar.
        dispersion = max(
            1 - float(np.mean(reference_vectors @ reference_vectors.T)), MIN_DISPERSION
        )
        for backend in candidates:
            try:
                vectors = self._encode_texts(backend, sample)
            except BACKEND_ERRORS as error:
                summary_lines.append(f"{backend} cannot run here ({str(error).splitlines()[0]})")
                continue
            cosine = float(np.mean(np.sum(vectors * reference_vectors, axis=1)))
            abs_error = (
                abs(entropy(vectors) - entropy(reference_vectors))
                if np.isfinite(cosine)
                else np.inf
            )
            summary_lines.append(
                f"{backend}: mean cosine {cosine:.5f}, entropy error {abs_error:.5f}"
            )
            max_noise = MAX_NOISE_BY_BACKEND.get(backend, MAX_NOISE) * allowed_error
            has_low_noise = (1 - cosine) / dispersion <= max_noise
            if has_low_noise and abs_error <= MAX_ENTROPY_ERROR * allowed_error:
                return backend, "; ".join(summary_lines)
        return REFERENCE, "; ".join(summary_lines)

    def _encode_texts(self, backend: str, texts: Sequence[str]) -> NDArray[np.float32]:
        encoder = backends.build_backend(self.files, self.token_limit, backend, self.device)
        return encoder.encode(texts).vectors

    def _compute_reference_vectors(self, sample: Sequence[str]) -> NDArray[np.float32]:
        """Return the fp32 vectors of `sample`.

        sentence-transformers takes seconds to import. The bookdim fp32 backend therefore replaces it
        once their vectors match within `FP32_TOLERANCE` on `sample` and the calibration texts.
        """
        if not self.files.is_mean_pooled_bert:
            return self._encode_texts(REFERENCE, sample)
        is_cpu = self.device == "cpu"
        fp32_backend = "openvino-fp32" if is_cpu else "padded-fp32"
        # The test suite verifies padded-fp32 on the pinned revisions.
        is_tested = not is_cpu and self.files.revision in PINNED_REVISIONS.values()
        agreement_path = self._get_cache_path("agreement", self.token_limit)
        with suppress(*BACKEND_ERRORS):
            if is_tested or read_json_cache(agreement_path):
                return self._encode_texts(fp32_backend, sample)
            texts = [*sample, *load_calibration_texts()]
            expected = self._encode_texts(REFERENCE, texts)
            if np.allclose(self._encode_texts(fp32_backend, texts), expected, atol=FP32_TOLERANCE):
                write_json_cache(agreement_path, {"backend": fp32_backend})
            return expected[: len(sample)]
        return self._encode_texts(REFERENCE, sample)

    def _get_cache_path(self, name: str, *key_parts: object) -> Path:
        """Return a path that is specific to the model, processor, source code and libraries."""
        source_paths = sorted(Path(__file__).parent.glob("*.py"))
        key = [
            self.files.revision,
            self.files.prompt,
            backends.get_processor_kind(self.device),
            [hash_file(path) for path in source_paths],
            version("tokenizers"),
            version("openvino" if self.device == "cpu" else "torch"),
            key_parts,
        ]
        return get_cache_directory() / f"{name}-{hash_value(key)}.json"

    def _load_rates(self, candidates: list[str]) -> dict[str, float]:
        """Return the result of `_measure_rates`, cached so that the selection is stable."""
        path = self._get_cache_path("rates", candidates)
        with FileLock(path.with_suffix(".lock")):
            if not (rates := read_json_cache(path)):
                rates = self._measure_rates(candidates)
                write_json_cache(path, rates)
        return rates

    def _measure_rates(self, candidates: list[str]) -> dict[str, float]:
        """Return each backend's texts per CPU second, or 0 if it cannot run."""
        texts = load_calibration_texts()[-1:] * TIMED_TEXT_COUNT
        encoders = {}
        for name in reversed(candidates):  # The likely fastest is built last, so it stays cached.
            with suppress(*BACKEND_ERRORS):
                encoder = backends.build_backend(self.files, self.token_limit, name, self.device)
                encoder.encode(texts)  # warm-up
                encoders[name] = encoder
        # Throttling or another process can halve a core's speed at any time. So the backends are
        # interleaved, and compared by their median fraction of a round's time.
        seconds = np.array(
            [
                [_measure_cpu_seconds(encoder, texts) for encoder in encoders.values()]
                for _ in range(TIMED_ROUNDS)
            ]
        )
        round_seconds = seconds.sum(axis=1, keepdims=True)
        rates = len(texts) / (np.median(seconds / round_seconds, axis=0) * np.median(round_seconds))
        return dict.fromkeys(candidates, 0.0) | dict(zip(encoders, rates.tolist(), strict=True))


def _measure_cpu_seconds(encoder: Encoder, texts: Sequence[str]) -> float:
    start_time = time.process_time()
    encoder.encode(texts)
    return max(time.process_time() - start_time, 1e-6)
