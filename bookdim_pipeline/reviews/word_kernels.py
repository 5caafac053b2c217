"""The Numba kernel that finds and numbers the words of a text array."""

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.core.simd import compile_kernel

type Indices = NDArray[np.intp]
FNV_OFFSET = np.uint64(0xCBF29CE484222325)
FNV_PRIME = np.uint64(0x100000001B3)
_INITIAL_SLOT_COUNT = 1 << 12


@compile_kernel
def find_words(is_letter: NDArray[np.bool_]) -> Indices:
    """Return the start and the end offset of each run of letters. The last byte is no letter."""
    boundaries = np.empty(len(is_letter) + 1, np.int32)
    count = np.uintp(0)
    previous = False
    for offset in range(len(is_letter)):  # A branch would be mispredicted at every word.
        boundaries[count] = offset
        count += np.uintp(is_letter[offset] != previous)
        previous = is_letter[offset]
    return boundaries[:count].astype(np.intp)


@compile_kernel
def _find_slot(slots: NDArray[np.int32], hashes: NDArray[np.uint64], word_hash: np.uint64) -> int:
    """Return the slot with the id of `word_hash`, or else the empty slot for it."""
    slot = np.intp(word_hash >> np.uint64(24)) & (len(slots) - 1)
    while slots[slot] >= 0 and hashes[slots[slot]] != word_hash:
        slot = (slot + 1) & (len(slots) - 1)
    return int(slot)


@compile_kernel
def number_words(
    utf8_bytes: NDArray[np.uint8], starts: Indices, ends: Indices
) -> tuple[Indices, Indices]:
    """Return each word's id and each id's first word. Words with equal 64-bit hashes share an id."""
    ids = np.empty(len(starts), np.intp)
    first_words = np.empty(len(starts), np.intp)
    hashes = np.empty(len(starts), np.uint64)  # by id
    slots = np.full(_INITIAL_SLOT_COUNT, -1, np.int32)
    id_count = 0
    for index in range(len(starts)):
        word_hash = FNV_OFFSET
        for offset in range(starts[index], ends[index]):
            word_hash = (word_hash ^ utf8_bytes[np.uintp(offset)]) * FNV_PRIME
        word_hash *= FNV_PRIME  # spreads the last byte over the bits that select a slot
        slot = _find_slot(slots, hashes, word_hash)
        if slots[slot] < 0:
            slots[slot], hashes[id_count], first_words[id_count] = id_count, word_hash, index
            id_count += 1
        ids[index] = slots[slot]
        if 4 * id_count > len(slots):
            slots = np.full(4 * len(slots), -1, np.int32)
            for word_id in range(id_count):
                slots[_find_slot(slots, hashes, hashes[word_id])] = word_id
    return ids, first_words[:id_count]
