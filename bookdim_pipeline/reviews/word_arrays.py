"""The words of an Arrow string array as NumPy arrays, so that no Python loop visits each word."""

from collections.abc import Collection, Iterable
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
from numpy.typing import NDArray

from bookdim_pipeline.reviews.words import LETTER, UNSPACED
from bookdim_pipeline.storage.arrays import build_text_column

# Bit flags of a character, and the pattern that defines each.
_LETTER, _UPPER_CASE, _CONTINUES_SENTENCE, _UNSPACED = 1, 2, 4, 8
_PATTERN_BY_FLAG = {
    _LETTER: regex.compile(LETTER, regex.V1),
    _UPPER_CASE: regex.compile(r"\p{Lu}"),
    _CONTINUES_SENTENCE: regex.compile(r"[\p{Ll},;]"),
    _UNSPACED: regex.compile(f"[{UNSPACED}]"),
}
_FIRST_NON_ASCII_BYTE = 0x80
_FIRST_LEAD_BYTE = 0xC0  # of a multi-byte UTF-8 sequence


class WordArray:
    """Every match of `words.WORD` in `texts`, in order.

    Attributes:
        vocabulary: The distinct words, as written.
        ids: For each word, its index in `vocabulary`.
        offsets: The words of text n lie between offsets n and n + 1.
    """

    def __init__(self, texts: pa.Array) -> None:
        from bookdim_pipeline.reviews.word_kernels import find_words, number_words  # slow to import

        # The line break stops a word from continuing into the next text.
        lines = pc.binary_join_element_wise(texts.cast(pa.string()), "", "\n")
        self._text_offsets = np.append(0, pc.binary_length(lines).to_numpy().cumsum())
        self._bytes = np.frombuffer(lines.buffers()[2] or b"", np.uint8, self._text_offsets[-1])
        self._flags = _classify_bytes(self._bytes)
        is_letter = (self._flags & _LETTER).view(bool)
        boundaries = find_words(is_letter)
        self._starts = boundaries[0::2]
        self._ends = boundaries[1::2]
        self.ids, first_words = number_words(self._bytes, self._starts, self._ends)
        spans = np.column_stack([self._starts[first_words], self._ends[first_words]]).ravel()
        words_and_gaps = build_text_column(np.append(spans, len(self._bytes)), self._bytes)
        words = words_and_gaps.take(np.arange(0, len(spans), 2))
        self.vocabulary: list[str] = words.to_numpy(False).tolist()
        self.offsets: NDArray[np.intp] = np.searchsorted(self._starts, self._text_offsets)

    @cached_property
    def text_indices(self) -> NDArray[np.intp]:
        """For each word, the index of its text."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @cached_property
    def id_by_word(self) -> dict[str, int]:
        return dict(zip(self.vocabulary, range(len(self.vocabulary)), strict=True))

    @cached_property
    def _case_folding(self) -> tuple[dict[str, int], NDArray[np.intp]]:
        """A map from each case-folded word to one of its ids, and that id for every id."""
        folded_words = list(map(str.casefold, self.vocabulary))
        id_by_word = dict(zip(folded_words, range(len(folded_words)), strict=True))
        return id_by_word, np.fromiter(map(id_by_word.__getitem__, folded_words), np.intp)

    @cached_property
    def is_capitalised_within_sentence(self) -> NDArray[np.bool_]:
        """Whether each word starts in upper case, a space after a lower-case letter or a comma."""
        is_capitalised = self._flags[self._starts] & _UPPER_CASE > 0
        starts = self._starts[is_capitalised]
        # A negative index reads the final line break, which is neither.
        is_capitalised[is_capitalised] = (self._bytes[starts - 1] == ord(" ")) & (
            self._flags[np.maximum(starts - 2, -1)] & _CONTINUES_SENTENCE > 0
        )
        return is_capitalised

    @cached_property
    def has_unspaced_script(self) -> NDArray[np.bool_]:
        """Whether each text has a Chinese or Japanese character."""
        byte_indices = np.flatnonzero(self._flags >= _UNSPACED)
        return np.diff(np.searchsorted(byte_indices, self._text_offsets)) > 0

    def build_lookup(
        self, folded_words: Collection[str], exact_words: Iterable[str] = ()
    ) -> NDArray[np.bool_]:
        """Return whether each id is one of `folded_words`, in any case, or of `exact_words`."""
        is_listed = np.zeros(len(self.vocabulary), bool)
        if folded_words:
            id_by_word, folded_ids = self._case_folding
            is_listed[[id_by_word[word] for word in folded_words if word in id_by_word]] = True
            is_listed = is_listed[folded_ids]
        is_listed[[self.id_by_word[word] for word in exact_words if word in self.id_by_word]] = True
        return is_listed

    def match_pairs(self, folded_pairs: frozenset[tuple[str, str]]) -> NDArray[np.bool_]:
        """Return whether each word is part of one of `folded_pairs`, one character apart."""
        is_first = self.build_lookup({first for first, _ in folded_pairs})
        is_second = self.build_lookup({second for _, second in folded_pairs})
        indices = np.flatnonzero(is_first[self.ids[:-1]] & is_second[self.ids[1:]])
        indices = indices[
            (self._starts[indices + 1] - self._ends[indices] == 1)
            & (self._bytes[self._ends[indices]] != ord("\n"))
        ]
        is_match = np.zeros(len(self.ids), bool)
        for index in indices.tolist():
            pair = (self.vocabulary[i].casefold() for i in self.ids[index : index + 2])
            if tuple(pair) in folded_pairs:
                is_match[index : index + 2] = True
        return is_match

    def replace_words(self, word_indices: NDArray[np.intp], replacement: str) -> pa.Array:
        """Return the texts with each word at `word_indices` replaced by one ASCII character."""
        starts = self._starts[word_indices]
        tail_lengths = self._ends[word_indices] - starts - 1
        deleted_counts = np.append(0, tail_lengths.cumsum())
        tails = np.repeat(starts + 1 - deleted_counts[:-1], tail_lengths)
        new_bytes = self._bytes.copy()
        new_bytes[starts] = ord(replacement)
        line_breaks = self._text_offsets[1:] - 1
        new_bytes = np.delete(new_bytes, np.append(tails + np.arange(len(tails)), line_breaks))
        offsets = self._text_offsets - np.arange(len(self._text_offsets))
        offsets -= deleted_counts[np.searchsorted(starts, self._text_offsets)]
        return build_text_column(offsets, new_bytes)


@cache
def _classify_character(code_point: int) -> int:
    return sum(flag for flag, pattern in _PATTERN_BY_FLAG.items() if pattern.match(chr(code_point)))


def _classify_bytes(utf8_bytes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return, for each byte, the flags of the character that it is part of."""
    flags_by_byte = bytes(map(_classify_character, range(256)))
    flags = np.frombuffer(bytearray(utf8_bytes.data).translate(flags_by_byte), np.uint8)
    indices = np.flatnonzero(utf8_bytes >= _FIRST_NON_ASCII_BYTE)
    non_ascii_bytes = utf8_bytes[indices]
    code_points = np.frombuffer(non_ascii_bytes.tobytes().decode().encode("utf-32-le"), np.uint32)
    distinct_code_points, inverse = np.unique(code_points, return_inverse=True)
    distinct_flags = np.array([*map(_classify_character, distinct_code_points.tolist())], np.uint8)
    flags[indices] = distinct_flags[inverse][np.cumsum(non_ascii_bytes >= _FIRST_LEAD_BYTE) - 1]
    return flags
