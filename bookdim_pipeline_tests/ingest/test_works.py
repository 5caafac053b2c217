"""Clustering of editions into works."""

import numpy as np
import pytest

from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.queries.book_details import find_book
from bookdim_pipeline_tests.helpers import REVIEW, ingest_files, read_frame, write_csv

SAME_WORK_GROUPS = [
    [("Howl's Moving Castle", "Diana Wynne Jones"), ("Howl’s moving castle", "Jones, Diana Wynne")],
    [("Cat's Cradle", "Kurt Vonnegut Jr."), ("Cat's Cradle: A Novel", "Kurt Vonnegut")],
    [("The Idiot", "Fyodor Dostoevsky"), ("Idiot (Penguin Classics)", "Fyodor Dostoyevsky")],
    [("Watchmen", "Alan Moore (Writer)"), ("Watchmen (Deluxe Edition)", "Alan Moore")],
    [("Les Misérables", "Victor Hugo"), ("Les Miserables", "Victor Hugo*")],
    [("Sapiens", "Yuval Noah Harari"), ("Sapiens: A Brief History of Humankind", "Yuval Harari")],
    [("Dune (Dune, #1)", "Frank Herbert"), ("Dune: 50th Anniversary Edition", "Frank Herbert")],
]
DISTINCT_WORK_GROUPS = [
    [("Saga (Saga, #1)", "B. Vaughan"), ("Saga (Saga, #2)", "B. Vaughan"), ("Saga", "B. Vaughan")],
    [("Bleach, Vol. 1", "Tite Kubo"), ("Bleach, Vol. 2", "Tite Kubo")],
    [("Naruto, Vol. 1", "M. Kishimoto"), ("Naruto (3-in-1 Edition), Vol. 1", "M. Kishimoto")],
    [("Divergent (Divergent, #1)", "V. Roth"), ("Divergent (Divergent, #1-3)", "V. Roth")],
    [("Wool", "Hugh Howey"), ("Wool (Omnibus Edition)", "Hugh Howey")],
    [("Mistborn", "Brandon Sanderson"), ("Mistborn: Secret History", "Brandon Sanderson")],
    [("Avatar (The Rift, #1)", "Gene Yang"), ("Avatar (The Search, #1)", "Gene Yang")],
    [("Coraline", "Neil Gaiman"), ("Coraline (Graphic Novel Edition)", "Neil Gaiman")],
    [("Poems", "Anne Brontë"), ("Poems", "Emily Brontë")],
]


@pytest.mark.parametrize("has_ids", [True, False])
def test_title_variants_merge_and_volumes_stay_separate(tmp_path, has_ids):
    names = [name for group in (*SAME_WORK_GROUPS, *DISTINCT_WORK_GROUPS) for name in group]
    rows = [["title", "author", "user_id", "rating", "book_id" if has_ids else "other"]]
    rows += [[*name, index, 4, index] for index, name in enumerate(names)]
    data_directory = ingest_files(tmp_path, write_csv(tmp_path / "r.csv", rows))
    work_ids = {
        names[int(row.user_id)]: row.book_id
        for row in read_frame(data_directory, "ratings").itertuples()
    }
    assert [
        group for group in SAME_WORK_GROUPS if len({work_ids[name] for name in group}) > 1
    ] == []
    assert [g for g in DISTINCT_WORK_GROUPS if len({work_ids[name] for name in g}) < len(g)] == []
    editions = read_frame(data_directory, "editions")
    assert editions["joined_by"].isna().sum() == editions["book_id"].nunique()


def test_isbn10_matches_isbn13_unless_title_and_author_differ(tmp_path):
    rows = [
        ["book_id", "title", "author", "isbn", "user_id", "rating"],
        [1, "The Salt Road", "Ann Lee", "312853122", 1, 4],
        [2, "La Route du sel", "Ann Lee", "978-0-312-85312-9", 2, 4],
        [3, "Tax Law", "Bo Ray", "0312853122", 3, 4],
    ]
    data_directory = ingest_files(tmp_path, write_csv(tmp_path / "r.csv", rows))
    assert sorted(read_frame(data_directory, "books")["n_editions"]) == [1, 2]
    assert read_frame(data_directory, "editions")["joined_by"].dropna().tolist() == ["ISBN"]


@pytest.mark.parametrize("has_counts", [True, False])
def test_identical_ratings_merge_translations_but_not_sequels(tmp_path, has_counts):
    stars = np.random.default_rng(0).integers(1, 6, 60)
    books = {
        "The Salt Road": (9000, stars),
        "Соляная дорога": (9001, stars[:30]),
        "The Salt Road, Vol. 2": (4000, np.full(30, 5)),
        "The Salt Road, Vol. 3": (4001, np.full(30, 5)),
        "After the Salt": (3000, np.full(30, 5)),
    }
    rows = [
        ["book_id", "title", "author", "ratings_count" if has_counts else "x", "user_id", "rating"]
    ]
    for index, (title, (rating_count, book_stars)) in enumerate(books.items()):
        rows += [
            [index, title, "Ann Lee", rating_count, *rating] for rating in enumerate(book_stars)
        ]
    data_directory = ingest_files(tmp_path, write_csv(tmp_path / "r.csv", rows))
    assert {*read_frame(data_directory, "books")["title"]} == books.keys() - {"Соляная дорога"}
    assert read_frame(data_directory, "editions")["joined_by"].dropna().tolist() == ["same ratings"]
    assert len(read_frame(data_directory, "ratings")) == 150
    run_locally(data_directory)
    assert find_book(data_directory, "соляная дорога")["title"] == "The Salt Road"


@pytest.mark.parametrize(("join_editions", "reviews"), [(True, 6), (False, 12)])
def test_review_under_two_editions_is_deduplicated_only_with_join_editions(
    tmp_path, join_editions, reviews
):
    rows = [[book, n, f"{n}. {REVIEW}"] for book in "ab" for n in range(6)]
    path = write_csv(tmp_path / "r.csv", [["book_id", "user_id", "review"], *rows])
    data_directory = ingest_files(tmp_path, path, join_editions=join_editions)
    assert (
        len(read_frame(data_directory, "books")) == 1
        and len(read_frame(data_directory, "raw_reviews")) == reviews
    )


def test_identical_ratings_merge_translations_of_an_anonymous_work(tmp_path):
    books = [
        ("The Salt Saga", "Anonymous", 9000),
        ("La Saga du sel", "Anonymous", 9000),
        ("Emma", "Jane Austen", 500),
        ("Dune", "Frank Herbert", 700),
    ]
    rows = [["book_id", "title", "author", "ratings_count", "user_id", "rating"]]
    for book_id, book in enumerate(books):
        rows += [[book_id, *book, reader, 1 + reader % 5] for reader in range(20)]
    data_directory = ingest_files(tmp_path, write_csv(tmp_path / "r.csv", rows))
    assert sorted(read_frame(data_directory, "books")["n_editions"]) == [1, 1, 2]
