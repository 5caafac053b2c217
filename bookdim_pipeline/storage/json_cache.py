"""Small checksummed JSON files. If one is lost, its values are recomputed."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.storage.atomic import write_text_atomically


def read_json_cache(path: Path) -> dict[str, Any]:
    """Return the cached values, or {} if the file is missing or corrupt. Delete a corrupt file."""
    try:
        stored_record = json.loads(path.read_bytes())
        if hash_value(stored_record["note"]) == stored_record["checksum"]:
            return dict(stored_record["note"])
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, KeyError, TypeError):
        pass
    progress.emit_warning(f"{path} is corrupt and will be rebuilt.")
    with suppress(OSError):  # the directory may be read-only
        path.unlink()
    return {}


def write_json_cache(path: Path, values: dict[str, Any]) -> None:
    write_text_atomically(path, json.dumps({"note": values, "checksum": hash_value(values)}))
