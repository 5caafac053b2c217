"""WordPiecePacker's output must equal that of the tokenizers library."""

from itertools import chain

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import normalizers

from bookdim_pipeline.core.config import DEFAULT_MODEL
from bookdim_pipeline.embedding import tokenization
from bookdim_pipeline.embedding.model import ModelFiles
from bookdim_pipeline.embedding.model_files import find_model
from bookdim_pipeline.embedding.tokenization import load_calibration_texts, load_tokenizer
from bookdim_pipeline.embedding.wordpiece import TABULATED_CODE_POINTS, WordPiecePacker
from bookdim_pipeline_tests.helpers import REVIEW

FRAGMENTS = [
    *["the", "Unputdownable", "naïve", "ΟΔΟΣ", "İ", "ß", "книга", "한국어", "漢字", "かな", "😀"],
    *["a" * 100, "a" * 101, "##ing", "[SEP]", "[sep]", "don't", "…", "\u0301", "\u302e", "\u1b44"],
    *[" ", " ", " ", "\n", "\t", "\xa0", "\x00", "\x85", "\u200b", "\ufffd"],
]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=20).map("".join)


def build_packer(tokenizer, directory, token_limit=12):
    tokenizer.save(str(directory / "tokenizer.json"))
    return WordPiecePacker(ModelFiles("e5-small-v2", directory, ""), token_limit)


@pytest.fixture(scope="module", params=["uncased", "cased"])
def packer(request, tmp_path_factory):
    """A packer with the default model's vocabulary and the prompt "query: "."""
    tokenizer = load_tokenizer(find_model(DEFAULT_MODEL))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=request.param == "uncased")
    packer = build_packer(tokenizer, tmp_path_factory.mktemp("tokenizer"))
    assert packer.uses_kernel
    assert packer.prompt == "query: "
    return packer


def assert_matches_library(packer, texts):
    packed = packer.pack(texts)
    encodings = packer.tokenizer.encode_batch_fast([packer.prompt + text for text in texts])
    rows = [encoding.ids for encoding in encodings]
    expected = [row[:-1][: packer.token_limit - 1] + row[-1:] for row in rows]
    assert [row.tolist() for row in np.split(packed.ids, packed.starts[1:])] == expected
    assert packed.lengths.tolist() == [len(row) for row in expected]
    assert packed.truncated.tolist() == [len(row) > packer.token_limit for row in rows]


@settings(max_examples=300)
@given(batch=st.lists(texts, min_size=1, max_size=6))
@example(batch=["", *FRAGMENTS, *("a " * count for count in range(6, 11))])
@example(batch=["a " * 7 + "unputdownable", "a " * 7 + "unputdownable😀", "a " * 8 + "\x00 "])
def test_random_texts_match_library(packer, batch):
    assert_matches_library(packer, batch)


def test_every_tabulated_character_matches_library(packer):
    characters = map(chr, chain(*TABULATED_CODE_POINTS))
    assert_matches_library(packer, [f"{c}he{c}\u0301{c} {c}" for c in characters])


def test_reviews_match_library_at_the_default_limit(packer, monkeypatch):
    monkeypatch.setattr(packer, "token_limit", 128)
    assert_matches_library(packer, load_calibration_texts())


def test_only_unsupported_texts_fall_back_to_the_library(packer, monkeypatch):
    calls = []
    pack = tokenization.Packer.pack
    monkeypatch.setattr(
        tokenization.Packer, "pack", lambda self, texts: calls.append(texts) or pack(self, texts)
    )
    packer.pack([REVIEW, "漢字", "“Naïve” книга 😀", "a [SEP]"])
    assert calls == [["漢字", "a [SEP]"]]


@pytest.mark.parametrize(
    "modify",
    [
        pytest.param(lambda t: setattr(t, "normalizer", normalizers.NFKC()), id="normalizer"),
        pytest.param(lambda t: t.add_tokens(["page turner"]), id="normalized_added_token"),
    ],
)
def test_other_tokenizers_use_the_library(tmp_path, modify):
    tokenizer = load_tokenizer(find_model(DEFAULT_MODEL))
    modify(tokenizer)
    packer = build_packer(tokenizer, tmp_path)
    assert not packer.uses_kernel
    assert_matches_library(packer, ["A Page Turner", "ﬁne"])
