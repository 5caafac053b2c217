import os

import pytest

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline_tests.helpers import (
    LAYOUTS,
    REVIEW,
    ingest_files,
    read_frame,
    read_row_counts,
    rerun_ingest,
    write_file,
)

INTERACTIONS_HEADER = "user_id,book_id,is_read,rating,is_reviewed\n"


def make_book(book_id, work_id="", title="T", **extra_fields):
    return {"book_id": book_id, "work_id": work_id, "title": title, "authors": [], **extra_fields}


def make_review(user, book_id, rating=4, text=REVIEW, **extra_fields):
    return {"user_id": user, "book_id": book_id, "review_id": f"{user}-{book_id}", "rating": rating,
            "review_text": text, "n_votes": 0, **extra_fields}  # fmt: skip


def list_rated_titles(data_directory):
    joined_rows = read_frame(data_directory, "ratings").merge(
        read_frame(data_directory, "books"), on="book_id"
    )
    return sorted(zip(joined_rows["title"], joined_rows["rating"], strict=True))


def test_amazon_2018_ids_keep_leading_zeros_and_check_digit(tmp_path):
    data_directory = ingest_files(tmp_path, LAYOUTS / "amazon_2018.json")
    assert sorted(read_frame(data_directory, "ratings")["book_id"]) == ["0000000019", "000000006X"]
    assert len(read_frame(data_directory, "raw_reviews")) == 1


def test_amazon_2023_review_title_is_not_used_as_book_title(tmp_path):
    row = {
        "rating": 5.0,
        "title": "Loved it",
        "text": REVIEW,
        "asin": "1",
        "parent_asin": "B1",
        "user_id": "A",
    }
    metadata_row = {"parent_asin": "B1", "title": "Salt", "rating_number": 9, "author": {"name": "Zoë"},
            "categories": ["Books", "Poetry"]}  # fmt: skip
    data_directory = ingest_files(
        tmp_path,
        write_file(tmp_path / "a.jsonl", [row]),
        write_file(tmp_path / "m.jsonl", [metadata_row]),
    )
    assert read_frame(data_directory, "books")[
        ["book_id", "title", "author", "genre"]
    ].values.tolist() == [["B1", "Salt", "Zoë", "poetry"]]


def test_amazon_2014_metadata_is_python_literals(tmp_path):
    metadata_path = write_file(
        tmp_path / "meta.json",
        "{'asin': '0000000019', 'title': \"Sam's\"}\n{'asin': '000000006X'}\n",
    )
    assert list_rated_titles(
        ingest_files(tmp_path, LAYOUTS / "amazon_2018.json", metadata_path)
    ) == [
        ("000000006X", 2),
        ("Sam's", 5),
    ]


def test_kaggle_amazon_decodes_entities_and_drops_ratings_without_reader(tmp_path):
    metadata_path = write_file(
        tmp_path / "data.csv",
        "Title,authors,previewLink,categories\nThe Salt Road,['Ann Lee'],x,['Poetry']\n",
    )
    data_directory = ingest_files(tmp_path, LAYOUTS / "Books_rating.csv", metadata_path)
    texts = read_frame(data_directory, "raw_reviews")["review_text"]
    assert len(texts) == 2 and texts.str.endswith('"Quoted".').any()
    assert read_row_counts(data_directory, "ratings") == {"in": 2, "kept": 1, "no reader": 1}
    assert read_frame(data_directory, "books")[["book_id", "author", "genre"]].values.tolist() == [
        ["0000000019", "Ann Lee", "poetry"]
    ]


def test_review_scraped_twice_is_deduplicated(tmp_path):
    text = (LAYOUTS / "scraper_reviews.json").read_text()
    data_directory = ingest_files(
        tmp_path,
        LAYOUTS / "scraper_reviews.json",
        write_file(tmp_path / "b.json", text.replace("default", "newest")),
    )
    assert (len(read_frame(data_directory, "raw_reviews")), list_rated_titles(data_directory)) == (
        2,
        [("The Salt Road", 5)],
    )


def test_spoiler_sentences_are_joined_and_flagged(tmp_path):
    (row,) = read_frame(
        ingest_files(tmp_path, LAYOUTS / "goodreads_reviews_spoiler.json"), "raw_reviews"
    ).itertuples()
    assert row.review_text.endswith("keeps it. The lighthouse keeper did it.") and row.spoiler


