"""Word tokenization for any script, and word frequencies by language."""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import chain

import regex

# Chinese and Japanese have no spaces between words. LETTER and WORD exclude their characters.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー"
LETTER = rf"[[\p{{L}}\p{{M}}]--[{UNSPACED}]]"
WORD = regex.compile(rf"({LETTER}+)", regex.V1)
UNSPACED_RUN = regex.compile(rf"[{UNSPACED}]+")
_WORDFREQ_CODES = {"no": "nb", "nn": "nb", "hr": "sh", "sr": "sh", "bs": "sh", "tl": "fil"}


@cache
def load_word_frequencies(language: str) -> dict[str, float]:
    """Return the frequency of each case-folded word that has at least one use per million.

    The result is empty if wordfreq has no list for `language`.
    """
    import wordfreq  # deferred for start-up time

    language = _WORDFREQ_CODES.get(language, language)
    if language not in wordfreq.available_languages("small"):
        return {}
    return dict(wordfreq.get_frequency_dict(language, "small"))


def count_words(text: str) -> Counter[str]:
    """Count the matches of `WORD`. A token of only ASCII letters skips the regex, for speed."""
    word_counts: Counter[str] = Counter()
    for token, token_count in Counter(text.split()).items():
        for word in [token] if token.isascii() and token.isalpha() else WORD.findall(token):
            word_counts[word] = word_counts.get(word, 0) + token_count
    return word_counts


def count_document_frequencies(words_by_text: Iterable[Iterable[str]]) -> Counter[str]:
    """Return the number of texts that contain each word."""
    return Counter(chain.from_iterable(map(set, words_by_text)))


def list_character_ngrams(text: str, lengths: range) -> list[str]:
    """Return the n-grams of each size in `lengths`, from the Chinese and Japanese in `text`."""
    return [
        run[start : start + length]
        for run in UNSPACED_RUN.findall(text)
        for length in lengths
        for start in range(len(run) - length + 1)
    ]
