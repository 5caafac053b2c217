"""Removes markup and disclaimers from reviews. Arrow runs the patterns on RE2, in linear time."""

import html
import re
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bookdim_pipeline.reviews.shop_sentences import remove_shop_sentences

_TAGS = (
    "a|b|i|u|s|p|br|hr|em|strong|div|span|img|blockquote|ul|ol|li|pre|font|strike|sup|sub|h[1-6]"
)
_SPOILER_MARKERS = (
    r"\(view spoiler\)\[?|\(hide spoiler\)\]?|</?spoiler>|\*+ ?spoiler alert ?\*+"
    r"|this (entire )?review (has been hidden because of|contains|may contain) spoilers\.?"
)
_MARKUP = "(?i)" + "|".join(
    [
        _SPOILER_MARKERS,
        rf"</?({_TAGS})(\s[^<>]*=[^<>]*)?\s*/?>",
        r"<U\+[0-9A-F]{4,8}>|<f0>",  # emoji as R escapes them
        r"\[image error\]|\.\.\.more\s*$|\(less\)\s*$",
        r"(https?://|www\.)[^\s<>]+",
    ]
)
# Unbounded repetitions stop at a sentence boundary, so each sentence matches at most once.
_SENTENCE_PART = r"[^.!?\n]*"
_BOOK_NOUN = r"(copy|e-?book|e-?arc|arc|galley|e?proof|audiobook|book)"
_DISCLAIMER_CUES = "|".join(
    [
        r"\bin (exchange|return) for (an?|my|this) ([\w,]+ ){0,4}(review|opinion|feedback)",
        rf"\b(received|provided|given|sent|won|got) ([\w']+ ){{0,4}}"
        rf"((free|complimentary|advanced?|review|early|reader'?s?) (\w+ ){{0,2}}(copy|e-?book|galley)"
        rf"|e?-?(?-i:ARC)\b|{_BOOK_NOUN} (for free|free of charge))",
        r"\b(netgalley|net galley|(via|to|from) edelweiss|booksirens|booksprout|goodreads (first ?reads|giveaway))\b",
        r"\b(all )?(thoughts( and opinions)?|opinions|views)( expressed)?( here(in)?)? are (\w+ )?my own",
        r"\bvoluntarily (\w+ ){0,3}review|\breview voluntarily|\b((?-i:ARC)|copy) (provided by|courtesy of|from (the )?publisher)",
        r"\bthank(s| you) to the (publishers?|author) for (\w+ ){1,3}(copy|e?-?arc)\b",
        r"\bnot (required|obligated) to (write|post|leave|give) a",
    ]
)
_DISCLAIMER = rf"(?i){_SENTENCE_PART}({_DISCLAIMER_CUES}){_SENTENCE_PART}[.!?]*[)\]*]*"
_SPACE = r"[\s\p{Z}\x{200B}\x{FEFF}]"
_IRREGULAR_SPACE = rf"{_SPACE}{{2,}}|[^\S ]|[\x{{A0}}\x{{200B}}]"
_LONG_CHARACTER_REFERENCE = re.compile(r"&#\d{9,};?")
_NON_ASCII_NON_ALPHANUMERIC = r"[^\x00-\x7f\pL\pN]"
DUPLICATE_KEY_LENGTH = 160


def clean_texts(texts: pa.Array, keep_shop_sentences: bool = False) -> pa.Array:
    """Unescape HTML, remove markup, URLs, disclaimers and shop sentences, and collapse spaces."""
    texts = _transform_matches(texts, r"&#?\w+;", _unescape_html)
    texts = replace_matches(texts, _MARKUP, " ")
    texts = replace_matches(texts, _DISCLAIMER, " ", prefilter=f"(?i){_DISCLAIMER_CUES}")
    texts = texts if keep_shop_sentences else remove_shop_sentences(texts)
    texts = replace_matches(texts, _IRREGULAR_SPACE, " ")
    return pc.utf8_trim_whitespace(texts)


def mentions_spoilers(texts: pa.Array) -> pa.Array:
    """Return whether each text contains the word "spoiler". Such a review is never quoted."""
    return pc.match_substring(texts, "spoiler", ignore_case=True)


def compute_duplicate_keys(texts: pa.Array) -> NDArray[np.uint64]:
    """Return keys that are equal for texts with the same prefix, ignoring case and punctuation."""
    from bookdim_pipeline.reviews.text_kernels import hash_prefixes  # slow to import

    lengths = (2 * DUPLICATE_KEY_LENGTH, DUPLICATE_KEY_LENGTH)
    keys = hash_prefixes(texts, *lengths)
    is_non_ascii = pc.invert(pc.string_is_ascii(texts))
    prefixes = pc.utf8_lower(pc.utf8_slice_codeunits(texts.filter(is_non_ascii), 0, lengths[0]))
    prefixes = pc.replace_substring_regex(prefixes, _NON_ASCII_NON_ALPHANUMERIC, "")
    keys[is_non_ascii.to_numpy(False)] = hash_prefixes(prefixes, *lengths)
    return keys


def _unescape_html(texts: pa.Array) -> pa.Array:
    # html.unescape raises on a numeric character reference with thousands of digits.
    return pa.array(html.unescape(_LONG_CHARACTER_REFERENCE.sub(" ", t)) for t in texts.to_pylist())


def replace_matches(
    texts: pa.Array, pattern: str, replacement: str, prefilter: str | None = None
) -> pa.Array:
    """Replace `pattern` in the texts that match `prefilter`, which defaults to `pattern`."""
    replace = partial(pc.replace_substring_regex, pattern=pattern, replacement=replacement)
    return _transform_matches(texts, prefilter or pattern, replace)


def _transform_matches(
    texts: pa.Array, pattern: str, transform: Callable[[pa.Array], pa.Array]
) -> pa.Array:
    """Apply `transform` only to the texts that match `pattern`, because matching is cheaper."""
    is_match = pc.fill_null(pc.match_substring_regex(texts, pattern), False)
    if not is_match.true_count:
        return texts
    return pc.replace_with_mask(texts, is_match, transform(texts.filter(is_match)).cast(texts.type))
