import numpy as np
import pandas as pd
import pytest

from bookdim_pipeline import api
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.settings.file import save_options
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline_tests.helpers import LAYOUTS, read_frame, write_csv, write_file

EXPORTS = ["goodreads_export_2019.csv", "goodreads_export_2026.csv", "storygraph_export.csv"]
SPACE_BOOKS = {
    "Neuromancer": "William Gibson",
    "Snow Crash": "Neal Stephenson",
    "Dune": "Frank Herbert",
    "The Left Hand of Darkness": "Ursula K. Le Guin",
    "Dune Messiah": "Frank Herbert",
}
MANNERS_BOOKS = {
    "Pride and Prejudice": "Jane Austen",
    "Emma": "Jane Austen",
    "Piranesi": "Susanna Clarke",
}


def run_on_clustered_ratings(directory):
    """Model two clusters of readers, each of which prefers one genre. Emma is two works."""
    books = []
    for cluster, (genre, authors_by_title) in enumerate(
        [("Space", SPACE_BOOKS), ("Manners", MANNERS_BOOKS)]
    ):
        books += [(title, author, cluster) for title, author in authors_by_title.items()]
        books += [(f"{genre} {n}", f"Writer {genre} {n}", cluster) for n in range(15)]
    books.append(("Emma", "Jane Austen", 0))
    records = [
        dict(book_id=str(n), work_id=f"w{n}", title=title, authors=author, isbn="")
        for n, (title, author, _) in enumerate(books)
    ]
    records[5]["isbn"] = "0312853122"
    write_file(directory / "in/books.json", records)
    rng = np.random.default_rng(0)
    ratings = [
        [reader, book_id, (4 if cluster == reader % 2 else 1) + rng.integers(2)]
        for reader in range(300)
        for book_id, (_, _, cluster) in enumerate(books)
        if rng.random() < (0.6 if cluster == reader % 2 else 0.15)
    ]
    write_csv(directory / "in/ratings.csv", [["user_id", "book_id", "rating"], *ratings])
    data_directory = DataDirectory.from_path(directory / "out")
    save_options(data_directory, {"inputs": [str(directory / "in")]})
    run_locally(data_directory)


@pytest.fixture(scope="module")
def clustered_run(build_shared_directory):
    return DataDirectory.from_path(
        build_shared_directory("clusters", run_on_clustered_ratings) / "out"
    )


@pytest.mark.parametrize("file_name", EXPORTS)
def test_export_rows_are_matched_and_read_books_are_excluded(clustered_run, file_name):
    result = api.recommend(LAYOUTS / file_name, clustered_run.root, n=100)
    assert [entry["matched_by"] for entry in result.matched] == ["title and author"] * 4
    assert [entry["title"] for entry in result.unmatched] == ["A Book Nobody Catalogued"]
    titles = [pick["title"] for pick in result.picks]
    assert {*titles} & {*SPACE_BOOKS, *MANNERS_BOOKS} == {"Dune Messiah", "Piranesi"}
    assert all(title.startswith(("Space", "Dune")) for title in titles[:10])
    assert result.picks[0]["because_you_liked"][0].split(" (")[0] in SPACE_BOOKS


def test_both_goodreads_export_formats_return_equal_results(clustered_run):
    old_format_result, new_format_result = (
        api.recommend(LAYOUTS / name, clustered_run.root) for name in EXPORTS[:2]
    )
    assert old_format_result == new_format_result


def test_to_read_and_gems_options_restrict_the_candidates(clustered_run):
    to_read_result = api.recommend(LAYOUTS / EXPORTS[0], clustered_run.root, to_read=True)
    assert [pick["title"] for pick in to_read_result.picks] == ["Piranesi"]
    gems_result = api.recommend(LAYOUTS / EXPORTS[0], clustered_run.root, gems=True)
    gem_ids = {pick["book_id"] for pick in gems_result.picks}
    assert gem_ids and gem_ids <= {*read_frame(clustered_run, "hidden_gems")["book_id"]}


def test_id_and_isbn_take_precedence_over_the_title(clustered_run, tmp_path):
    rows = [
        ["Book Id", "Title", "Author", "ISBN13", "My Rating", "Exclusive Shelf"],
        [1, "Dune", "Frank Herbert", "", 5, "read"],
        [999, "Dune", "Frank Herbert", '="9780312853129"', 5, "read"],
    ]
    result = api.recommend(write_csv(tmp_path / "export.csv", rows), clustered_run.root)
    matches = [(entry["book_id"], entry["matched_by"]) for entry in result.matched]
    assert matches == [("w1", "id"), ("w5", "ISBN")]


def test_invalid_row_is_reported_as_unmatched_with_its_line_number(clustered_run, tmp_path):
    rows = [["Title", "Rating"], ["Dune", 5], ["", 4], ["Snow Crash", 4]]
    result = api.recommend(write_csv(tmp_path / "export.csv", rows), clustered_run.root)
    assert len(result.matched) == 2
    assert [entry["reason"].split(":")[0] for entry in result.unmatched] == ["line 3"]


def test_table_of_several_readers_is_rejected(clustered_run):
    with pytest.raises(api.BookdimError, match="of 4 readers"):
        api.recommend(LAYOUTS / "worded_ratings.csv", clustered_run.root)


def test_no_matching_input_book_raises(clustered_run):
    with pytest.raises(api.BookdimError, match="no rated or read book among the 1 given"):
        api.recommend(folder=clustered_run.root, like="Unheard Of")


def test_liked_titles_return_similar_books_with_explanations(clustered_run):
    titles = ["neuromancer", "snow crsah", "snow crimes"]
    result = api.recommend(folder=clustered_run.root, n=8, like=titles)
    assert [entry["title"] for entry in result.unmatched] == ["snow crimes"]
    picks = result.frame()
    assert not picks["title"].str.startswith("Manners").any() and len(picks) == 8
    explanations = {*picks["because_you_liked"].explode().dropna()}
    assert explanations and explanations <= {"Neuromancer", "Snow Crash"}


def test_dataframe_of_unrated_titles_is_accepted_with_filters(clustered_run):
    history = pd.DataFrame({"title": ["Piranesi", "Manners 1", "Manners 2"]})
    picks = api.recommend(history, clustered_run.root, 8).frame()
    assert not picks["title"].str.startswith("Space").any()
    filtered_picks = api.recommend(history, clustered_run.root, author="gibson").frame()
    assert {*filtered_picks["title"]} == {"Neuromancer"}
