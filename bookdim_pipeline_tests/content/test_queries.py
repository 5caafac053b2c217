import json

import pandas as pd
import pytest

from bookdim_pipeline import api
from bookdim_pipeline.queries.unrated_books import match_by_content
from bookdim_pipeline_tests.cli.runner import invoke_cli
from bookdim_pipeline_tests.content.catalogue import ISOLATED_TITLE, UNRATED_TITLE, WORDS_BY_SUBJECT
from bookdim_pipeline_tests.helpers import copy_data_directory, read_frame

MARIN_TITLES = {
    "Ebb (Tides, #1)",
    "Flow (Tides, #2)",
    "Surge (Tides, #3)",
    "Tides",
    "Ebb / Flow",
    "Harbour",
}


def list_titles(data_directory, history=None, **options):
    return [
        pick["title"] for pick in api.recommend(history, data_directory.root, 100, **options).picks
    ]


def get_book_id(data_directory, title):
    return read_frame(data_directory, "books").set_index("title")["book_id"][title]


def test_every_pick_has_evidence_and_a_shortfall_has_a_reason(content_run):
    result = api.recommend(folder=content_run.root, n=100, like="Garden Bbbb")
    evidence = {pick["title"]: pick["evidence"] for pick in result.picks}
    assert len(evidence) == 16 and all(
        title.startswith(("Garden", ISOLATED_TITLE)) for title in evidence
    )
    assert evidence[ISOLATED_TITLE][0].startswith("both tagged garden")
    ratings = read_frame(content_run, "ratings")
    first_readers, second_readers = (
        {*ratings.query(f"book_id == '{get_book_id(content_run, title)}'")["user_id"]}
        for title in ("Garden Bbbb", "Garden Cccc")
    )
    assert evidence["Garden Cccc"][0].startswith(
        f"{len(first_readers & second_readers)} shared readers, both"
    )
    assert "shares 3 readers or agrees in content with a liked book" in result.shortfall_reason
    assert api.recommend(folder=content_run.root, n=3, like="Garden Bbbb").shortfall_reason is None


def test_only_the_next_volume_is_recommended_and_no_omnibus(content_run):
    titles = list_titles(content_run, like="Ebb")
    assert {*titles} & MARIN_TITLES == {"Flow (Tides, #2)", "Harbour"}


def test_disliked_author_is_excluded(content_run):
    assert {*list_titles(content_run, like="Sea Bbbb")} & MARIN_TITLES
    titles = list_titles(content_run, like="Sea Bbbb", dislike="Ebb")
    assert titles and not {*titles} & MARIN_TITLES


def test_low_stars_exclude_the_series_of_an_author_who_is_also_liked(content_run):
    history = pd.DataFrame({"title": ["Harbour", "Ebb", "Sea Bbbb"], "rating": [5, 1, 4]})
    titles = list_titles(content_run, history)
    assert titles and not {*titles} & MARIN_TITLES


def test_disliked_subject_is_ranked_lower(content_run):
    liked_titles = ["Space Bbbb", "Crime Bbbb"]
    for disliked_subject, expected in (("Space", "Crime"), ("Crime", "Space")):
        titles = list_titles(
            content_run,
            like=liked_titles,
            dislike=[f"{disliked_subject} Cccc", f"{disliked_subject} Dddd"],
        )
        assert sum(title.startswith(expected) for title in titles[:10]) >= 8


def test_history_without_a_liked_book_raises(content_run):
    with pytest.raises(api.BookdimError, match="2 stars or fewer"):
        list_titles(
            content_run,
            pd.DataFrame({"title": ["Ebb", "Harbour"], "rating": [1, 2]}),
            like="Absent",
        )


def test_discover_excludes_most_rated_authors(content_run):
    titles = list_titles(content_run, like="Sea Bbbb", discover=True)
    assert titles and not {*titles} & MARIN_TITLES  # Bo Marin is the most-rated author.


def test_terminal_shows_evidence_and_discoveries(content_run):
    process = invoke_cli(
        "recommend",
        "--like",
        "Sea Bbbb",
        "--dislike",
        "Crime Bbbb",
        "-n",
        "2",
        "--out",
        content_run.root,
    )
    assert "Sea Bbbb, by Ann seab" in process.stderr and "Disliked: Crime Bbbb" in process.stderr
    picks_output, discoveries_output = process.stdout.split("--discover lists more")
    assert (
        "you might give it" in picks_output
        and "shared readers" in picks_output
        and "Ann sea" in discoveries_output
    )


def test_comparable_titles_use_content_where_readers_are_missing(content_run):
    titles = read_frame(content_run, "books").set_index("book_id")["title"]
    rows_by_book = dict(iter(read_frame(content_run, "similar_books").groupby("book_id")))
    isolated_rows = rows_by_book[get_book_id(content_run, ISOLATED_TITLE)]
    assert isolated_rows["rank"].tolist() == [1, 2, 3, 4, 5] and {*isolated_rows["basis"]} == {
        "content"
    }
    assert titles[isolated_rows["similar_id"]].str.startswith("Garden").all()
    other_author_titles = titles[rows_by_book[get_book_id(content_run, "Harbour")]["similar_id"]]
    assert other_author_titles.str.startswith("Sea").all()


def test_unrated_book_gets_comparable_titles_and_likely_readers(content_run):
    matches = match_by_content(content_run, get_book_id(content_run, UNRATED_TITLE))
    assert len(matches.comparable_titles) == 5
    assert all("garden" in row["evidence"] for row in matches.comparable_titles)
    assert {int(row["user_id"][1:]) % 4 for row in matches.likely_readers} == {2}
    assert matches.likely_reader_count >= 20


def test_search_ranks_by_description_and_applies_filters(content_run):
    books = api.search_books(
        " ".join(WORDS_BY_SUBJECT["space"] * 2), content_run.root, 5, max_year=1995
    )
    assert len(books) == 5 and books["title"].str.startswith("Space").all()
    assert books["year"].max() <= 1995 and books["evidence"].tolist() == [["description"]] * 5


def test_search_command_matches_tags_and_writes_a_file(content_run, tmp_path):
    path = tmp_path / "found.json"
    invoke_cli("search", "crimes", "-n", "4", "--output", path, "--out", content_run.root)
    rows = json.loads(path.read_text())
    assert len(rows) == 4 and all(row["title"].startswith("Crime") for row in rows)
    assert "tagged crime" in rows[0]["evidence"][-1]


def test_search_without_descriptions_uses_reviews_and_warns(completed_run):
    review = read_frame(completed_run, "selected_reviews")["embedded_text"][0]
    process = invoke_cli("search", review, "--out", completed_run.root)
    assert "uses tags and reviews only" in process.stderr and "reviews" in process.stdout


def test_search_without_any_content_reports_the_missing_inputs(content_run, tmp_path):
    data_directory = copy_data_directory(content_run, tmp_path / "out")
    data_directory.get_table("book_content").path.unlink()  # as in a directory of format 3
    with pytest.raises(api.BookdimError, match="no descriptions, tags, genres or scored reviews"):
        api.search_books("the sea", data_directory.root)
    with pytest.raises(api.BookdimError, match="text must describe a book"):
        api.search_books(" ", content_run.root)
