"""Classifies a query's title and author as an exact, approximate or failed match of a book."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from os.path import commonprefix

# Lower-case Cyrillic and Greek letters, and the Latin letters that they or their capitals resemble.
HOMOGLYPHS = ("авекмнорстухіјѕԁαβεζηικμνορτυχ", "abekmhopctyxijsdabezhikmnoptyx")
# Word frequencies are on the Zipf scale: log10 of the occurrences per billion words.
MIN_REAL_WORD_ZIPF = 2.3  # "wnd" has 2.0 and "circe" 2.4.
MAX_MISSPELLING_ZIPF = 3.1  # "teh" and "thier" have 3.0.
MIN_MISSPELLING_ZIPF_DIFFERENCE = 2.5
MIN_COMMON_WORD_ZIPF = 3.7
MIN_FUNCTION_WORD_ZIPF = 6.5  # "of", "and" and "the" have more.
MIN_TYPO_TITLE_LENGTH = 5
MIN_TWO_TYPOS_TITLE_LENGTH = 16
MIN_TYPO_SURNAME_LENGTH = 5
MAX_SUGGESTION_EDITS = 3

_HOMOGLYPH_TABLE = str.maketrans(*HOMOGLYPHS)
_ARTICLE = re.compile(r"^(the|an?) |, (the|an?)$")
_SUBTITLE_SEPARATOR = re.compile(r": |; |, or,? | [-–—] | [(\[]")
_DESCRIPTIVE_SUBTITLE = re.compile(
    r"^(an?|or|how|why|what|my|on|being|stories|poems|essays|the (story|life))\b|(\S+ ){4}"
)
_DERIVATIVE_SUBTITLE = re.compile(
    r"\b(graphic|companion|movie|film|cookbook|journal|workbook|study guide|ultimate guide|(un)?official|summary|sequel|prequel"
    r"|novella|short story|screenplay|script|adapt\w+|young readers?|colou?ring|collection|manga"
    r"|comic|part|volume|vol|book|continues|returns?|trilogy|omnibus|box(ed)? set)\b|\d\W*$| [-/] "
)
_NUMBER = re.compile(r".*\d.*|[ivx]+")


class TitleRelation(IntEnum):
    """How a query title relates to a book's title, from the strongest evidence to none."""

    SAME = 0  # They differ at most by a subtitle that describes the book.
    MAIN_TITLE = 1  # One has a subtitle that may name a volume of a franchise.
    TYPO = 2
    SIMILAR = 3  # They are close enough for a suggestion, but may be different books.
    DIFFERENT = 4


@dataclass(frozen=True)
class Title:
    """A title in lower case, without accents, series suffix or edition notes."""

    text: str

    @cached_property
    def words(self) -> list[str]:
        """The words, without a leading or trailing article."""
        return split_words(_ARTICLE.sub("", self.text)) or split_words(self.text)

    @property
    def article(self) -> str | None:
        """The leading or trailing article, with "a" for "an"."""
        match = _ARTICLE.search(self.text)
        return match[0].strip(", n") if match else None

    @cached_property
    def key(self) -> str:
        return fold_homoglyphs("".join(self.words))

    @cached_property
    def main(self) -> "Title":
        """The title without its subtitle."""
        return Title(_SUBTITLE_SEPARATOR.split(self.text, 1)[0] or self.text)

    @cached_property
    def subtitle(self) -> str:
        return "".join(_SUBTITLE_SEPARATOR.split(self.text, 1)[1:])


def split_words(text: str) -> list[str]:
    return re.findall(r"(?:[^\W_]|[+#])+", re.sub("['’]", "", text).replace("&", " and "))


def fold_homoglyphs(text: str) -> str:
    return text.translate(_HOMOGLYPH_TABLE)


