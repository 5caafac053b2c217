import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bookdim_pipeline.reviews import selection
from bookdim_pipeline.reviews.cleaning import clean_texts
from bookdim_pipeline.reviews.shop_sentences import classify_sentences, split_sentences
from bookdim_pipeline.settings.model import PRESETS, Settings
from bookdim_pipeline_tests.helpers import REVIEW


@pytest.mark.parametrize(
    "sentence",
    [
        "It arrived quickly.",
        "FAST SHIPPING!",
        "The book was in very good condition.",
        "It is only $2.99 on Amazon.com today.",
        "The Kindle edition has no page numbers.",
        "The print is too small.",
        "I would order from this seller again.",
    ],
)
def test_shop_sentence_is_removed_at_any_position(sentence):
    texts = [f"{sentence} Slow. Sad.", f"Slow.{sentence} Sad.", f"Slow. Sad.\n{sentence}"]
    assert [text.replace(" ", "") for text in clean_texts(pa.array(texts)).to_pylist()] == [
        "Slow.Sad."
    ] * 3


@pytest.mark.parametrize(
    "sentence",
    [
        "He paid the price.",
        "In the end she paid a terrible price for the throne.",
        "He wins the war, at a terrible price.",
        "The sequel delivers.",
        "The heroine arrived late and delivered the letter.",
        "It says much about the human condition.",
        "I cannot see why it is a best seller on Amazon.",
        "I am torn about the first half.",
        "I was shipping those two from the start.",
        "When government fixes a price, the cost of the product rises.",
        "I read it on my Kindle, and the plot and the characters stayed with me.",
        "The translation is stiff.",
    ],
)
def test_talk_of_the_story_is_kept(sentence):
    assert classify_sentences([sentence]) == [False]


@given(st.text('.!?\n aM"”)é1'))
def test_sentences_concatenate_to_the_text(text):
    assert "".join(split_sentences(text)) == text


@pytest.mark.parametrize(
    ("settings", "is_kept"),
    [({}, False), ({"keep_shop_sentences": True}, True), (PRESETS["article"], True)],
)
def test_settings_control_removal(settings, is_kept):
    reviews = pa.table({"review_text": [f"Fast shipping. {REVIEW}"], "spoiler": [False]})
    filtered_reviews = selection.filter_reviews(reviews, Settings(**settings), ["all"])
    assert filtered_reviews["review_text"][0].as_py().startswith("Fast shipping") == is_kept
