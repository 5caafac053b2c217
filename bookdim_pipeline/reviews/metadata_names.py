"""Finds a book's title and its author's full name in review texts.

The search uses `str.find`, because compiling a pattern for each book would cost more than all the
rest of its masking.
"""

from collections.abc import Collection, Iterator

import regex

from bookdim_pipeline.reviews.words import LETTER, WORD

_TITLE_SEPARATOR = regex.compile(r"\s*(?:[:()（）：]|,? #[\d.-]+| - )\s*")
_ARTICLE = regex.compile(r"^(?:the|an?) ", regex.IGNORECASE)
_ALPHANUMERIC_RUN = regex.compile(r"[\p{L}\p{M}\d]+")
_RUN_SEPARATOR = regex.compile(r"\P{Alnum}{0,3}")
_LETTER = regex.compile(LETTER, regex.V1)
_TITLE_POSITION = regex.compile(r'(?<=[\p{Ll},;] |["“])')  # within a sentence, or after a quote


def _convert_to_lower_case(text: str) -> str:
    return text.replace("İ", "i").lower()  # İ is the only character whose lower case is longer


def _iter_spans(text: str, runs: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the spans of `text` that consist of `runs`, with at most 3 symbols between two."""
    start = -1
    while (start := text.find(runs[0], start + 1)) >= 0:
        end = start + len(runs[0])
        for run in runs[1:]:
            end = _RUN_SEPARATOR.match(text, end).end()
            if not text.startswith(run, end):
                break
            end += len(run)
        else:
            if not _LETTER.match(text, end):
                yield start, end


class _Name:
    """A title, a part of a title, or an author."""

    def __init__(self, name: str) -> None:
        self.name = name.strip()
        name = _ARTICLE.sub("", name)
        self.runs = _ALPHANUMERIC_RUN.findall(_convert_to_lower_case(name))
        # One word, such as "It" or "The Road", matches only where it is written as a title.
        self._is_cased_word = " " not in name and name.lower() != name.upper()
        self._cased_runs = [_ALPHANUMERIC_RUN.findall(n) for n in (name.capitalize(), name.upper())]

    def iter_matches(self, text: str, lower_case_text: str) -> Iterator[tuple[int, int]]:
        """Yield the spans of the name in `text`, both with and without a preceding article."""
        if not self._is_cased_word:
            for start, end in _iter_spans(lower_case_text, self.runs):
                for article in ("", "the ", "a ", "an "):
                    if lower_case_text.endswith(article, 0, start):
                        yield start - len(article), end
            return
        for runs in self._cased_runs:
            for start, end in _iter_spans(text, runs):
                if text.endswith(("The ", "the "), 0, start):
                    yield start - len("the "), end
                if _TITLE_POSITION.match(text, start) or text.startswith(" by ", end):
                    yield start, end


class MetadataNames:
    """The title, its first three parts and the author, except those in the folded `keep_terms`."""

    def __init__(self, title: str | None, author: str | None, keep_terms: Collection[str]) -> None:
        title_parts = _TITLE_SEPARATOR.split(title or "")
        names = [title or "", *title_parts[:3], author or ""]
        if author and author.count(",") == 1:
            names.append(" ".join(reversed(author.split(","))))
        self._names = [
            _Name(name)
            for name in sorted(dict.fromkeys(names), key=len, reverse=True)
            if _ALPHANUMERIC_RUN.search(_ARTICLE.sub("", name))
            and name.casefold() not in keep_terms
            and _ARTICLE.sub("", name).casefold() not in keep_terms
        ]
        short_title = _ARTICLE.sub("", title_parts[0])
        # The words of the author's name, and a one-word title, are names on their own too.
        self.words: list[str] = WORD.findall(
            f"{author or ''} {'' if ' ' in short_title else short_title}"
        )

    def replace_names(self, text: str, replacement: str) -> tuple[str, list[str]]:
        """Return `text` with `replacement` for each name, and the names that were found.

        Of overlapping matches, the first is replaced, and then the one of the longest name.
        """
        lower_case_text = _convert_to_lower_case(text)
        matches = [
            (start, index, end)
            for index, name in enumerate(self._names)
            if name.runs[-1] in lower_case_text
            for start, end in name.iter_matches(text, lower_case_text)
            if not (start and _LETTER.match(text, start - 1))
        ]
        if not matches:
            return text, []
        kept_parts = []
        found_names = []
        offset = 0
        for start, index, end in sorted(matches):
            if start >= offset:
                kept_parts.append(text[offset:start])
                found_names.append(self._names[index].name)
                offset = end
        return replacement.join([*kept_parts, text[offset:]]), found_names
