import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bookdim_pipeline import api
from bookdim_pipeline.core.budget import Budget
from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.embedding.encoder_table import load_encoder_spec
from bookdim_pipeline.embedding.vector_cache import VectorCache, hash_texts
from bookdim_pipeline.topics import extraction, linking
from bookdim_pipeline.topics.candidates import BookSentences
from bookdim_pipeline.topics.extraction import find_topics
from bookdim_pipeline.topics.reactions import find_reactions
from bookdim_pipeline.topics.sentences import is_quotable, split_reviews
from bookdim_pipeline.topics.tables import TopicTableBuilder
from bookdim_pipeline.topics.tone import GENERIC_SENTENCES
from bookdim_pipeline_tests.helpers import read_frame, rerun_and_get_rebuilt_tables

NAVY = "The naval battles in Salt Road were told with great care."
BREAD = "The recipes made me hungry for fresh bread and butter."
FLAGGED_SPOILER = "The lighthouse keeper hid the recipes for bread and butter."
UNFLAGGED_SPOILER = "The cook dies among her recipes and her fresh bread."


SUBJECTS = ("naval|battle|care|fleet", "recipe|bread|butter|hungry|fresh|cook", "murder|detective")


def embed_by_subject(texts):
    """Return the axis of each text's subject, if it has one, with noise that its hash seeds."""
    vectors = np.array(
        [np.random.default_rng(key).normal(0, 0.03, 64) for key in hash_texts(texts)]
    )
    for vector, text in zip(vectors, texts, strict=True):
        vector[: len(SUBJECTS)] += [bool(re.search(pattern, text)) for pattern in SUBJECTS]
    return normalize_rows(vectors).astype(np.float32)


def extract_topics(texts, stars):
    reviews = pd.DataFrame({"book_id": "b", "review_text": texts, "embedded_text": texts})
    reviews = reviews.assign(rating=stars, spoiler=[FLAGGED_SPOILER in text for text in texts])
    return find_topics([BookSentences(reviews, "Salt Road", "Ada Invented")], embed_by_subject)


def test_synthetic_topics_are_recovered_with_statistics_and_without_spoilers():
    texts = [
        f"{GENERIC_SENTENCES[2]} {sentence}"
        for sentence in [NAVY] * 30 + [BREAD] * 10 + [FLAGGED_SPOILER, UNFLAGGED_SPOILER] * 5
    ]
    (navy_topic, bread_topic), mentions = extract_topics(texts, [5] * 30 + [1] * 20)
    assert "naval battles" in navy_topic["keywords"] and "recipes" in bread_topic["keywords"]
    assert (navy_topic["share"], navy_topic["mean_stars"], navy_topic["stars_gap"]) == (
        0.6,
        5,
        pytest.approx(1.6),
    )
    assert (bread_topic["lovers_share"], bread_topic["haters_share"]) == (0, 1)
    assert (navy_topic["quote"], bread_topic["hater_quote"], bread_topic["lover_quote"]) == (
        NAVY,
        BREAD,
        None,
    )
    assert (navy_topic["significant_side"], bread_topic["significant_side"]) == ("lovers", "haters")
    assert (
        navy_topic["n_lovers"],
        navy_topic["n_haters"],
        navy_topic["stars_gap_significant"],
    ) == (30, 20, True)
    keywords = str([navy_topic["keywords"], bread_topic["keywords"]]).lower()
    assert not any(word in keywords for word in ("salt", "road", "keeper", "dies"))
    assert {row["review"] for row in mentions if row["topic"] == 2} == {*range(30, 50)}


@pytest.mark.parametrize("text", [GENERIC_SENTENCES[2], NAVY, "?"])
def test_identical_reviews_have_no_topics(text):
    assert extract_topics([text] * 20, np.nan) == ([], [])


def test_split_reviews_keeps_abbreviations_and_drops_quoted_passages():
    passage = "“It was a long and very dark night when the ships at last came home. Nobody slept.”"
    (sentences,) = split_reviews(
        [f"I met Mr. Brevik and J. Ressa at last.{NAVY} {passage} {BREAD} And so the"]
    )
    assert sentences == ["I met Mr. Brevik and J. Ressa at last.", NAVY, BREAD, "And so the"]
    assert is_quotable(NAVY) and not any(
        map(is_quotable, (UNFLAGGED_SPOILER, f"{NAVY}..", NAVY[:-1], f"Plot : 3 Style: 5 {NAVY}"))
    )


def test_a_review_without_a_keyword_does_not_count_towards_a_topic():
    texts = [NAVY] * 20 + [BREAD] * 20 + ["What a fleet it is, and what a fleet it was."] * 2
    topics, mentions = extract_topics(texts, np.nan)
    assert [topic["n_readers"] for topic in topics] == [20, 20]
    for topic in topics:
        sentences = [row["sentence"] for row in mentions if row["topic"] == topic["topic"]]
        assert len(sentences) == topic["n_readers"]
        assert all(re.search("|".join(topic["keywords"]), s) for s in [*sentences, topic["quote"]])


