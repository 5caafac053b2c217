import pandas as pd
import pyarrow as pa
import pytest

from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.reviews import masking_batches
from bookdim_pipeline.reviews.config import SelectionConfig
from bookdim_pipeline.reviews.name_masking import Book, NameMasker, mask_books
from bookdim_pipeline.reviews.shards import build_masked_terms_query
from bookdim_pipeline.settings.file import load_last_options, save_options
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb
from bookdim_pipeline_tests.helpers import read_frame

REVIEWS = [
    "I thought that Marrick was a fool, and the road north was far too long for my taste.",
    "Marrick's sister is the one to watch. What the English did to Will is hard to read.",
    "We meet Ysolt early, and I will admit that Will and the English soldiers won me over.",
    "i liked marrick more than Ysolt, but I will say that Will has the best lines.",
    "A slow book about the price of salt, which I will not pick up again in a hurry.",
]


def mask_texts(texts, title="The Salt Road (Tides, #1)", author="Ada N. Invented", keep_terms=()):
    return NameMasker(texts, title, author, keep_terms).mask_texts(texts)


def test_names_are_removed_and_lower_case_homographs_are_kept():
    masked_texts = mask_texts(
        [*REVIEWS, "The hero, Marrick, is dull and nothing that he does is a surprise."]
    )
    assert not any(name in " ".join(masked_texts) for name in ("arrick", "Ysolt", "Will"))
    assert (
        "the road north" in masked_texts[0]
        and "I will admit" in masked_texts[2]
        and "English" in masked_texts[2]
    )
    assert masked_texts[4] == REVIEWS[4]


@pytest.mark.parametrize(
    ("title", "author", "prefix"),
    [
        ("The Salt Road (Tides, #1)", "Ada N. Invented", "The Salt Road by Ada N. Invented. "),
        ("Salt Road: A Novel", "Invented, Ada", "SALT ROAD: A NOVEL by Ada Invented. "),
        ("It", "Ada Invented", "It by Ada Invented. "),
        ("Salt", "Ada Invented", "“Salt” by Ada Invented. "),
        (None, None, "The Name of the Tide by Ada Invented. "),
    ],
)
def test_title_and_author_prefix_is_removed_completely(title, author, prefix):
    texts = REVIEWS * 2
    prefixed_texts = [prefix * (n % 2) + text for n, text in enumerate(texts)]
    assert mask_texts(prefixed_texts, title, author) == mask_texts(texts, title, author)


@pytest.mark.parametrize(
    ("name", "common_word", "texts"),
    [
        (
            "Гэнкиру",
            "книга",
            ["Эта книга про то, как Гэнкиру ищет дорогу домой, и она мне очень понравилась."] * 3,
        ),
        (
            "Brevikund",
            "Geschichte",
            ["Die Geschichte ist spannend, aber mit Brevikund wurde ich leider nicht warm."] * 3,
        ),
        ("زمردانة", "الرواية", ["هذه الرواية جميلة جدا وكانت زمردانة أفضل شخصية في القصة"] * 3),
        (
            "叶岚舟",
            "故事",
            [
                "我觉得这个故事很好看，叶岚舟是一个非常有意思的人。",
                "这个故事的节奏太慢了，我不喜欢叶岚舟。",
                "叶岚舟让我想起自己的父亲，故事写得很真实。",
            ],
        ),
    ],
)
def test_names_are_removed_in_other_scripts_and_languages(name, common_word, texts):
    assert all(name not in text and common_word in text for text in mask_texts(texts, None, None))


def test_chinese_title_is_removed():
    texts = ["我觉得《盐之路》是一本很好看的书，推荐给大家。"]
    assert mask_texts(texts, "盐之路", None) == ["我觉得是一本很好看的书，推荐给大家。"]


@pytest.mark.parametrize(
    "theme",
    [
        *("the Turkish poor", "the Ottoman Empire", "the East and the West", "Allah", "Istanbul"),
        *("the Igbo", "life in Nigeria", "Hinduism", "the Middle Ages", "Reconstruction"),
        *("the Cold War", "New York", "the Kurds", "life in London"),
    ],
)
def test_peoples_places_faiths_and_periods_are_kept(theme):
    texts = [f"It is a book in which we see Marrick think about {theme} all day."] * 5
    assert mask_texts(texts)[0] == texts[0].replace(" Marrick", "")


@pytest.mark.parametrize(("name", "review_count"), [("West", 3), ("Alaska", 25)])
def test_place_name_is_removed_where_it_is_a_character(name, review_count):
    texts = [f"I thought that {name} was the only one with a heart."] * review_count
    assert mask_texts(texts)[0] == "I thought that was the only one with a heart."


def test_author_is_removed_although_the_name_is_a_place():
    texts = ["This is the London novel that I will read again and again."] * 3
    assert "London" not in mask_texts(texts, author="Jack London")[0]


def test_keep_terms_are_never_masked():
    texts = ["We see Marrick at Black Keep in Salt, and then Black and Invented and Ysolt."] * 3
    masked_text = mask_texts(
        texts, "Salt", keep_terms=["marrick", "black keep", "salt", "invented"]
    )[0]
    assert masked_text == "We see Marrick at Black Keep in Salt, and then and Invented and."


def test_each_book_of_a_batch_is_masked_as_it_is_alone(monkeypatch):
    monkeypatch.setattr(masking_batches, "BATCH_REVIEW_COUNT", 6)
    texts_by_book = {"b": REVIEWS, "c": REVIEWS[:1], "a": [t.swapcase() for t in REVIEWS]}
    pairs = [(book, text) for book, texts in texts_by_book.items() for text in texts]
    reviews = pd.DataFrame(pairs, columns=["book_id", "review_text"])
    masked_reviews = masking_batches.add_embedded_texts(reviews, {}, SelectionConfig())
    assert masked_reviews["embedded_text"].tolist() == [
        text for texts in texts_by_book.values() for text in mask_texts(texts, None, None)
    ]


def test_masked_terms_counts_reviews_under_the_most_frequent_spelling():
    texts = [*REVIEWS, "THE SALT ROAD follows Marrick, and Marrick, and MARRICK.", "Marrick"]
    book = Book(len(texts), "The Salt Road", None)
    masked = mask_books(pa.array(texts), pa.array(["en"] * len(texts)), [book], [])
    connection = connect_duckdb()
    connection.register("reviews", pa.table({"book_id": ["b"] * 7, "masked_terms": masked.terms}))
    assert connection.sql(build_masked_terms_query("reviews")).fetchall() == [
        ("b", "Marrick", 4),  # The last review has nothing but a name, so it is left as it is.
        ("b", "Will", 3),
        ("b", "Ysolt", 2),
        ("b", "The Salt Road", 1),
    ]


def test_remove_names_setting_controls_embedded_text(data_directory):
    reviews = read_frame(data_directory, "selected_reviews")
    assert reviews["review_text"].str.contains("Invented Author").mean() > 0.1
    assert not reviews["embedded_text"].str.contains("Invented|Orchard|Ansolde").any()
    assert "Ansolde" in {*read_frame(data_directory, "masked_terms")["term"]}
    save_options(data_directory, load_last_options(data_directory) | {"remove_names": False})
    state = run_locally(data_directory, ["selected_reviews"])
    reviews = state.get_table("selected_reviews").read_frame()
    assert reviews["embedded_text"].equals(reviews["review_text"])
