"""Conversions between NumPy arrays and Arrow columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def to_column(array: NDArray[Any]) -> pa.Array:
    """Convert a vector to a scalar column, or a matrix to a list column."""
    if array.ndim == 1 and array.dtype.kind in "iuf":  # pa.array would import pandas.
        buffer = pa.py_buffer(np.ascontiguousarray(array))
        return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), [None, buffer])
    if array.ndim == 1:
        return pa.array(array)
    offsets = np.arange(len(array) + 1) * array.shape[1]
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), array.ravel())


def to_array(column: pa.ChunkedArray) -> NDArray[Any]:
    """Convert a scalar column to a vector, or a column of equal-length lists to a matrix."""
    is_list = pa.types.is_list(column.type)
    values = column.combine_chunks().flatten() if is_list else column.combine_chunks()
    # to_numpy imports pandas, which would dominate a query's start-up time. DLPack does not.
    array = np.from_dlpack(values) if len(values) else np.empty(0)
    return array.reshape(len(column), -1 if len(column) else 0) if is_list else array


def to_text_column(texts: Sequence[str]) -> pa.Array:
    """Convert strings to a column without importing pandas, as `pa.array` does."""
    encoded_texts = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded_texts)], dtype=np.int32)
    return build_text_column(offsets, b"".join(encoded_texts))


def build_text_column(
    offsets: NDArray[np.integer], utf8_bytes: bytes | NDArray[np.uint8]
) -> pa.Array:
    """Return a column in which text n is utf8_bytes[offsets[n] : offsets[n + 1]], without a copy."""
    buffers = (pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(utf8_bytes))
    return pa.StringArray.from_buffers(len(offsets) - 1, *buffers)


def to_mask(column: pa.ChunkedArray) -> NDArray[np.bool_]:
    """Convert a Boolean column without nulls, and without importing pandas."""
    return to_array(column.cast(pa.int8())) > 0


def pack_matrix(rows: NDArray[np.float32]) -> pa.Array:
    """Encode each row as float32 bytes, which parquet decodes ten times as fast as a list."""
    buffer = pa.py_buffer(np.ascontiguousarray(rows, "<f4"))
    return pa.Array.from_buffers(pa.binary(4 * rows.shape[1]), len(rows), [None, buffer])


def unpack_matrix(column: pa.ChunkedArray) -> NDArray[np.float32]:
    """Decode a column that `pack_matrix` encoded."""
    array = column.combine_chunks()
    value_count = len(array) * len(array[0].as_py()) // 4
    return np.frombuffer(array.buffers()[2], "<f4", value_count).reshape(len(array), -1)


def to_table(arrays: Mapping[str, NDArray[Any]], **id_columns: pa.ChunkedArray) -> pa.Table:
    """Build a table of `id_columns` followed by one column for each of `arrays`."""
    return pa.table(id_columns | {name: to_column(array) for name, array in arrays.items()})


def to_record[Record](record_type: type[Record], table: pa.Table) -> Record:
    """Build a named tuple of arrays from the columns of `table` that its fields name."""
    return record_type(*(to_array(table[name]) for name in record_type._fields))  # type: ignore[attr-defined]
