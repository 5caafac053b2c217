import json

import numpy as np
import pandas as pd
import pytest

from bookdim_pipeline import api
from bookdim_pipeline.ranking_changes import list_changes
from bookdim_pipeline_tests.cli.runner import invoke_cli
from bookdim_pipeline_tests.helpers import (
    copy_data_directory,
    rerun_and_get_rebuilt_tables,
    write_csv,
)
from bookdim_pipeline_tests.queries.test_title_search import BOOKS, catalogue_run  # noqa: F401


def build_ranking(scores, half_width=0.05):
    frame = pd.DataFrame({"score": scores, "title": "A title", "author": "An author"})
    ranks = frame["score"].rank(ascending=False)
    return frame.assign(
        low=frame["score"] - half_width, high=frame["score"] + half_width, rank=ranks
    )


def test_small_perturbation_is_noise_and_a_large_change_is_significant():
    rng = np.random.default_rng(0)
    scores = pd.Series(np.linspace(0.9, 0.5, 400))
    perturbed_scores = scores + rng.normal(0, 0.01, 400)
    perturbed_scores[300] = 0.95
    perturbed_scores[400] = 0.96
    changes = list_changes(build_ranking(scores), build_ranking(perturbed_scores.drop(0)), 40)
    significant_changes = changes[changes["cause"] != "noise"]
    assert significant_changes[["book_id", "change", "cause"]].to_numpy().tolist() == [
        [400, "entered", "newly scored"],
        [300, "entered", "score changed"],
        [0, "left", "no longer scored"],
    ]
    assert len(changes) > len(significant_changes)


def test_rescaled_scores_are_no_change():
    scores = pd.Series(np.linspace(0.9, 0.5, 50))
    assert list_changes(build_ranking(scores), build_ranking(3 * scores + 1, 0.15), 10).empty


def test_compare_without_other_uses_the_previous_run(catalogue_run, tmp_path):  # noqa: F811
    data_directory = copy_data_directory(catalogue_run, tmp_path / "out")
    with pytest.raises(api.BookdimError, match="no previous run"):
        api.compare_runs(data_directory.root)
    ratings = [[reader, len(BOOKS) - 1, 5] for reader in range(20)]
    path = write_csv(tmp_path / "new.csv", [["user_id", "book_id", "rating"], *ratings])
    inputs = [str(catalogue_run.root.parent / "in"), str(path)]
    rerun_and_get_rebuilt_tables(data_directory, inputs=inputs, id_namespaces="shared")
    rerun_and_get_rebuilt_tables(data_directory)
    changes = api.compare_runs(data_directory.root)
    assert changes[["title", "cause"]].iloc[0].tolist() == [BOOKS[-1][0], "newly scored"]
    assert changes.equals(api.compare_runs(data_directory.root, catalogue_run.root))
    process = invoke_cli("compare", "--format", "json", "--out", data_directory.root)
    assert [row["book_id"] for row in json.loads(process.stdout)] == [*changes["book_id"]]
