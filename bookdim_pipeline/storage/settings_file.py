"""Reading bookdim.toml as plain values, without importing the settings model."""

import tomllib
from pathlib import Path
from typing import Any

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.migrations import FORMAT_VERSION, READABLE_VERSIONS, upgrade_options

OPTIONS_KEY = "last_command"


def read_settings_file(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the file's settings and the last command's options. Both are empty without a file."""
    try:
        values = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
    except ValueError as error:
        raise BookdimError(f"{path} is not valid TOML: {error}.") from None
    version = values.pop("format_version", FORMAT_VERSION)
    if version not in READABLE_VERSIONS:
        raise BookdimError(
            f"{path.parent} has format version {version}, and this bookdim reads up to "
            f"{FORMAT_VERSION}. Upgrade bookdim, or choose another directory with --out."
        )
    options = upgrade_options(values.pop(OPTIONS_KEY, {}), version)
    return values, options
