"""Removes reviewers' sign-offs and addresses from text that is shown to other people.

The text that is embedded for entropy is not redacted. Every pattern runs on RE2, in linear time.
"""

import pyarrow as pa

from bookdim_pipeline.reviews.cleaning import replace_matches

# A sentence with square brackets is never quoted, and the marker contributes no keyword.
MARKER = "[…]"
_AFFILIATION = r"(?:(?:,| -| for| of| from| at| on)(?: [^.!?\s]+){1,6})?"
_DOMAIN = (
    r"\w[\w-]*(?:\.[\w-]+)*\.(?:com|net|org|edu|gov|info|blog|io|co\.[a-z]{2}|de|fr|nl|ru|ca|au)\b"
)
_ADDRESS = "|".join(
    [
        r"(?i:https?://|www\.)\S*[\w/]",
        r"[\w.+-]*@\d*[A-Za-z_](?:[\w.-]*\w)?",  # an e-mail address or a handle
        r"[\w.+-]+ ?[(\[]?\b(?i:at)\b[)\]]? ?[\w-]+ ?[(\[]?\b(?i:dot)\b[)\]]? ?(?i:com|net|org|edu)\b",
        rf"{_DOMAIN}(?:/\S*[\w/])?",
        r"/user/show/[\w-]+",
    ]
)
_CREDIT = (
    r"\b(?i:(?:review(?:ed)?|review written|posted|submitted)(?: for [^.!?\n]{1,60})? by:?|reviewer:"
    r"|buddy[- ]read(?:ing)? with)"
)
_FAREWELL = r"(?i:regards|cheers|sincerely|best wishes|happy reading|signed|xoxo|yours|love|thanks)"


def _build_redactions(upper_case: str, letter: str) -> list[tuple[str, str]]:
    """Return each pattern with its replacement. The arguments are the contents of character sets."""
    word = rf"(?:[{upper_case}]\.|(?:Mrs?|Ms|Dr)\.|[{upper_case}][{letter}'’-]*)"
    name = rf"{word}(?: ?(?:(?:de|del|van|von|der|da|di|la|le|and|&) )?{word}){{0,4}}"
    return [
        (_ADDRESS, MARKER),  # first, because the dots of an address do not end a sentence
        (rf"{_CREDIT} {name}{_AFFILIATION}", MARKER),
        (rf"\b([Mm]y name is) {name}", rf"\1 {MARKER}"),
        (rf"Reviewed by:? [{letter}]+(?: [{letter}]+)?{_AFFILIATION}", MARKER),
        (
            rf"([.!?…)\]\"”\n] ?)(?:[-–—~]+ ?|{_FAREWELL}[,!]\s+){name}{_AFFILIATION}[.!]?\s*$",
            rf"\1{MARKER}",
        ),
    ]


_REDACTIONS = _build_redactions(r"\p{Lu}", r"\pL")
# Arrow compiles a pattern on each call, and these supersets compile much faster.
_PREFILTERS = _build_redactions(r"A-Z\x{80}-\x{10FFFF}", r"A-Za-z\x{80}-\x{10FFFF}")


def redact_personal_details(texts: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Replace each sign-off, e-mail address, URL and handle in `texts` with MARKER."""
    texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
    for (pattern, replacement), (prefilter, _) in zip(_REDACTIONS, _PREFILTERS, strict=True):
        texts = replace_matches(texts, pattern, replacement, prefilter)
    return texts
