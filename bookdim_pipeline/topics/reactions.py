"""Finds readers' reactions, such as boredom, by the English terms of reactions.txt.

A reaction's sentences are about many different subjects, so they do not form a cluster. In the
file, a comma separates keywords, a space separates the forms of one keyword, and "_" joins words.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import regex


def _iter_terms() -> Iterator[tuple[str, str, int]]:
    """Yield each term of reactions.txt with its reaction and the index of its keyword."""
    for line in Path(__file__).with_name("reactions.txt").read_text("utf-8").splitlines():
        reaction, keywords = line.split(":")
        for index, forms in enumerate(keywords.split(",")):
            yield from ((form.replace("_", " "), reaction, index) for form in forms.split())


REACTION_BY_TERM = {term: reaction for term, reaction, _ in _iter_terms()}
_KEYWORD_INDEX_BY_TERM = {term: index for term, _, index in _iter_terms()}
# Uses that are no reaction to the book, such as "difficult to put down" and "writing this review".
_OTHER_USE = (
    r"difficult (?:to (?:put|say|rate|review|describe|believe|explain|imagine)|decision|choice|time"
    r"|situation|life|question|subject)|(?<!(?:\b(?:the|his|her|good|bad|great)|['’]s) )writing"
    r"|writing of\b|(?<=far )cry"
)
_TERM = regex.compile(rf"\b(?!{_OTHER_USE})\L<terms>\b", terms=list(REACTION_BY_TERM))
_TERM_PREFILTER = rf"\b(?:{'|'.join(REACTION_BY_TERM)})\b"  # for RE2, which is much faster


def find_reactions(sentences: Sequence[str]) -> dict[str, dict[str, list[int]]]:
    """Map each reaction to its keywords, and each keyword to the indices of its `sentences`.

    A keyword is named by its most frequent form.
    """
    uses = defaultdict(list)
    texts = [sentence.casefold().replace("-", " ") for sentence in sentences]
    has_term = pc.match_substring_regex(pa.array(texts, pa.string()), _TERM_PREFILTER)
    for row in pc.indices_nonzero(has_term).to_pylist():
        for term in _TERM.findall(texts[row]):
            uses[REACTION_BY_TERM[term], _KEYWORD_INDEX_BY_TERM[term]].append((term, row))
    reactions: dict[str, dict[str, list[int]]] = defaultdict(dict)
    for (reaction, _), terms_and_rows in uses.items():
        ((keyword, _),) = Counter(term for term, _ in terms_and_rows).most_common(1)
        reactions[reaction][keyword] = sorted({row for _, row in terms_and_rows})
    return reactions


def get_named_reaction(text: str) -> str | None:
    """Return the reaction that `text` names, in any form of that name, such as "bored"."""
    term = text.casefold()
    reaction = REACTION_BY_TERM.get(term)
    if reaction and _KEYWORD_INDEX_BY_TERM[term] == _KEYWORD_INDEX_BY_TERM.get(reaction):
        return reaction
    return term if term in REACTION_BY_TERM.values() else None
