"""BERT's WordPiece tokenizer as a Numba kernel that stops at the token limit and releases the GIL.

It defines no Unicode rules: the character table is read from the model's `tokenizers`
pipeline. A text with a character that is not in the table falls back to that library.
"""

import unicodedata
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from bookdim_pipeline.core.cache_directories import has_user_cache
from bookdim_pipeline.embedding.model import ModelFiles
from bookdim_pipeline.embedding.tokenization import Packed, Packer

# Alphabets, punctuation and symbols; variation selectors and full-width forms; emoji.
TABULATED_CODE_POINTS = (range(0x3100), range(0xFE00, 0x10000), range(0x1F000, 0x1FB00))
# Character classes. An ISOLATED character, such as punctuation, is a word by itself.
UNSUPPORTED, REMOVED, SPACE, ISOLATED, LETTER = range(5)
NO_MATCH = -1


class _Trie(NamedTuple):
    """The vocabulary's prefixes in breadth-first order, so that siblings are adjacent and sorted."""

    code_points: NDArray[np.int32]  # the last character of each node's prefix
    child_offsets: NDArray[np.int32]  # node n's children lie between offsets n and n + 1
    token_ids: NDArray[np.int32]  # NO_MATCH if the prefix is not a token
    continuation_root: int  # the node of "##"
    unknown_id: int
    max_word_length: int


class WordPiecePacker(Packer):
    """A `Packer` with the same output, which uses the kernel if the tokenizer is BERT's."""

    def __init__(self, files: ModelFiles, token_limit: int) -> None:
        super().__init__(files, token_limit)
        self.uses_kernel = _is_bert_tokenizer(self.tokenizer)
        if self.uses_kernel:
            self._classes, self._normalized = _build_character_table(self.tokenizer)
            self._trie = _build_trie(self.tokenizer)
            self._start_id, self._end_id = self.tokenizer.encode("").ids

    def pack(self, texts: Sequence[str]) -> Packed:
        if not self.uses_kernel:
            return super().pack(texts)
        prompted_texts = [self.prompt + text for text in texts]
        code_points = np.frombuffer("".join(prompted_texts).encode("utf-32-le"), np.int32)
        end_offsets = np.cumsum(np.fromiter(map(len, prompted_texts), np.int64, len(texts)))
        ids = np.empty((len(texts), self.token_limit), np.int32)
        lengths = np.empty(len(texts), np.int32)
        _tokenize(
            code_points, end_offsets, self._classes, self._normalized, self._trie, ids, lengths
        )
        truncated = lengths > self.token_limit
        lengths -= truncated
        ids[:, 0] = self._start_id
        ids[np.arange(len(texts)), lengths - 1] = self._end_id

        column_indices = np.arange(self.token_limit)
        unsupported_indices = np.flatnonzero(lengths == 0)
        fallback = super().pack([texts[row] for row in unsupported_indices.tolist()])
        row_indices, positions = np.nonzero(column_indices < fallback.lengths[:, None])
        ids[unsupported_indices[row_indices], positions] = fallback.ids
        lengths[unsupported_indices] = fallback.lengths
        truncated[unsupported_indices] = fallback.truncated
        return Packed(ids[column_indices < lengths[:, None]], lengths, truncated)


def _is_bert_tokenizer(tokenizer: Tokenizer) -> bool:
    return (
        isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
        and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and isinstance(tokenizer.model, models.WordPiece)
        and tokenizer.encode("a").special_tokens_mask == [1, 0, 1]
        and not any(token.normalized for token in tokenizer.get_added_tokens_decoder().values())
    )


def _build_character_table(tokenizer: Tokenizer) -> tuple[NDArray[np.int8], NDArray[np.int32]]:
    """Return the class and the normalized form of each code point, by probing `tokenizer`."""
    classes = np.full(TABULATED_CODE_POINTS[-1].stop, UNSUPPORTED, np.int8)
    normalized_code_points = np.zeros(len(classes), np.int32)
    normalize_text = tokenizer.normalizer.normalize_str
    split_words = tokenizer.pre_tokenizer.pre_tokenize_str
    for code_point in chain(*TABULATED_CODE_POINTS):
        words = [word for word, _ in split_words(normalize_text(f"a{chr(code_point)}a"))]
        character = "".join(words)[1:-1]
        if not character:
            classes[code_point] = REMOVED if len(words) == 1 else SPACE
        # Normalization can reorder combining marks, which a table cannot express.
        elif len(character) == 1 and not unicodedata.combining(character):
            classes[code_point] = LETTER if len(words) == 1 else ISOLATED
            normalized_code_points[code_point] = ord(character)
    # The library matches added tokens, such as [SEP], before it normalizes.
    first_code_points = [
        ord(token.content[0]) for token in tokenizer.get_added_tokens_decoder().values()
    ]
    classes[
        [
            first_code_point
            for first_code_point in first_code_points
            if first_code_point < len(classes)
        ]
    ] = UNSUPPORTED
    return classes, normalized_code_points