def test_json_interactions_are_not_mapped(tmp_path):
    ratings = read_frame(
        ingest_files(tmp_path, LAYOUTS / "goodreads_interactions_dedup.json"), "ratings"
    )
    assert ratings.values.tolist() == [["u1", "12", 4]]


def test_book_crossing_files_join_on_isbn(tmp_path):
    data_directory = ingest_files(tmp_path, *LAYOUTS.glob("BX-*"))
    assert list_rated_titles(data_directory) == [('Say "Hi"; Bye', 5)]
    assert read_frame(data_directory, "books")["author"][0] == "Zoé Brûlé"
    assert read_row_counts(data_directory, "ratings") == {
        "in": 3,
        "kept": 1,
        "not rated": 1,
        "its book is not in the catalogue": 1,
    }


def test_textual_ratings_convert_to_stars(tmp_path):
    ratings = read_frame(ingest_files(tmp_path, LAYOUTS / "worded_ratings.csv"), "ratings")
    assert sorted(ratings["rating"]) == [1, 2, 3, 4, 5] and ratings["user_id"].nunique() == 3


def test_each_export_is_one_reader_and_editions_merge(tmp_path):
    for year, path in enumerate(LAYOUTS.glob("*export*"), 2015):
        content = path.read_bytes().replace(b"2019/", b"%d/" % year)
        write_file(tmp_path / "readers" / path.stem / "export.csv", content)
    ratings = read_frame(ingest_files(tmp_path, tmp_path / "readers"), "ratings")
    assert ratings.groupby("user_id").size().tolist() == [5, 5, 5]
    assert ratings["book_id"].nunique() == 5


def test_book_id_hash_matches_the_article(tmp_path):
    csv_text = 'title,author,user_id,rating\n"Saint\'s Blood (Greatcoats, #3)","de Castell, Sebastien",1,5\n'
    books = read_frame(ingest_files(tmp_path, write_file(tmp_path / "r.csv", csv_text)), "books")
    assert books["book_id"].tolist() == ["hash_8f7ea87f7746be2d042922c4b6483b34"]


@pytest.mark.parametrize("header", ["id,book_id", "book_id,goodreads_book_id"])
def test_both_goodbooks_editions_join_on_the_correct_id(tmp_path, header):
    write_file(
        tmp_path / "in/books.csv",
        f'{header},best_book_id,work_id,authors,title\n1,2,2,7,"A, B",Hunger\n2,1,1,8,C,Potter\n',
    )
    write_file(tmp_path / "in/ratings.csv", "book_id,user_id,rating\n1,314,5\n")
    write_file(tmp_path / "in/to_read.csv", "user_id,book_id\n1,2\n")
    assert list_rated_titles(ingest_files(tmp_path, tmp_path / "in")) == [("Hunger", 5)]


@pytest.fixture
def mapped_dump(tmp_path):
    write_file(tmp_path / "in/a.csv", INTERACTIONS_HEADER + "0,0,1,5,0\n1,0,0,0,0\n2,0,1,0,0\n")
    write_file(tmp_path / "in/book_id_map.csv", "book_id_csv,book_id\n0,346\n")
    write_file(tmp_path / "in/user_id_map.csv", "user_id_csv,user_id\n0,u7\n1,d\n2,e\n")
    write_file(
        tmp_path / "in/b.json", [make_book("346", title="Right"), make_book("0", title="Wrong")]
    )
    return tmp_path / "in"


def test_interaction_ids_are_mapped_and_zero_is_unrated(tmp_path, mapped_dump):
    data_directory = ingest_files(tmp_path, mapped_dump)
    assert read_frame(data_directory, "ratings").values.tolist() == [["u7", "346", 5]]
    assert len(read_frame(data_directory, "books")) == 2  # an empty work_id joins nothing


@pytest.mark.parametrize("name", ["book_id_map.csv", "user_id_map.csv"])
def test_missing_id_map_raises_error_naming_the_file(tmp_path, mapped_dump, name):
    (mapped_dump / name).unlink()
    with pytest.raises(BookdimError, match=name):
        ingest_files(tmp_path, mapped_dump)


def test_ids_join_as_text_or_number_and_unrated_reviews_count(tmp_path):
    books_path = write_file(tmp_path / "b.json", [make_book("18245960"), make_book("0312853122")])
    reviews_path = write_file(
        tmp_path / "r.json", [make_review("u", 18245960, 0), make_review("u", "0312853122")]
    )
    assert sorted(
        read_frame(ingest_files(tmp_path, books_path, reviews_path), "raw_reviews")["book_id"]
    ) == [
        "0312853122",
        "18245960",
    ]


