import inspect
import re
import subprocess
import sys

import numpy as np
import pytest

from bookdim_pipeline import api
from bookdim_pipeline.embedding.encoder_selection import select_encoder
from bookdim_pipeline.queries import text_scoring
from bookdim_pipeline_tests.helpers import REVIEW, rerun_and_get_rebuilt_tables


def test_score_texts_matches_the_pipeline(completed_run, tiny_model):
    tables = api.open_folder(completed_run.root)
    reviews = tables["raw_reviews"].merge(tables["books"][["book_id", "title", "author"]])
    scores = api.score_texts(reviews, model=tiny_model, device="cpu").dropna(subset="entropy")
    merged_scores = tables["book_entropy"].merge(scores, on="book_id")
    assert len(merged_scores) == 24
    for name in ("entropy", "entropy_adjusted", "entropy_low"):
        assert np.allclose(merged_scores[f"{name}_x"], merged_scores[f"{name}_y"], atol=1e-3)
    assert api.compare_rankings(tables["book_entropy"], scores)["spearman"].min() > 0.99


def test_score_texts_validates_once_for_each_settings(completed_run, tiny_model, monkeypatch):
    reviews = api.open_folder(completed_run.root)["selected_reviews"]["review_text"].tolist()
    sample_sizes = []

    def record_selection(settings, sample):
        sample_sizes.append(len(sample))
        return select_encoder(settings, sample)

    monkeypatch.setattr(text_scoring, "select_encoder", record_selection)
    monkeypatch.setattr(text_scoring, "_validated_encoders", {})
    for count, seed in [(20, 0), (60, 0), (70, 0), (20, 0), (60, 1)]:
        api.score_texts(reviews[:count], model=tiny_model, precision="exact", seed=seed)
    assert sample_sizes == [20, 50, 50]


def test_score_texts_reuses_titles_and_vectors_of_a_data_directory(completed_run, monkeypatch):
    monkeypatch.setattr("bookdim_pipeline.embedding.encoder_selection.load_encoder", None)
    tables = api.open_folder(completed_run.root)
    scores = api.score_texts(tables["raw_reviews"], folder=completed_run.root)
    actual = scores.dropna(subset="entropy")["entropy_adjusted"].tolist()
    expected = tables["book_entropy"].dropna(subset="entropy")["entropy_adjusted"].tolist()
    assert actual == pytest.approx(expected)
    with pytest.raises(api.BookdimError, match="conflicts with model. Pass one or the other"):
        api.score_texts(tables["raw_reviews"], folder=completed_run.root, model="another")


def test_score_texts_drops_a_text_duplicated_across_three_books(completed_run, tiny_model):
    reviews = api.open_folder(completed_run.root)["selected_reviews"]
    groups = list(reviews.groupby("book_id")["review_text"])[:3]
    texts_by_book = {book_id: [*texts[:20], REVIEW] for book_id, texts in groups}
    assert api.score_texts(texts_by_book, model=tiny_model)["n_reviews"].tolist() == [20] * 3


def test_tables_lookup_raises_after_a_run_replaces_the_snapshot(data_directory):
    tables = api.open_folder(data_directory.root)
    rerun_and_get_rebuilt_tables(data_directory, like_stars=3)
    tables["book_appeal"]
    rerun_and_get_rebuilt_tables(data_directory, like_stars=5)
    with pytest.raises(api.BookdimError, match="open_folder again"):
        tables["hidden_gems"]


def test_score_texts_error_reports_the_usable_review_count(tiny_model):
    with pytest.raises(api.BookdimError, match="0 of 2 reviews are usable"):
        api.score_texts(["Short", None], model=tiny_model)


def test_api_does_not_import_dagster():
    script = "import sys; sys.modules['dagster'] = None; import bookdim_pipeline.api"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("name", api.__all__)
def test_public_docstring_has_an_example_and_describes_every_parameter(name):
    member = getattr(api, name)
    docstring = inspect.getdoc(member)
    assert "Example:" in docstring
    if inspect.isfunction(member):
        assert "Returns:" in docstring and "Raises:" in docstring
        documented_names = re.findall(r"^ +\**(\w+):", docstring, re.MULTILINE)
        assert {*inspect.signature(member).parameters} <= {*documented_names}