def normalize_query_text(text: str) -> str:
    """Collapse white space, and convert the homoglyphs of a mostly Latin `text` to Latin."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    latin_text = "".join(c if c.isascii() else fold_homoglyphs(c.lower()) for c in text)
    has_other_letters = re.search("[\u0370-\u052f]", latin_text)
    return latin_text if re.search("[A-Za-z]", text) and not has_other_letters else text


def compare_titles(
    query_title: Title, title: Title, language: str | None, has_same_author: bool
) -> TitleRelation:
    """Classify `query_title` against `title`, which is in `language`."""
    pairs = [(query_title, title, TitleRelation.SAME)]
    if title.subtitle:
        pairs.append((query_title, title.main, _classify_subtitle(title)))
    if query_title.subtitle:
        # A query subtitle that the book lacks often marks a sequel, as in "Dune: House Atreides".
        relation = _classify_subtitle(query_title)
        is_certain = relation == TitleRelation.SAME and has_same_author
        pairs.append((query_title.main, title, relation if is_certain else TitleRelation.SIMILAR))
        pairs.append((query_title.main, title.main, TitleRelation.SIMILAR))

    def compare_pair(
        first_title: Title, second_title: Title, relation: TitleRelation
    ) -> TitleRelation:
        if first_title.key == second_title.key:
            # Without the author, "A Stranger" and "The Stranger" may be different books.
            has_other_article = {first_title.article, second_title.article} == {"a", "the"}
            return TitleRelation.SIMILAR if has_other_article and not has_same_author else relation
        if relation == TitleRelation.SAME and _is_typo(
            first_title, second_title, language, has_same_author
        ):
            return TitleRelation.TYPO
        max_distance = min(1 + len(first_title.key) // 8, MAX_SUGGESTION_EDITS)
        is_close = (
            compute_edit_distance(first_title.key, second_title.key, max_distance) <= max_distance
        )
        return TitleRelation.SIMILAR if is_close else TitleRelation.DIFFERENT

    return min(compare_pair(*pair) for pair in pairs)


def _classify_subtitle(title: Title) -> TitleRelation:
    """Return the relation between `title` and the same title without its subtitle or note."""
    subtitle = title.subtitle
    if _DERIVATIVE_SUBTITLE.search(subtitle):
        return TitleRelation.SIMILAR
    is_note = title.text.removeprefix(title.main.text).startswith((" (", " [", ", or"))
    if is_note or _DESCRIPTIVE_SUBTITLE.search(subtitle):
        return TitleRelation.SAME
    return TitleRelation.MAIN_TITLE if len(subtitle.split()) > 2 else TitleRelation.SIMILAR


def _is_typo(query_title: Title, title: Title, language: str | None, has_same_author: bool) -> bool:
    """Return whether `query_title` is `title` with one or two misspelled words."""
    words = title.words
    if title.article == "the" and not query_title.article and len(query_title.words) > len(words):
        words = ["the", *words]
    min_length = MIN_TYPO_TITLE_LENGTH - 2 * has_same_author
    if len(title.key) < min_length or len(query_title.words) != len(words):
        return False
    pairs = [pair for pair in zip(query_title.words, words, strict=True) if pair[0] != pair[1]]
    max_edits = 1 + (len(title.key) >= MIN_TWO_TYPOS_TITLE_LENGTH)
    if sum(compute_edit_distance(*pair, max_edits) for pair in pairs) > max_edits:
        return False
    return all(
        _is_misspelling(query_word, word, language, has_same_author, len(words))
        for query_word, word in pairs
    )


def _is_misspelling(
    query_word: str, word: str, language: str | None, has_same_author: bool, word_count: int
) -> bool:
    """Return whether `query_word` is a probable misspelling of `word`.

    A frequent word is not a typo, even if authors match: Hunting Adeline is not Haunting Adeline.
    """
    # One digit, numeral or ideograph distinguishes the volumes of a series.
    is_ideographic = any(unicodedata.east_asian_width(c) == "W" for c in word)
    if is_ideographic or len(word) < 2 or _NUMBER.fullmatch(word):
        return False
    is_transposition = sorted(query_word) == sorted(word)
    is_repetition = _collapse_repeats(query_word) == _collapse_repeats(word)
    is_plural = word_count > 2 and query_word.removesuffix("s") == word.removesuffix("s")
    if has_same_author and (is_transposition or is_repetition or is_plural):
        return True
    query_zipf = _get_zipf_frequency(query_word, language)
    zipf = _get_zipf_frequency(word, language)
    if word_count == 1 and not (has_same_author or is_repetition):
        # A one-word title is often a rare name, as Hamnet is beside Hamlet.
        return query_zipf == 0 and (is_transposition or len(query_word) != len(word))
    if has_same_author and query_zipf < min(MIN_COMMON_WORD_ZIPF, zipf):
        return True
    may_be_misspelled = query_zipf < MAX_MISSPELLING_ZIPF or zipf >= MIN_FUNCTION_WORD_ZIPF
    is_much_rarer = zipf - query_zipf >= MIN_MISSPELLING_ZIPF_DIFFERENCE
    return query_zipf < MIN_REAL_WORD_ZIPF or (may_be_misspelled and is_much_rarer)


def _collapse_repeats(word: str) -> str:
    return re.sub(r"(.)\1+", r"\1", word)


def _get_zipf_frequency(word: str, language: str | None) -> float:
    """Return the higher of the word's frequencies in English and `language`, or 0 if absent."""
    frequency = max(_load_frequencies(code).get(word, 1e-9) for code in {"en", language or "en"})
    return round(math.log10(frequency) + 9, 2)


