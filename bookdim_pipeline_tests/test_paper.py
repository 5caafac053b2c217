"""The paper export, and its ownership of the files in its directory."""

import errno
import re
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from bookdim_pipeline import __version__, api
from bookdim_pipeline.paper import bundle, figures
from bookdim_pipeline.paper.result_tables import build_result_tables
from bookdim_pipeline_tests.helpers import extract_fixture, hash_tree, read_frame, write_file


def test_paper_writes_figures_methods_and_reviews(completed_run, tmp_path):
    written_paths = {
        path.name: path for path in api.write_paper(folder=completed_run.root, to=tmp_path)
    }
    top_book = read_frame(completed_run, "book_entropy").iloc[0]
    sampled_reviews = read_frame(completed_run, "selected_reviews")
    assert f"1. {top_book['title']}" in written_paths["entropy-ranking.svg"].read_text()
    assert written_paths["gems.pdf"].read_bytes().startswith(b"%PDF")
    methods_text = written_paths["methods.md"].read_text()
    assert all(
        text in methods_text
        for text in (
            __version__,
            f"sample has {len(sampled_reviews):,} reviews",
            "Roy, O.",
            "seed = 0",
        )
    )
    assert str(completed_run.root.parent) not in methods_text
    reviews = pd.read_parquet(written_paths["reviews.parquet"])
    assert (
        reviews["review_text"].equals(sampled_reviews["review_text"])
        and reviews["date"].notna().all()
    )
    vectors = (
        np.stack(t["vector"]) for t in (reviews, read_frame(completed_run, "review_embeddings"))
    )
    assert np.array_equal(*vectors)
    reviews_with_topics = read_frame(completed_run, "review_topics").drop_duplicates(
        ["book_id", "review"]
    )
    assert reviews["topic"].count() == len(reviews_with_topics) > 0


def test_paper_is_limited_to_requested_books(completed_run, tmp_path):
    book_id = read_frame(completed_run, "book_topics")["book_id"][0]
    written_paths = {
        p.name: p for p in api.write_paper(book_id, folder=completed_run.root, to=tmp_path)
    }
    assert {*pd.read_parquet(written_paths["reviews.parquet"])["book_id"]} == {book_id}
    (scores,) = pd.read_csv(written_paths["scores.csv"]).itertuples()
    title_words = "-".join(re.findall(r"\w+", scores.title.lower()))
    figure_svg = written_paths[f"topics-1-{title_words}.svg"].read_text()
    assert "Wilson" in figure_svg and f"n = {scores.n_used} reviews" in figure_svg
    assert len(pd.read_csv(written_paths["topics.csv"])) == scores.n_topics > 0
    assert "For 1 book, we clustered" in written_paths["methods.md"].read_text()


def test_paper_hashes_reader_ids_consistently(completed_run, tmp_path):
    api.write_paper(folder=completed_run.root, to=tmp_path)
    hashes = pd.read_parquet(tmp_path / "reviews.parquet")["user_id"]
    user_ids = read_frame(completed_run, "selected_reviews")["user_id"]
    assert hashes.notna().all() and not hashes.isin(user_ids).any()
    assert np.array_equal(pd.factorize(hashes)[0], pd.factorize(user_ids)[0])


def test_paper_draws_a_concept(data_directory, tmp_path):
    books = read_frame(data_directory, "book_entropy")[:2]
    arguments = {
        "folder": data_directory.root,
        "to": tmp_path / "paper",
        "concepts": ["the recipes"],
    }
    paths = {path.name: path for path in api.write_paper(*books["book_id"], **arguments)}
    expected = api.measure_concept("the recipes", *books["book_id"], folder=data_directory.root)
    assert pd.read_csv(paths["concepts.csv"])["match_count"].equals(expected["match_count"])
    figure_svg = paths["concept-1-the-recipes.svg"].read_text()
    assert all(f"{book.title} (n = {book.n_used})" in figure_svg for book in books.itertuples())
    assert "“the recipes” was raised in" in paths["methods.md"].read_text()


