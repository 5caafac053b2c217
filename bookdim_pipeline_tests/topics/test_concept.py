"""Matching a concept, testing its shares, and the concept command."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bookdim_pipeline import api
from bookdim_pipeline.queries import concept_index, concept_shares
from bookdim_pipeline.settings.file import save_options
from bookdim_pipeline.topics.concept_matching import (
    MIN_MATCH_SCORE,
    ConceptMatcher,
    index_words,
    split_alternatives,
)
from bookdim_pipeline_tests.cli.runner import invoke_cli
from bookdim_pipeline_tests.helpers import extract_fixture, read_frame, rerun_and_get_rebuilt_tables
from bookdim_pipeline_tests.topics.test_topics import NAVY, embed_by_subject


@pytest.mark.parametrize(
    ("concept", "sentences", "expected"),
    [
        ("the bread", ["Such recipes!", NAVY, "It is.", "Bread."], [True, False, False, True]),
        ("world-building", ["Building a world.", "The world.", "Worlds."], [True, False, False]),
        ("翻译", ["这个翻译很好。", "这本书很好。"], [True, False]),
        ("bored", ["Rather dull.", "So funny."], [True, False]),
        ("of the", ["Best of the year.", "No."], [False, False]),
    ],
)
def test_sentences_match_by_meaning_or_by_all_words(concept, sentences, expected):
    words = index_words(sentences, "en")
    matcher = ConceptMatcher(concept, "en")
    scores = matcher.score_sentences(sentences, sentences, words, embed_by_subject)
    assert (scores >= MIN_MATCH_SCORE).tolist() == expected


def test_alternatives_are_split_at_or_and_at_a_bar():
    assert split_alternatives("horror  story or gore|? | terror") == [
        "horror story",
        "gore",
        "terror",
    ]


def generate_reviews(rng, effect):
    """Return three books' reviews. The first book's are longer, and long reviews match more."""
    book_ids = np.repeat(["a", "b", "c"], 100)
    lengths = np.exp(rng.normal(5 + 0.8 * (book_ids == "a"), 0.7)).astype(int)
    is_match = rng.random(300) < 1 - np.exp(-lengths / 1000) + effect * (book_ids == "c")
    return pd.DataFrame(
        {"book_id": book_ids, "title": book_ids, "length": lengths, "is_match": is_match}
    )


def test_books_differ_by_a_true_effect_but_not_by_review_length():
    rng = np.random.default_rng(0)
    null_results = [concept_shares.compare_books(generate_reviews(rng, 0), rng) for _ in range(60)]
    assert np.mean([rows[0]["overall_p"] < 0.05 for rows in null_results]) <= 0.1
    rows = concept_shares.compare_books(generate_reviews(rng, 0.5), rng)
    assert rows[0]["overall_p"] < 0.001 and rows[2]["difference"] == "higher"


def test_groups_are_compared_within_books():
    rng = np.random.default_rng(0)
    p_values = []
    for _ in range(100):
        reviews = generate_reviews(rng, 0.6)
        is_second_group = rng.random(300) < np.where(reviews["book_id"] == "c", 0.9, 0.1)
        reviews["group"] = pd.Categorical.from_codes(is_second_group.astype(int), ["x", "y"])
        pooled_x, pooled_y, *book_rows = concept_shares.compare_groups(reviews, rng)
        assert pooled_y["share"] > pooled_x["share"] + 0.2 and pooled_y["book_id"] is None
        p_values.append(pooled_y["overall_p"])
    assert np.mean(np.array(p_values) < 0.05) <= 0.09
    assert [row["book_id"] + row["group"] for row in book_rows] == [
        "ax",
        "ay",
        "bx",
        "by",
        "cx",
        "cy",
    ]


def test_command_reports_shares_and_sentences_and_keeps_its_vectors(data_directory, monkeypatch):
    reviews = read_frame(data_directory, "selected_reviews")
    has_word = reviews["review_text"].str.contains("recipes")
    word_counts = has_word.groupby(reviews["book_id"]).sum().sort_values()
    book_ids = word_counts.index[[-1, 0]].tolist()
    arguments = ["concept", "the recipes", *book_ids, "--out", data_directory.root]
    first, second = json.loads(invoke_cli(*arguments, "--format", "json").stdout)
    assert (first["book_id"], first["difference"]) == (book_ids[0], "higher")
    assert first["review_count"] == (reviews["book_id"] == book_ids[0]).sum()
    assert first["match_count"] >= word_counts.iloc[-1] > second["match_count"]
    assert first["share_low"] < first["share"] < first["share_high"]
    text = invoke_cli(*arguments).stdout
    assert "the books differ" in text and first["quotes"][0] in text
    assert "4 stars and more" in invoke_cli(*arguments, "--by", "stars").stdout
    assert first["quotes"][0] in invoke_cli(*arguments, "--sentences").stdout
    assert "book_topics" in rerun_and_get_rebuilt_tables(
        data_directory, topic_books=2, only="entropy", quotes=False
    )
    monkeypatch.setattr(concept_index, "embed_texts", None)
    monkeypatch.setattr(concept_index, "split_book", None)
    shares = api.measure_concept("the recipes", *book_ids, folder=data_directory.root)
    assert shares["share"][0] == first["share"] and shares["quotes"][0] == []
    with pytest.raises(api.BookdimError, match="quotes is false"):
        api.measure_concept("the recipes", folder=data_directory.root, sentences=True)


def test_spoilers_are_counted_but_quoted_only_on_request(data_directory, monkeypatch):
    table_class = type(data_directory.get_table("selected_reviews"))
    read_books = table_class.read_books

    def read_spoilers(*arguments):
        frame = read_books(*arguments).to_pandas()
        frame.loc[:1, "review_text"] = ["The recipes were fine.", "The cook dies for her recipes."]
        return pa.table(frame[:2].assign(spoiler=[True, False]))

    monkeypatch.setattr(table_class, "read_books", read_spoilers)
    options = {"folder": data_directory.root, "max_books": 1}
    shares = api.measure_concept("recipes", **options)
    assert (shares["match_count"][0], shares["quotes"][0]) == (2, [])
    assert api.measure_concept("recipes", sentences=True, **options).empty
    assert len(api.measure_concept("recipes", sentences=True, spoilers=True, **options)) == 2


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (" ?", {}, "must have a word"),
        ("plot " * 50, {}, "at most 200 characters"),
        ("plot", {"split": 3}, "requires --by"),
        ("plot", {"by": "mood"}, "one of stars, period"),
        ("plot", {"max_books": 0}, "at least 1"),
    ],
)
def test_invalid_concept_raises_descriptive_error(completed_run, text, options, message):
    with pytest.raises(api.BookdimError, match=message):
        api.measure_concept(text, folder=completed_run.root, **options)


@pytest.mark.parametrize("version", [2, 4])
def test_concept_opens_earlier_formats(tmp_path, version):
    data_directory = extract_fixture(tmp_path, version)
    save_options(data_directory, {"model": str(tmp_path / "model")})
    shares = api.measure_concept("the recipes", folder=data_directory.root, max_books=2, by="stars")
    assert shares["title"][0] == "all 2 books" and shares["review_count"].min() > 0