@cache
def _load_frequencies(language: str) -> dict[str, float]:
    import wordfreq  # deferred for start-up time

    is_available = language in wordfreq.available_languages()
    return wordfreq.get_frequency_dict(language) if is_available else {}


def is_same_author(query_author: str, author: str) -> bool:
    """Return whether two normalized author fields have a name in common.

    A surname alone, initials, a typo in the surname and "surname, given name" are accepted.
    """
    return any(
        _is_same_person(query_name, name)
        for query_name in _split_names(query_author)
        for name in _split_names(author)
    )


def _split_names(author_text: str) -> Iterable[list[str]]:
    """Yield the words of each name that `field` may hold, with the surname last."""
    author_text = fold_homoglyphs(author_text)
    for person in re.split(r";|&| and | with |/", author_text):
        parts = [words for part in person.split(",") if (words := split_words(part))]
        if len(parts) == 2:
            yield parts[1] + parts[0]
        yield from (words for words in parts if len(words) > 1 or len(parts) == 1)


def _is_same_person(first_words: list[str], second_words: list[str]) -> bool:
    if sorted(first_words) == sorted(second_words) or "".join(first_words) == "".join(second_words):
        return True
    max_edits = int(max(len(first_words[-1]), len(second_words[-1])) >= MIN_TYPO_SURNAME_LENGTH)
    if min(len(first_words), len(second_words)) == 1:
        return first_words[-1] == second_words[-1]
    if compute_edit_distance(first_words[-1], second_words[-1], max_edits) > max_edits:
        return False
    shorter_name, longer_name = sorted((first_words[0], second_words[0]), key=len)
    is_abbreviation = longer_name.startswith(
        shorter_name[:3] if len(shorter_name) > 3 else shorter_name[0]
    )
    return is_abbreviation or compute_edit_distance(shorter_name, longer_name, 1) <= (
        len(shorter_name) > 3
    )


def compute_edit_distance(first_text: str, second_text: str, limit: int) -> int:
    """Return the optimal string alignment distance, or `limit` + 1 if it exceeds `limit`."""
    prefix_length = len(commonprefix([first_text, second_text]))
    first_text = first_text[prefix_length:]
    second_text = second_text[prefix_length:]
    if not first_text or not second_text or abs(len(first_text) - len(second_text)) > limit:
        return min(abs(len(first_text) - len(second_text)), limit + 1)
    if limit == 0:
        return 1
    offsets = [(1, 1), (0, 1), (1, 0), *([(2, 2)] if first_text[:2] == second_text[1::-1] else [])]
    return 1 + min(
        compute_edit_distance(first_text[i:], second_text[j:], limit - 1) for i, j in offsets
    )
