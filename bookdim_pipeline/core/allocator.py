"""Tuning of glibc's malloc, which by default returns each large array's pages to the kernel."""

import ctypes
import platform

_MALLOC_PARAMETERS = {-1: 128 << 20, -3: 32 << 20}  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD


def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def retain_freed_memory() -> None:
    """Keep freed pages for the next arrays, which then cause no page faults.

    The setting is global, so only bookdim's own processes call this.
    """
    if glibc := _load_glibc():
        for parameter, byte_count in _MALLOC_PARAMETERS.items():
            glibc.mallopt(parameter, byte_count)


def release_freed_memory() -> None:
    if glibc := _load_glibc():
        glibc.malloc_trim(0)
