"""The terms that name masking keeps: peoples, places, faiths, periods, and `keep_terms`.

theme_terms.txt is derived from WordNet, and not_names.txt adds genres and frequent words.
"""

from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from bookdim_pipeline.reviews.words import WORD

NOT_NAMES = frozenset(Path(__file__).with_name("not_names.txt").read_text("utf-8").split())
# A place or a people follows one of these words in a third of its uses, and a character seldom does.
THEME_CUES = frozenset(("in", "the", "a", "an"))
MIN_CUE_FRACTION = 0.1
MAIN_CHARACTER_USE_COUNT = 20


class ThemeTerms(NamedTuple):
    """Case-folded terms."""

    user_terms: frozenset[str]  # the entries of `keep_terms`
    words: frozenset[str]  # never detected as names
    # For a word that may also be a character, such as "Alaska" or "West": the number of uses from
    # which it is kept only if enough of them follow one of `THEME_CUES`.
    use_limit_by_word: Mapping[str, int]
    pairs: frozenset[tuple[str, str]]  # adjacent words of a term such as "Middle Ages"

    def is_theme(self, word: str, use_count: int, cue_count: int) -> bool:
        """Return whether `word` is kept, if `cue_count` of its uses follow one of `THEME_CUES`."""
        folded_word = word.casefold()
        if folded_word in self.words:
            return True
        use_limit = self.use_limit_by_word.get(folded_word)
        return use_limit is not None and (
            use_count < use_limit or cue_count >= MIN_CUE_FRACTION * use_count
        )


def _read_sections() -> list[list[str]]:
    """Return the terms under each bracketed heading of theme_terms.txt."""
    text = Path(__file__).with_name("theme_terms.txt").read_text("utf-8")
    return [section.splitlines()[1:] for section in text.split("\n[")[1:]]


@cache
def load_theme_terms(*keep_terms: str) -> ThemeTerms:
    """Return the listed terms together with `keep_terms`."""
    faiths_and_periods, peoples_and_places, personal_names = _read_sections()
    user_terms = frozenset(term.casefold() for term in keep_terms)
    phrases = map(WORD.findall, [*faiths_and_periods, *peoples_and_places, *user_terms])
    return ThemeTerms(
        user_terms,
        NOT_NAMES.union(faiths_and_periods, user_terms),
        dict.fromkeys(peoples_and_places, MAIN_CHARACTER_USE_COUNT)
        | dict.fromkeys(personal_names, 0),
        frozenset(pair for words in phrases for pair in pairwise(words)),
    )
