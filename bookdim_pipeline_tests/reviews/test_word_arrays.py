from itertools import pairwise, product

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from bookdim_pipeline.reviews.word_arrays import WordArray
from bookdim_pipeline.reviews.words import WORD

TEXTS = st.lists(st.text(st.sampled_from("aB ,’é叶😀\n\0") | st.characters(codec="utf-8")))


@given(TEXTS)
def test_words_equal_the_matches_of_the_word_pattern(texts):
    words = WordArray(pa.array(["sliced off", *texts])[1:])
    assert [
        [words.vocabulary[word_id] for word_id in words.ids[start:end]]
        for start, end in pairwise(words.offsets)
    ] == list(map(WORD.findall, texts))


@given(TEXTS)
def test_replace_words_equals_substitution(texts):
    words = WordArray(pa.array(texts, pa.string()))
    replaced_texts = words.replace_words(np.arange(len(words.ids)), "_")
    assert replaced_texts.to_pylist() == [WORD.sub("_", text) for text in texts]


def test_large_vocabulary_keeps_one_id_for_each_word():
    vocabulary = ["".join(letters) for letters in product("abcdefgé", repeat=5)]
    words = WordArray(pa.array([" ".join(vocabulary)] * 2))
    assert words.vocabulary == vocabulary
    assert words.ids.tolist() == [*range(len(vocabulary))] * 2


def test_pair_does_not_span_texts_or_sentences():
    words = WordArray(pa.array(["NEW York, new. York new", "York"]))
    is_match = words.match_pairs(frozenset({("new", "york")}))
    assert is_match.tolist() == [True, True, False, False, False, False]