def _build_trie(tokenizer: Tokenizer) -> _Trie:
    model = tokenizer.model
    vocabulary = tokenizer.get_vocab(with_added_tokens=False)
    tokens = [*vocabulary, model.continuing_subword_prefix]
    distinct_prefixes = {token[:end] for token in tokens for end in range(len(token) + 1)}
    prefixes = sorted(sorted(distinct_prefixes), key=len)
    nodes = {prefix: node for node, prefix in enumerate(prefixes)}
    parents = [-1, *(nodes[prefix[:-1]] for prefix in prefixes[1:])]
    return _Trie(
        np.array([0, *(ord(prefix[-1]) for prefix in prefixes[1:])], np.int32),
        np.searchsorted(parents, np.arange(len(prefixes) + 1)).astype(np.int32),
        np.array([vocabulary.get(prefix, NO_MATCH) for prefix in prefixes], np.int32),
        nodes[model.continuing_subword_prefix],
        vocabulary[model.unk_token],
        model.max_input_chars_per_word,
    )


@njit(inline="always")
def _find_child(trie: _Trie, node: int, code_point: int) -> int:
    low = trie.child_offsets[node]
    high = trie.child_offsets[node + 1]
    while low < high:
        middle = (low + high) // 2
        if trie.code_points[middle] == code_point:
            return middle
        if trie.code_points[middle] < code_point:
            low = middle + 1
        else:
            high = middle
    return NO_MATCH


@njit(inline="always")
def _append_word(
    trie: _Trie, word: NDArray[np.int32], length: int, row: NDArray[np.int32], token_count: int
) -> int:
    """Write the greedy longest-match tokens of `word[:length]` at `row[token_count]`; return the new count."""
    initial_token_count = token_count
    start = 0
    search_end = length if length <= trie.max_word_length else 0  # A longer word matches nothing.
    while start < length:
        node = trie.continuation_root if start else 0
        token_id = NO_MATCH
        for index in range(start, search_end):
            node = _find_child(trie, node, word[index])
            if node == NO_MATCH:
                break
            if trie.token_ids[node] != NO_MATCH:
                token_id = trie.token_ids[node]
                start = index + 1
        if token_id == NO_MATCH:  # The entire word becomes one unknown token.
            row[initial_token_count] = trie.unknown_id
            return initial_token_count + 1
        row[token_count] = token_id
        token_count += 1
    return token_count


@njit(cache=has_user_cache(), nogil=True)
def _tokenize(
    code_points: NDArray[np.int32],
    end_offsets: NDArray[np.int64],
    classes: NDArray[np.int8],
    normalized_code_points: NDArray[np.int32],
    trie: _Trie,
    ids: NDArray[np.int32],
    lengths: NDArray[np.int32],
) -> None:
    """Fill a row of `ids` for each text, except for the special tokens at its start and end.

    `lengths` count both special tokens. A text that overflows its row gets the row's width plus 1,
    and a text with an unsupported character gets 0.
    """
    max_token_count = ids.shape[1]
    word = np.empty(trie.max_word_length + 1, np.int32)
    row = np.empty(
        max_token_count + len(word), np.int32
    )  # The last word can overrun max_token_count.
    for text_index in range(len(end_offsets)):
        index = end_offsets[text_index - 1] if text_index else 0
        token_count = 1
        character_class = SPACE
        while (
            index < end_offsets[text_index]
            and token_count < max_token_count
            and character_class != UNSUPPORTED
        ):
            word_length = 0
            while index < end_offsets[text_index]:
                code_point = code_points[index]
                character_class = classes[code_point] if code_point < len(classes) else UNSUPPORTED
                if character_class == ISOLATED and word_length:
                    break
                index += 1
                if character_class >= ISOLATED and word_length < len(word):
                    word[word_length] = normalized_code_points[code_point]
                    word_length += 1
                if character_class != LETTER and character_class != REMOVED:
                    break
            token_count = _append_word(trie, word, word_length, row, token_count)
        token_count = min(token_count, max_token_count)
        for position in range(token_count):
            ids[text_index, position] = row[position]
        lengths[text_index] = 0 if character_class == UNSUPPORTED else token_count + 1
