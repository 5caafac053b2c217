import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bookdim_pipeline.reviews.cleaning import clean_texts
from bookdim_pipeline.reviews.language import detect_languages


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Good. (view spoiler)[She dies. (hide spoiler)]", "Good. She dies."),
        ("Good. (view spoiler)[She dies.", "Good. She dies."),
        ("** spoiler alert ** Good [image error]", "Good"),
        ("Good<br/><br/>Slow", "Good Slow"),
        ("I <3 it, as 2 < 3 and a<b or c>d", "I <3 it, as 2 < 3 and a<b or c>d"),
        ('See <a href="x">this</a> at https://example.org/a?b=c now', "See this at now"),
        ("&quot;Salt&quot; &amp; pepper", '"Salt" & pepper'),
        ("Fine. I received a free copy in exchange for an honest review. Slow.", "Fine. Slow."),
        ("Thanks to NetGalley and the publisher! Slow.", "Slow."),
        ("I received this book for free. All opinions are my own. Slow.", "Slow."),
        ("I received an ARC from the author. Slow.", "Slow."),
        ("Her character arc is free of cliché. This is my honest review.", None),
        ("She is given an arc of her own, and first reads the letter among the edelweiss.", None),
    ],
)
def test_clean_texts_removes_only_markup_and_disclaimers(text, expected):
    assert clean_texts(pa.array([text])).to_pylist() == [expected or text]


@given(
    st.lists(
        st.text(st.characters(codec="utf-8"))
        | st.sampled_from(["<", "&#", "9" * 5000, "(view spoiler)[", "www."])
    )
)
def test_cleaning_and_language_detection_accept_any_text(parts):
    cleaned = clean_texts(pa.array(["".join(parts)]))
    assert len(cleaned[0].as_py()) <= len("".join(parts))
    assert detect_languages(cleaned)[0].as_py()
