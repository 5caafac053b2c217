"""Non-cryptographic hashes of JSON values and of files."""

import hashlib
import json
from pathlib import Path
from typing import Any

import xxhash


def hash_value(value: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True, default=str).encode())


def hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hash_stream(stream)


def hash_stream(stream: Any) -> str:
    return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()
