import numpy as np
import pandas as pd
import pyarrow as pa

from bookdim_pipeline.reviews import selection
from bookdim_pipeline.settings.model import Settings
from bookdim_pipeline_tests.helpers import REVIEW

RUSSIAN = "Очень грустная и добрая книга о жизни, семье и кошках, которую я прочитала за один вечер и советую всем своим друзьям."


def select_reviews(texts, users=None, languages=("en",), **settings):
    review_count = len(texts)
    config = Settings(**{"min_reviews": 5, "draw_size": 5, **settings})
    reviews = pa.table(
        {
            "book_id": ["b"] * review_count,
            "review_text": texts,
            "user_id": pa.array(users or [None] * review_count, pa.string()),
            "rating": [4.0] * review_count,
            "spoiler": [False] * review_count,
            "position": range(review_count),
        }
    )
    return selection.sample_reviews(
        selection.filter_reviews(reviews, config, languages).to_pandas(), config
    )


def make_numbered_reviews(review_count):
    return [f"{n}. {REVIEW}" for n in range(review_count)]


def get_kept_texts(reviews: pd.DataFrame):
    return reviews.loc[reviews["filter_status"] == "kept", "review_text"].tolist()


def test_each_dropped_review_has_its_filter_status():
    texts = [
        *make_numbered_reviews(7),
        make_numbered_reviews(1)[0].upper(),
        RUSSIAN,
        "[image error]" * 9 + "Short",
    ]
    status_counts = select_reviews(texts, [*"abcdeffghi"])["filter_status"].value_counts().to_dict()
    assert status_counts == {
        "kept": 6,
        "a copy of another review": 1,
        selection.OTHER_LANGUAGE: 1,
        "its reader has another review of the book": 1,
        "too short": 1,
    }


def test_hash_sample_is_independent_of_order_and_stable_when_reviews_are_added():
    texts = make_numbered_reviews(300)
    sample = get_kept_texts(select_reviews(texts, max_reviews=50))
    assert (
        get_kept_texts(
            select_reviews(list(np.random.default_rng(0).permutation(texts)), max_reviews=50)
        )
        == sample
    )
    assert (
        len(
            set(get_kept_texts(select_reviews(make_numbered_reviews(303), max_reviews=50)))
            - set(sample)
        )
        <= 3
    )
    assert get_kept_texts(select_reviews(texts, max_reviews=50, seed=1)) != sample


def test_first_sampling_without_cleaning_keeps_first_reviews_unchanged():
    texts = [f"<br/>{text}" for text in make_numbered_reviews(9)]
    assert (
        get_kept_texts(select_reviews(texts, max_reviews=5, sampling="first", clean_reviews=False))
        == texts[:5]
    )


def test_book_in_unsupported_language_is_unscored_with_a_reason():
    texts = [f"{n} {RUSSIAN}" for n in range(6)]
    assert (
        "6 in a language"
        in selection.explain_unscored_books(
            selection.count_statuses(select_reviews(texts)), Settings()
        )["b"]
    )
    assert len(get_kept_texts(select_reviews(texts, languages=["all"]))) == 6


def test_kept_copy_of_a_review_does_not_depend_on_pseudonyms():
    texts = [*make_numbered_reviews(5), f"0. {REVIEW}"]
    users = [f"anon_{index:016x}" for index in range(6)]
    for pseudonyms in (users, users[::-1]):
        reviews = select_reviews(texts, pseudonyms)
        assert reviews.loc[reviews["filter_status"] != "kept", "position"].tolist() == [5]
