"""Lists the backends that can run a model on a device, and builds one by name.

A backend's name is `FAMILY-PRECISION`. Imports of torch, OpenVINO and Numba are deferred, because
they take seconds and a run seldom needs all of them.
"""

import platform
from functools import lru_cache

from bookdim_pipeline.embedding.model import ModelFiles
from bookdim_pipeline.embedding.protocol import Encoder

REFERENCE = "reference-fp32"
AVX2_BACKEND = "numba-int7"
BACKEND_ERRORS = (RuntimeError, ImportError, KeyError, TypeError)


def has_openvino() -> bool:
    """Return whether OpenVINO is installed and its native libraries load."""
    try:
        import openvino  # noqa: F401
    except ImportError:
        return False
    return True


def list_fast_backends(files: ModelFiles, device: str) -> list[str]:
    """Return the backends to try before `REFERENCE`. For a GPU, the fastest is first."""
    if device == "cpu":
        if not (files.is_mean_pooled_bert and has_openvino()):
            return []
        from bookdim_pipeline.embedding.cpu_capabilities import list_supported_precisions

        return [
            AVX2_BACKEND if precision == "int7" else f"openvino-{precision}"
            for precision in list_supported_precisions()
        ]
    if not files.is_mean_pooled_bert:
        return ["reference-fp16"]
    packed_backends = ["packed-fp16"] if _has_flash_attention(device) else []
    return [*packed_backends, "padded-fp16", "reference-fp16"]


def _has_flash_attention(device: str) -> bool:
    import torch

    return device != "mps" and torch.cuda.get_device_capability(device) >= (8, 0)


def get_processor_kind(device: str) -> str:
    """Return a description that is equal for all devices on which a backend selection is valid."""
    if device == "cpu":
        if not has_openvino():
            return f"{platform.machine().lower()} without OpenVINO"
        from bookdim_pipeline.embedding.cpu_capabilities import get_cpu_kind

        return get_cpu_kind()
    import torch

    if device == "mps":
        return "Apple GPU"
    return "CUDA capability {}.{}".format(*torch.cuda.get_device_capability(device))


@lru_cache(maxsize=1)
def build_backend(files: ModelFiles, token_limit: int, backend: str, device: str) -> Encoder:
    """Build the encoder named `backend`. The last one is cached, so that shards share it."""
    family, precision = backend.split("-")
    if backend == AVX2_BACKEND:
        from bookdim_pipeline.embedding.avx2_encoder import Avx2Encoder

        return Avx2Encoder(files, token_limit)
    if family == "openvino":
        from bookdim_pipeline.embedding.cpu import CpuEncoder

        return CpuEncoder(files, token_limit, precision)
    import torch

    from bookdim_pipeline.embedding.gpu_bert import PackedEncoder, PaddedEncoder
    from bookdim_pipeline.embedding.reference import ReferenceEncoder

    dtype = torch.float32 if precision == "fp32" else torch.float16
    if family == "reference":
        return ReferenceEncoder(files, token_limit, device, dtype)
    encoder_class = PackedEncoder if family == "packed" else PaddedEncoder
    return encoder_class(files, token_limit, device, dtype)
