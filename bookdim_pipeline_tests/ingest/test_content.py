"""Descriptions, tags, genres and series in the books table."""

import pyarrow as pa
import pytest

from bookdim_pipeline.ingest.content import MAX_TAGS, strip_html
from bookdim_pipeline_tests.helpers import (
    ingest_files,
    write_csv,
    write_file,
)
from bookdim_pipeline_tests.ingest.test_layouts import make_book, make_review


def read_books(data_directory, *columns):
    """Map each title to the values of `columns`."""
    rows = data_directory.get_table("books").read().to_pylist()
    return {row["title"]: tuple(row[column] for column in columns) for row in rows}


def make_shelves(**shelf_counts):
    return [{"count": str(count), "name": name} for name, count in shelf_counts.items()]


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        (
            "<b>Win.</b><br /><br />Or &quot;lose&quot; &amp; caf&eacute;",
            'Win.\n\nOr "lose" & café',
        ),
        ('<p class="a">One</p><p>Two<BR>lines</p>', "One\n\nTwo\nlines"),
        ("If a < b and c > d, I <3 R&D", "If a < b and c > d, I <3 R&D"),
        ("<style>p {color: red}</style><!-- note -->Text", "Text"),
        ("Plain & simple.\n\nAs it is.", "Plain & simple.\n\nAs it is."),
        ("<br>", None),
        ("", None),
    ],
)
def test_strip_html_keeps_text_and_paragraphs(markup, expected):
    assert strip_html(pa.array([markup])).to_pylist() == [expected]


def test_strip_html_normalizes_every_whitespace_character():
    spaces = [chr(code) for code in range(0x3001) if chr(code).isspace()]
    texts = [text for space in spaces for text in (f"{space}a", f"a{space}", f"a {space}b")]
    assert {*strip_html(pa.array(texts)).to_pylist()} == {"a", "a b", "a\nb"}
    results = strip_html(pa.array([f"a{space}b" for space in spaces])).to_pylist()
    assert {*results} == {"a b", "a\nb"}


def test_ucsd_work_uses_content_of_its_most_rated_edition_with_content(tmp_path):
    shelves = make_shelves(Sea=3, classics=40)
    many_shelves = make_shelves(**{f"tag{count}": count for count in range(1, 101)})
    books = [
        make_book("1", "91", "Salt (Tides, #2)", ratings_count="9", popular_shelves=shelves,
                  description="", series=["7"]),
        make_book("2", "91", "Sel", ratings_count="1", popular_shelves=shelves,
                  description="<i>Of</i> salt."),
        make_book("3", "92", "Foam", series=["7"], popular_shelves=many_shelves),
        make_book("4", "93", "Ash", series=["8"], popular_shelves=[], description="<br />"),
        make_book("5", "94", "All (Tides, #1-3)", series=[]),
    ]  # fmt: skip
    genres = [{"book_id": "1", "genres": {"poetry": 2}}, {"book_id": "2", "genres": {"crime": 9}}]
    series = {"series_id": "8", "title": "Fires", "series_works_count": "2", "description": "No"}
    write_file(tmp_path / "in/books.json", books)
    write_file(tmp_path / "in/genres.json", genres)
    write_file(tmp_path / "in/series.json", [series])
    write_file(tmp_path / "in/reviews.json", [make_review("u1", "1")])
    data_directory = ingest_files(tmp_path, tmp_path / "in")
    assert read_books(data_directory, "description", "series", "series_position", "genres") == {
        "Salt (Tides, #2)": ("Of salt.", "Tides", 2, ["poetry", "crime"]),
        "Foam": (None, "Tides", None, []),
        "Ash": (None, "Fires", None, []),
        "All (Tides, #1-3)": (None, "Tides", None, []),
    }
    tags = read_books(data_directory, "tags", "tag_counts")
    assert tags["Salt (Tides, #2)"] == (["classics", "sea"], [40, 3])
    assert tags["Foam"][1] == list(range(100, 100 - MAX_TAGS, -1))
    assert tags["Ash"] == ([], [])


