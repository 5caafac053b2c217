"""Directories for reproducible files, such as compiled kernels and converted models."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path


def is_writable(directory: Path) -> bool:
    """Return whether files can be created in `directory`, which need not exist yet."""
    existing_ancestor = next(filter(os.path.exists, (directory, *directory.parents)))
    return existing_ancestor.is_dir() and os.access(existing_ancestor, os.W_OK | os.X_OK)


def has_user_cache() -> bool:
    return is_writable(user_cache_path("bookdim"))


def get_cache_directory() -> Path:
    """Return the user's cache directory, or a temporary directory if that is not writable."""
    return (
        user_cache_path("bookdim", ensure_exists=True) if has_user_cache() else get_temp_directory()
    )


@cache
def get_temp_directory() -> Path:
    """Return a private directory that is deleted when this process exits."""
    directory = tempfile.mkdtemp(prefix="bookdim-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