def test_scatter_labels_of_identical_points_do_not_overlap():
    books = pd.DataFrame({"book_id": range(40), "title": "A Book", "average_rating": 4.0})
    books = books.assign(entropy=3.7, entropy_low=3.0, entropy_high=3.71)
    figure = figures._draw_rating_scatter(books, "entropy", books)
    figure.draw_without_rendering()
    bounding_boxes = [Text.get_window_extent(label) for label in figure.axes[0].texts]
    assert len(bounding_boxes) == 40 and not any(a.overlaps(b) for a, b in pairwise(bounding_boxes))


def test_unextracted_topics_differ_from_no_topics(completed_run):
    ids = read_frame(completed_run, "book_entropy")["book_id"]
    topic_counts = build_result_tables(completed_run, [], {ids[0]: []})["scores.csv"]["n_topics"]
    assert topic_counts[0] == 0 and topic_counts[1:].isna().all()


@pytest.mark.parametrize("name", ["methods.md", "entropy-ranking.svg", "reviews.parquet"])
def test_paper_does_not_overwrite_user_file(completed_run, tmp_path, name):
    write_file(tmp_path / name, "the user's")
    old_hashes = hash_tree(tmp_path)
    with pytest.raises(api.BookdimError, match=f"Refusing to replace .*{name}.*--to"):
        api.write_paper(folder=completed_run.root, to=tmp_path)
    assert hash_tree(tmp_path) == old_hashes


def test_paper_removes_its_obsolete_files_and_keeps_edits(completed_run, tmp_path):
    target = tmp_path / "paper"
    notes_path = write_file(target / "notes.md", "the user's")
    book_id = read_frame(completed_run, "book_topics")["book_id"][0]
    api.write_paper(book_id, folder=completed_run.root, to=target)
    edited_figure = write_file(next(target.glob("topics-1-*.svg")), "edited")
    other_directory = extract_fixture(tmp_path, 3)
    written_paths = api.write_paper(folder=other_directory.root, to=target)
    assert {*target.iterdir()} == {
        *written_paths,
        notes_path,
        edited_figure,
        target / bundle.MANIFEST_FILE,
    }
    assert edited_figure.with_suffix(".pdf") not in written_paths
    write_file(target / "methods.md", (target / "methods.md").read_text() + "An added sentence.")
    with pytest.raises(api.BookdimError, match="methods.md"):
        api.write_paper(folder=other_directory.root, to=target)


def test_paper_without_manifest_is_backed_up_and_replaced(tmp_path):
    data_directory = extract_fixture(tmp_path, 3)
    methods_path, *_ = api.write_paper(folder=data_directory.root)
    methods_path.with_name(bundle.MANIFEST_FILE).unlink()
    write_file(
        methods_path,
        "# Methods\n\nWe used bookdim 0.4.1 (Python 3.14).\n\nAll settings: seed = 0.\n",
    )
    for name in ("scores.csv", "topics.csv"):  # A release without manifests wrote neither.
        methods_path.with_name(name).unlink()
    obsolete_figure = write_file(methods_path.with_name("topics-7.svg"), "from an earlier release")
    api.write_paper(folder=data_directory.root)
    (backup,) = methods_path.parent.glob(".bookdim-backups/*/topics-7.svg")
    assert backup.read_text() == "from an earlier release"
    assert not obsolete_figure.exists()


def test_full_disk_names_target_and_leaves_no_partial_export(completed_run, tmp_path, monkeypatch):
    def raise_disk_full_error(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(bundle, "draw_figures", raise_disk_full_error)
    with pytest.raises(api.BookdimError, match="is full") as error:
        api.write_paper(folder=completed_run.root, to=tmp_path)
    assert str(tmp_path) in str(error.value)
    assert not hash_tree(tmp_path)
