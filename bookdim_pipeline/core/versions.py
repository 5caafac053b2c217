"""The software versions that a run records with its results."""

import platform
from importlib.metadata import PackageNotFoundError, version

from bookdim_pipeline import __version__

LIBRARIES = "sentence-transformers tokenizers torch openvino wordfreq numpy scipy numba scikit-surprise duckdb"


def collect_versions() -> dict[str, str]:
    """Return each version by name. A library without package metadata has "unknown"."""
    versions = {"bookdim": __version__, "Python": platform.python_version()}
    return versions | {name: _get_version(name) for name in LIBRARIES.split()}


def _get_version(distribution: str) -> str:
    try:
        return version(distribution) or "unknown"
    except (PackageNotFoundError, KeyError, OSError):  # no METADATA file, or no Version field
        return "unknown"
