"""Numba kernels over the UTF-8 bytes of an Arrow string array. Text n starts at `offsets[n]`."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bookdim_pipeline.core.simd import compile_kernel
from bookdim_pipeline.reviews.word_kernels import FNV_OFFSET, FNV_PRIME
from bookdim_pipeline.storage.arrays import build_text_column

type Bytes = NDArray[np.uint8]
type Offsets = NDArray[np.int32]


def _build_byte_set(characters: bytes) -> NDArray[np.bool_]:
    return np.isin(np.arange(256), list(characters))


_SPACE, _OPENING, _CLOSING = b" ()"
_PRECEDES_GAP = _build_byte_set(b".!?,")
_FOLLOWS_GAP = _build_byte_set(b".,!?:")
_TAKES_NO_SPACE = _build_byte_set(b".,;:!?)")
# Each byte in lower case, or 0 for an ASCII byte that is neither a letter nor a digit.
_KEY_BYTES = np.array(
    [code if code >= 128 else ord(chr(code).lower()) * chr(code).isalnum() for code in range(256)],
    np.uint8,
)


def _get_buffers(texts: pa.Array) -> tuple[Bytes, Offsets]:
    texts = texts.cast(pa.string())
    _, offsets, utf8_bytes = texts.buffers()
    return (
        np.frombuffer(memoryview(utf8_bytes or b"").toreadonly(), np.uint8),
        np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset).copy(),
    )


def hash_prefixes(texts: pa.Array, prefix_length: int, key_length: int) -> NDArray[np.uint64]:
    """Hash up to `key_length` of each text's first `prefix_length` characters.

    ASCII characters count only if they are letters or digits, and their case is ignored.
    """
    return np.asarray(_hash_prefixes(*_get_buffers(texts), prefix_length, key_length))


@compile_kernel
def _hash_prefixes(
    utf8_bytes: Bytes, offsets: Offsets, prefix_length: int, key_length: int
) -> NDArray[np.uint64]:
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        key_hash = FNV_OFFSET
        character_count = key_count = 0
        for byte in utf8_bytes[offsets[row] : offsets[row + 1]]:
            key_byte = _KEY_BYTES[byte]
            if byte & 0xC0 != 0x80:  # The byte starts a character.
                if character_count == prefix_length or key_count == key_length:
                    break
                character_count += 1
                key_count += key_byte != 0
            key_hash = (key_hash ^ key_byte) * FNV_PRIME if key_byte else key_hash
        hashes[row] = key_hash
    return hashes


def delete_dangling_punctuation(texts: pa.Array) -> pa.Array:
    """Delete empty parentheses, surplus spaces, and punctuation after punctuation and a space."""
    utf8_bytes, offsets = _delete_dangling_punctuation(*_get_buffers(texts))
    return build_text_column(offsets, utf8_bytes)


@compile_kernel
def _delete_dangling_punctuation(utf8_bytes: Bytes, offsets: Offsets) -> tuple[Bytes, Offsets]:
    new_bytes = np.empty(offsets[-1] - offsets[0], np.uint8)
    new_offsets = np.zeros(len(offsets), np.int32)
    byte_count = 0
    for row in range(len(offsets) - 1):
        text = utf8_bytes[offsets[row] : offsets[row + 1]]
        index = 0
        while index < len(text):
            # A dangling span starts only before a space or punctuation, which are below "@".
            if index + 1 < len(text) and text[index + 1] < ord("@"):
                end = _find_dangling_end(text, index)
                if end > index:
                    index = end
                    continue
            new_bytes[byte_count] = text[index]
            byte_count += 1
            index += 1
        new_offsets[row + 1] = byte_count
    return new_bytes[:byte_count], new_offsets


@compile_kernel
def _find_dangling_end(text: Bytes, start: int) -> int:
    """Return the end of the span to delete at `start`, or `start` if there is none."""
    opening = start + (text[start] == _SPACE)
    if opening + 1 < len(text) and text[opening] == _OPENING and text[opening + 1] == _CLOSING:
        return int(opening + 2)
    end = start
    while end < len(text) and text[end] == _SPACE:
        end += 1
    if end == start or end == len(text) or not _TAKES_NO_SPACE[text[end]]:
        return max(start, end - 1)
    if start and _PRECEDES_GAP[text[start - 1]]:
        while end < len(text) and _FOLLOWS_GAP[text[end]]:
            end += 1
    return end