def test_goodbooks_tags_join_on_goodreads_id_and_descriptions_on_book_id(tmp_path):
    write_file(
        tmp_path / "in/books.csv",
        "id,book_id,best_book_id,authors,title\n1,2,2,A,Hunger\n2,77,77,C,Potter\n",
    )
    write_file(tmp_path / "in/ratings.csv", "book_id,user_id,rating\n1,314,5\n")
    write_file(tmp_path / "more/tags.csv", "tag_id,tag_name\n0,magic\n1,dystopia\n2,owned\n")
    write_file(
        tmp_path / "more/book_tags.csv",
        "goodreads_book_id,tag_id,count\n2,2,4\n2,1,30\n77,0,8\n77,0,5\n77,2,-1\n",
    )
    write_file(
        tmp_path / "more/descriptions.csv", "book_id,description\n1,An arena.\n2,A school.\n"
    )
    data_directory = ingest_files(tmp_path, tmp_path / "in", tmp_path / "more")
    assert read_books(data_directory, "tags", "tag_counts", "description") == {
        "Hunger": (["dystopia", "owned"], [30, 4], "An arena."),
        "Potter": (["magic"], [8], "A school."),
    }


def test_amazon_metadata_provides_descriptions_and_series(tmp_path):
    metadata_2023 = {"parent_asin": "B1", "title": "Salt (Tides Book 3)", "rating_number": 9,
                     "features": ["One.", "Two."], "description": [], "categories": ["Books", "Poetry", "Sea"]}  # fmt: skip
    write_file(tmp_path / "in/a.jsonl", [metadata_2023])
    write_file(
        tmp_path / "in/b.json", [{"asin": "B2", "title": "Ash", "description": ["<b>Hot</b>"]}]
    )
    write_file(tmp_path / "in/r.jsonl", [{"rating": 5, "parent_asin": "B1", "user_id": "A"}])
    assert read_books(
        ingest_files(tmp_path, tmp_path / "in"), "description", "series", "genres"
    ) == {
        "Salt (Tides Book 3)": ("One.\n\nTwo.", "Tides", ["poetry", "sea"]),
        "Ash": ("Hot", None, []),
    }


def test_plain_ratings_table_provides_content_once_per_book(tmp_path):
    books = [
        ["Dune", "Sand.", "Desert; Politics", "Dune Chronicles", "1"],
        ["Mort", "", "['death', 'humour']", "Discworld #4", ""],
    ]
    header = ["title", "description", "tags", "series", "series_position", "user_id", "rating"]
    rows = [[*book, reader, 4] for book in books for reader in range(2)]
    data_directory = ingest_files(tmp_path, write_csv(tmp_path / "r.csv", [header, *rows]))
    assert read_books(data_directory, "description", "tags", "series", "series_position") == {
        "Dune": ("Sand.", ["desert", "politics"], "Dune Chronicles", 1),
        "Mort": (None, ["death", "humour"], "Discworld", 4),
    }


def test_auxiliary_tables_add_columns_and_unmatched_ids_are_reported(tmp_path, emitted_warnings):
    files = {
        "ratings.csv": "book_id,user_id,rating\n11,1,4\n12,1,5\n",
        "books.csv": "book_id,title,author,isbn\n11,Dune,Herbert,0441013597\n12,Emma,Austen,\n",
        "years.csv": "book_id,title,year\n11,Dune,1965\n",
        "genres.csv": "book_id,genre\n11,Space\n11,Classics\n12,Romance\n",
        "shelves.csv": "book_id,tag,count\n12,regency,2\n12,wit,7\n",
        "blurbs.csv": "isbn,description\n9780441013593,Sand.\n",
        "other.csv": "book_id,description\n98,Wrong.\n99,Wrong too.\n",
    }
    for name, content in files.items():
        write_file(tmp_path / "in" / name, content)
    data_directory = ingest_files(tmp_path, tmp_path / "in")
    assert read_books(data_directory, "author", "year", "genres", "tags", "description") == {
        "Dune": ("Herbert", 1965, ["space", "classics"], [], "Sand."),
        "Emma": ("Austen", None, ["romance"], ["wit", "regency"], None),
    }
    assert [text for text in emitted_warnings if "other.csv" in text and "25%" in text]
