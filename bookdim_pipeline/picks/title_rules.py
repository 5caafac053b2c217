"""What titles reveal: omnibuses, adaptations, companions and the writing script."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.core.types import Row

type TitleKey = tuple[str | None, str]  # An author, and a normalized title or series.

FAMOUS_BOOK_COUNT = 1000
MAX_NAME_WORDS = 6
_SERIES_SUFFIX = re.compile(r"\s*\([^()]*\)$")
_OMNIBUS_SEPARATOR = re.compile(r"\s*/\s*|; | & | and ")
_WORD = re.compile(r"[^\W_]+")
_ADAPTATION = re.compile(
    r"(?i)[:(,].*\b(graphic novels?|comic book|the manga|adaptation|screenplay|parody|companion"
    r"|marvel illustrated|illustrated classic\w*)\b|\bunofficial\b|\bcompanion to\b|^manga classics"
)


def normalize_title(title: str) -> str:
    return _SERIES_SUFFIX.sub("", title).lower().removeprefix("the ")


def list_identity_keys(book: Row) -> set[TitleKey]:
    """Return the keys by which an omnibus can name `book`: its title, and its series."""
    names = filter(None, (book["title"], book["series"]))
    return {(book["author"], normalize_title(name)) for name in names}


def list_contained_keys(book: Row) -> set[TitleKey]:
    """Return the keys of the books that `book` repeats, if it is an omnibus or another edition."""
    title = normalize_title(book["title"] or "")
    if book["series_position"] is not None:  # A numbered volume is a single book.
        return set()
    parts = map(normalize_title, _OMNIBUS_SEPARATOR.split(title))
    return {(book["author"], name) for name in (title, *parts)}


def find_redundant_books(books: Mapping[int, Row]) -> dict[int, list[int]]:
    """Map each index of `books` to the indices of the other books that repeat it."""
    indices_by_key = defaultdict(list)
    for index, book in books.items():
        for key in list_contained_keys(book):
            indices_by_key[key].append(index)
    return {
        index: sorted(
            {other for key in list_identity_keys(book) for other in indices_by_key.get(key, ())}
            - {index}
        )
        for index, book in books.items()
    }


def classify_scripts(titles: Sequence[str]) -> NDArray[np.intp]:
    """Return a number for each title that is equal for titles whose first letter is of one script."""

    def get_script(title: str) -> str:
        first_letter = next(filter(str.isalpha, title), "a")
        script = unicodedata.name(first_letter, "LATIN").split()[0]
        return "CJK" if script in ("HIRAGANA", "KATAKANA") else script

    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(get_script(title), len(numbers)) for title in titles])


def mark_spin_offs(titles: Sequence[str], famous_books: Sequence[Row]) -> NDArray[np.bool_]:
    """Mark the `titles` of adaptations, and those that name one of `famous_books`.

    A book is named by its title, series or author. One word alone is too ambiguous to count.
    """
    famous_names = {
        words
        for book in famous_books
        for name in (book["title"], book["series"], book["author"])
        if len(words := tuple(_WORD.findall(normalize_title(name or "")))) > 1
    }
    first_bigrams = {name[:2] for name in famous_names}

    def is_spin_off(title: str) -> bool:
        words = tuple(_WORD.findall(title.lower()))
        return bool(_ADAPTATION.search(title)) or any(
            words[start : start + length] in famous_names
            for start in range(len(words) - 1)
            if words[start : start + 2] in first_bigrams
            for length in range(2, MAX_NAME_WORDS + 1)
        )

    return np.fromiter(map(is_spin_off, titles), bool, len(titles))
