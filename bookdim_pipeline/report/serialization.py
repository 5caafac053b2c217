"""Serializes the payload compactly. web/scripts/data.js deserializes it."""

import base64
import gzip
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

COMPRESSION_LEVEL = 5
Column = tuple[ArrayLike, int]  # the values (NaN if missing) and the number of decimals


def serialize_payload(metadata: Mapping[str, Any], columns: Mapping[str, Column]) -> dict[str, str]:
    """Return two gzip and base64 blocks, so that no title can close a script element.

    Each column is quantized to integer offsets from its minimum, starting at 1, and stored in the
    narrowest unsigned type that fits. 0 encodes a missing value. A column's least significant bytes
    are stored first, then the next bytes, because the high bytes compress well when adjacent.
    """
    column_bytes = bytearray()
    layout = {}
    for name, (values, decimals) in columns.items():
        scaled_values = np.rint(np.asarray(values, float) * 10**decimals)
        is_finite = np.isfinite(scaled_values)
        value_offset = scaled_values[is_finite].min() - 1 if is_finite.any() else 0
        quantized_values = np.where(is_finite, scaled_values - value_offset, 0)
        dtype = np.min_scalar_type(int(quantized_values.max(initial=0))).newbyteorder("<")
        layout[name] = {
            "start": len(column_bytes),
            "length": len(quantized_values),
            "width": dtype.itemsize,
            "zero": int(value_offset),
            "scale": 10**decimals,
        }
        value_bytes = quantized_values.astype(dtype).view(np.uint8).reshape(-1, dtype.itemsize)
        column_bytes += value_bytes.T.tobytes()
    metadata_json = json.dumps(
        {**metadata, "layout": layout}, separators=(",", ":"), allow_nan=False, ensure_ascii=False
    )
    return {
        "metadata": _compress_to_base64(metadata_json.encode()),
        "numbers": _compress_to_base64(bytes(column_bytes)),
    }


def _compress_to_base64(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, COMPRESSION_LEVEL, mtime=0)).decode()