def test_a_reaction_is_a_topic_wherever_it_occurs_in_a_review():
    filler = "It is what it is. " * 40
    endings = ["So boring."] * 8 + ["I was bored."] * 3 + ["Rather dull."] * 4 + ["So be it."] * 25
    (topic,), _ = extract_topics([filler + text for text in endings], [1] * 15 + [5] * 25)
    assert (topic["keywords"], topic["n_readers"]) == (["boring", "dull"], 15)
    assert topic["significant_side"] == "haters"


def test_other_uses_of_a_reaction_word_are_ignored():
    sentences = ["It is difficult to put down.", "I am writing this.", "A difficult, dense book."]
    assert find_reactions(sentences) == {"difficulty": {"difficult": [2], "dense": [2]}}


@pytest.mark.parametrize(("review_count", "is_keyword"), [(25, True), (10, False)])
def test_a_spoiler_term_is_a_keyword_only_if_many_reviews_use_it(review_count, is_keyword):
    sentence = "The murder is what the detective is here for."
    topics, _ = extract_topics([NAVY] * 30 + [BREAD] * 30 + [sentence] * review_count, np.nan)
    assert any("murder" in topic["keywords"] for topic in topics) == is_keyword
    assert any(topic["quote"] == sentence for topic in topics) == is_keyword


@pytest.mark.parametrize("max_clustered_topics", [3000, 4])
def test_topics_are_linked_across_books_but_not_within_one(monkeypatch, max_clustered_topics):
    monkeypatch.setattr(linking, "MAX_CLUSTERED_TOPICS", max_clustered_topics)
    keywords_by_book = {
        "a": [["bread", "butter"], ["dull"], ["naval"]],
        "b": [["bread"], ["recipes"], ["boring"]],
        "c": [["bread", "cook"], ["detective"]],
    }
    rows = [{"book_id": b, "keywords": k} for b, lists in keywords_by_book.items() for k in lists]
    linked_rows = linking.link_topics(rows, embed_by_subject)
    assert [row["shared_topic_id"] for row in linked_rows] == [1, 2, None, 1, None, 2, 1, None]
    assert [row["shared_topic_label"] for row in linked_rows[:3]] == ["bread", "boredom", None]
    new_rows = [{"book_id": "d", "keywords": [word]} for word in ("hungry", "tedious", "fleet")]
    new_rows = linking.link_to_shared_topics(new_rows, linked_rows, embed_by_subject)
    assert [row["shared_topic_id"] for row in new_rows] == [1, 2, None]


def test_a_refresh_extracts_only_the_changed_book_and_equals_a_fresh_build(
    completed_run, tmp_path, monkeypatch
):
    book_entropy, reviews, *previous_tables = map(
        completed_run.get_table,
        ("book_entropy", "selected_reviews", "book_topics", "review_topics"),
    )
    book_id = book_entropy.read_frame().nlargest(1, "n_reviews")["book_id"].item()
    read_books = type(reviews).read_books

    def read_changed_books(*arguments):
        frame = read_books(*arguments).to_pandas()
        return pa.table(frame.drop(frame.index[frame["book_id"] == book_id][:10]))

    extracted_ids = []

    def record_books(books, *arguments):
        extracted_ids.extend(book.book_id for book in books)
        return find_topics(books, *arguments)

    def build_tables(previous_versions, budget=None):
        spec = load_encoder_spec(completed_run.get_table("encoder"))
        builder = TopicTableBuilder(reviews, spec, VectorCache(tmp_path), previous_versions)
        return builder.build_tables(book_entropy, 6, budget)

    monkeypatch.setattr(type(reviews), "read_books", read_changed_books)
    monkeypatch.setattr(extraction, "find_topics", record_books)
    refreshed_tables = build_tables([[table] for table in previous_tables])
    assert extracted_ids == [book_id]
    assert refreshed_tables == build_tables([[], []])
    assert any(row["shared_topic_id"] for row in refreshed_tables[0].rows)
    attributes = build_tables([[], []], Budget(0, 1, 50, True))[0].attributes
    assert attributes.is_partial and len(attributes.book_ids) == 4


def test_topics_of_unselected_book_are_extracted_on_demand_and_cached(
    completed_run, data_directory, monkeypatch
):
    rerun_and_get_rebuilt_tables(data_directory, topic_books=4, only="entropy")
    all_topics = read_frame(completed_run, "book_topics")
    stored_ids = read_frame(data_directory, "book_topics")["book_id"]
    assert 0 < stored_ids.nunique() <= 4
    book = all_topics[~all_topics["book_id"].isin(stored_ids)].iloc[0]
    topics = api.topics(book["book_id"], data_directory.root)
    assert topics["keywords"][0] == list(book["keywords"]) and topics["share"][0] == book["share"]
    monkeypatch.setattr("bookdim_pipeline.topics.extraction.find_topics", None)
    topic_reviews = api.reviews(book["book_id"], data_directory.root, topic=1)
    assert len(topic_reviews) == book["n_readers"]
    assert all(row.sentence in row.review_text for row in topic_reviews.itertuples())
    assert api.reviews(book["book_id"], data_directory.root, side="lovers")["rating"].min() >= 4
    with pytest.raises(api.BookdimError, match="no topic 99"):
        api.reviews(book["book_id"], data_directory.root, topic=99)