def test_a_join_that_matches_nothing_is_an_error(tmp_path):
    with pytest.raises(BookdimError, match="none of its book ids is in .*b.json"):
        ingest_files(
            tmp_path,
            write_file(tmp_path / "b.json", [make_book("1")]),
            write_file(tmp_path / "r.json", [make_review("u", "2")]),
        )


def test_editions_merge_and_latest_rating_is_kept(tmp_path):
    books_path = write_file(
        tmp_path / "b.json", [make_book("1", "9"), make_book("2", "9"), make_book("9")]
    )
    rows = [make_review(f"u{n}", "12"[n % 2], text=f"{n}. {REVIEW}") for n in range(58)]
    rows += [make_review("u99", "1", 2, date_updated="Thu Aug 17 15:15:35 -0700 2017"),
             make_review("u99", "2", 5, "Better", date_updated="Thu Aug 17 15:15:35 -0700 2006")]  # fmt: skip
    data_directory = ingest_files(tmp_path, books_path, write_file(tmp_path / "r.json", rows))
    assert read_frame(data_directory, "raw_reviews")["book_id"].tolist() == ["9"] * 60
    assert read_frame(data_directory, "ratings").query("user_id == 'u99'")["rating"].tolist() == [2]
    assert len(read_frame(data_directory, "books")) == 2  # edition 9 is not work 9


def test_top_genre_has_most_votes_and_ties_take_first_key(tmp_path):
    votes = [{"fiction": 108, "young-adult": 331}, {}, {"mystery, thriller": 4, "fiction": 4}]
    write_file(
        tmp_path / "in/g.json",
        [{"book_id": str(n), "genres": genres} for n, genres in enumerate(votes)],
    )
    write_file(tmp_path / "in/b.json", [make_book(str(n)) for n in range(3)])
    write_file(tmp_path / "in/r.json", [make_review("u", "0")])
    genres = read_frame(ingest_files(tmp_path, tmp_path / "in"), "books")["genre"].fillna("")
    assert genres.tolist() == ["young-adult", "", "mystery, thriller"]


def test_missing_texts_are_counted(tmp_path):
    rows = [
        make_review(str(n), "1", text=text)
        for n, text in enumerate([None, float("nan"), "", "  ", REVIEW])
    ]
    data_directory = ingest_files(tmp_path, write_file(tmp_path / "r.json", rows))
    assert read_row_counts(data_directory, "raw_reviews") == {"in": 5, "kept": 1, "no text": 4}


def test_newer_file_overrides_older_file(tmp_path):
    new_path, old_path = (
        write_file(tmp_path / f"{n}.csv", f"title,user_id,rating,review\nA,1,{n},text {n}\n")
        for n in (2, 5)
    )
    os.utime(old_path, (1, 1))
    data_directory = ingest_files(tmp_path, new_path, old_path)
    assert list_rated_titles(data_directory) == [("A", 2)]
    assert read_frame(data_directory, "raw_reviews")["review_text"].tolist() == ["text 2"]


def test_unrelated_sources_do_not_collide(tmp_path):
    first_path = write_file(tmp_path / "a.csv", "book_id,title,user_id,rating\n12,Dune,u1,5\n")
    second_path = write_file(tmp_path / "b.csv", "book_id,title,user_id,rating\n12,Emma,u1,1\n")
    data_directory = ingest_files(
        tmp_path, first_path, second_path, LAYOUTS / "amazon_2018.json", *LAYOUTS.glob("BX-*")
    )
    ratings = read_frame(data_directory, "ratings")
    assert len(ratings) == ratings["book_id"].nunique() == ratings["user_id"].nunique() == 5


def test_one_book_files_take_titles_from_file_names(tmp_path):
    for name in ("The_Salt_Road.csv", "Emma.csv"):
        write_file(tmp_path / "in" / name, f'Review\n"{REVIEW}"\n')
    assert sorted(read_frame(ingest_files(tmp_path, tmp_path / "in"), "books")["title"]) == [
        "Emma",
        "The Salt Road",
    ]


def test_inbox_file_replaces_input_with_same_name(tmp_path):
    data_directory = ingest_files(
        tmp_path, write_file(tmp_path / "r.csv", "title,user_id,rating\nOld,1,5\n")
    )
    write_file(data_directory.inbox / "march" / "r.csv", "title,user_id,rating\nNew,1,4\n")
    rerun_ingest(data_directory)
    assert list_rated_titles(data_directory) == [("New", 4)]
