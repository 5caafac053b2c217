"""Detects GPUs, and leases each to one process at a time."""

import os
import platform
import re
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import CDLL, c_int, pointer
from functools import cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from bookdim_pipeline.core.errors import BookdimError

DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
LEASE_POLL_SECONDS = 0.2
TORCH_INSTALL_URL = "https://pytorch.org/get-started/locally/"


class GpuInfo(NamedTuple):
    ordinal: int  # torch's device index, after CUDA_VISIBLE_DEVICES
    uuid: str
    name: str
    is_usable: bool


@cache
def _query_driver() -> tuple[int, tuple[int, int]]:
    """Return the NVIDIA driver's count of visible GPUs, and the newest CUDA version it supports.

    This takes a fraction of the time that importing torch does, and works with any torch build.
    """
    try:
        driver = CDLL(DRIVER_LIBRARY)
    except OSError:
        return 0, (0, 0)
    gpu_count = c_int()  # It stays 0 if a call fails.
    version = c_int()
    driver.cuInit(0)
    driver.cuDeviceGetCount(pointer(gpu_count))
    driver.cuDriverGetVersion(pointer(version))
    return gpu_count.value, (version.value // 1000, version.value % 1000 // 10)


@cache
def list_gpus() -> list[GpuInfo]:
    """Return the NVIDIA GPUs that torch lists."""
    if not _query_driver()[0]:
        return []
    import torch

    with warnings.catch_warnings(action="ignore"):  # `describe_unusable_gpus` reports the cause.
        gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        properties = [torch.cuda.get_device_properties(ordinal) for ordinal in range(gpu_count)]
        architectures = torch.cuda.get_arch_list()
    return [
        GpuInfo(
            ordinal, str(gpu.uuid), gpu.name, _has_kernels((gpu.major, gpu.minor), architectures)
        )
        for ordinal, gpu in enumerate(properties)
    ]


def _has_kernels(capability: tuple[int, int], architectures: Sequence[str]) -> bool:
    """Return whether code built for `architectures` runs on a GPU of that compute `capability`.

    sm_80 runs on 8.x with x >= 0; compute_80 also runs on every later major version.
    """
    return any(
        (int(major), int(minor)) <= capability
        and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures))
    )


def list_usable_gpu_ids() -> list[str]:
    """Return the UUIDs of the GPUs that this process can use."""
    return [gpu.uuid for gpu in list_gpus() if gpu.is_usable]


def describe_unusable_gpus() -> str:
    """Return the cause and fix if NVIDIA GPUs exist but torch can use none; otherwise ""."""
    gpu_count, (major, minor) = _query_driver()
    if not gpu_count or list_usable_gpu_ids():
        return ""
    import torch

    torch_build = f"torch {torch.__version__}"
    if gpu_names := ", ".join(sorted({gpu.name for gpu in list_gpus()})):
        return (
            f"{torch_build} cannot run on {gpu_names}. "
            f"Install a build for an older CUDA version from {TORCH_INSTALL_URL}."
        )
    if not torch.version.cuda:
        return (
            f"An NVIDIA GPU is present, but {torch_build} was built without CUDA. "
            f"Install a CUDA build from {TORCH_INSTALL_URL}."
        )
    return (
        f"An NVIDIA GPU is present, but {torch_build} cannot initialize it: torch was built for CUDA "
        f"{torch.version.cuda}, and the driver supports CUDA {major}.{minor}. Update the driver, "
        f"or install a build for CUDA {major}.{minor} or older from {TORCH_INSTALL_URL}."
    )


def has_mps() -> bool:
    if (sys.platform, platform.machine()) != ("darwin", "arm64"):
        return False
    import torch

    return bool(torch.backends.mps.is_available())


def resolve_device(requested: str) -> str:
    """Return "cuda", "mps" or "cpu" for the `device` setting `requested`."""
    if requested in ("auto", "cuda") and list_usable_gpu_ids():
        return "cuda"
    if requested in ("auto", "mps") and has_mps():
        return "mps"
    if requested in ("auto", "cpu"):
        return "cpu"
    reason = describe_unusable_gpus() or "torch finds no GPU of that kind."
    raise BookdimError(f"--device {requested} cannot be used. {reason} Try --device cpu.")


@contextmanager
def lease_gpu(uuids: Sequence[str]) -> Iterator[int]:
    """Wait until one of `uuids` is free, and yield its index while holding its file lock.

    The operating system releases the lock if this process dies.
    """
    directory = Path(os.environ.get("BOOKDIM_LEASE_DIR", tempfile.gettempdir()))
    while True:
        for index, uuid in enumerate(uuids):
            lock = FileLock(directory / f"bookdim-gpu-{uuid}.lock", mode=0o666)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            try:
                yield index
            finally:
                lock.release()
            return
        time.sleep(LEASE_POLL_SECONDS)


@contextmanager
def lease_device(device_type: str) -> Iterator[str]:
    """Yield a torch device name. Any `device_type` other than "cpu" is resolved as "auto"."""
    device_type = device_type if device_type == "cpu" else resolve_device("auto")
    if device_type != "cuda":
        yield device_type
        return
    import torch

    ordinals = [gpu.ordinal for gpu in list_gpus() if gpu.is_usable]
    with lease_gpu(list_usable_gpu_ids()) as index, torch.cuda.device(ordinals[index]):
        yield f"cuda:{ordinals[index]}"
