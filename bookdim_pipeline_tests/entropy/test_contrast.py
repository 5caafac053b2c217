import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

from bookdim_pipeline import api
from bookdim_pipeline.cli.main import app
from bookdim_pipeline.core.significance import decide_claims
from bookdim_pipeline.core.spectrum import compute_gram_matrix
from bookdim_pipeline.entropy import contrast
from bookdim_pipeline.queries import content_contrast
from bookdim_pipeline.queries.review_groups import label_groups
from bookdim_pipeline_tests.helpers import generate_unit_vectors, read_frame

UNADJUSTED_WEIGHTS = np.ones(1)


def build_sample(vectors):
    return contrast.ReviewSample(compute_gram_matrix(vectors), np.empty((len(vectors), 0)))


def compare_groups(rng, topic_count):
    review_sample = build_sample(
        np.vstack([generate_unit_vectors(rng, 12, n) for n in (topic_count, 1)])
    )
    return contrast.compare_within_books(
        [(review_sample, np.split(np.arange(24), 2))], 12, UNADJUSTED_WEIGHTS, rng
    )


def compare_books(rng, topic_count):
    pair = [build_sample(generate_unit_vectors(rng, 30, n)) for n in (topic_count, 1)]
    return contrast.compare_estimates(
        *contrast.estimate_scores(pair, 12, UNADJUSTED_WEIGHTS, rng), [30, 30]
    )


@pytest.mark.parametrize("compare", [compare_groups, compare_books])
def test_type_i_error_is_nominal_and_power_is_high(compare):
    rng = np.random.default_rng(0)
    assert 0.01 <= np.mean([compare(rng, 1).p < 0.05 for _ in range(150)]) <= 0.09
    results = [compare(rng, 12) for _ in range(20)]
    assert np.mean([result.low > 0 for result in results]) >= 0.7
    assert all((result.p < 0.05) == (result.low > 0) for result in results)


def test_t_test_and_holm_correction_match_reference_values():
    assert contrast.compare_across_books([1, 2, 3]).p == pytest.approx(0.0742, abs=1e-4)
    assert decide_claims([0.04, 0.01, 0.03]).adjusted_p == pytest.approx([0.06, 0.03, 0.06])


def test_book_contrast_equals_difference_of_adjusted_entropies(completed_run):
    books = read_frame(completed_run, "book_entropy").dropna(subset="entropy")
    top_book, bottom_book = books.iloc[0], books.iloc[-1]
    ids = (top_book["book_id"], bottom_book["book_id"])
    arguments = ["contrast", *ids, "--format", "json", "--out", str(completed_run.root)]
    (row,) = json.loads(CliRunner().invoke(app, arguments).stdout)
    assert row["difference"] == top_book["entropy_adjusted"] - bottom_book["entropy_adjusted"]
    assert 0 < row["low"] < row["difference"]
    assert row["p"] < 0.01


def test_several_books_get_an_overall_test_and_corrected_pairs(completed_run):
    books = read_frame(completed_run, "book_entropy").dropna(subset="entropy").iloc[[0, 1, -1]]
    ids = books["book_id"].tolist()
    rows = api.contrast(*ids, folder=completed_run.root, measure=["entropy", "content", "stars"])
    assert rows["measure"].tolist() == ["entropy"] * 4 + ["content"] * 4 + ["stars"] * 4
    for _, measure_rows in rows.groupby("measure"):
        overall_row = measure_rows.iloc[0]
        pairs = measure_rows[1:]
        assert overall_row["group"] == "all 3 books" and overall_row["p"] <= pairs["p_holm"].min()
        assert pairs["p_holm"].tolist() == decide_claims(pairs["p"]).adjusted_p.tolist()
        assert pairs["significant"].tolist() == (pairs["p_holm"] < 0.05).tolist()
    assert rows["p"][2] == api.contrast(ids[0], ids[2], folder=completed_run.root)["p"][0]
    assert rows["significant"][6] and rows["words"][6] + rows["words_against"][6]
    stars = (
        read_frame(completed_run, "selected_reviews")
        .dropna(subset="rating")
        .groupby("book_id")["rating"]
    )
    expected = stats.ttest_ind(stars.get_group(ids[0]), stars.get_group(ids[1]), equal_var=False)
    assert rows["p"][9] == pytest.approx(expected.pvalue, rel=1e-4)


def test_only_the_terminal_defaults_to_all_measures(completed_run):
    ids = read_frame(completed_run, "book_entropy")["book_id"][:2].tolist()
    arguments = ["contrast", *ids, "--out", str(completed_run.root)]
    text = CliRunner().invoke(app, arguments).stdout
    assert all(label in text for label in ("Variety (entropy):", "Content:", "Mean stars:"))
    header, _ = CliRunner().invoke(app, [*arguments, "--format", "csv"]).stdout.splitlines()
    assert header == (
        "group,against,n_reviews,n_reviews_against,n_books,draw_size,score,difference,low,high,p,"
        "measure,significant"
    )
    output = CliRunner().invoke(app, [*arguments, "--format", "json", "--measure", "stars"]).stdout
    assert [row["measure"] for row in json.loads(output)] == ["stars"]


def test_stars_are_skipped_for_groups_that_stars_define(completed_run):
    rows = api.contrast(by="stars", measure=["content", "stars"], folder=completed_run.root)
    assert rows["measure"].tolist() == ["content"] and rows["n_books"][0] > 5


def test_content_test_detects_a_shift_but_not_an_effect_of_length():
    rng = np.random.default_rng(0)
    is_first = np.arange(80) < 40

    def compute_p_value(shift):
        lengths = np.exp(rng.normal(5 + is_first, 0.7)).astype(int)
        vectors = rng.normal(size=(80, 8)) + np.log(lengths)[:, None]
        vectors[is_first, 0] += shift
        block = content_contrast.GroupedReviews(is_first, vectors, ["x" * n for n in lengths])
        return content_contrast.compare_content([block], rng)["p"]

    assert np.mean([compute_p_value(0) < 0.05 for _ in range(100)]) <= 0.09
    assert np.mean([compute_p_value(1.5) < 0.05 for _ in range(20)]) >= 0.8


def test_content_test_detects_a_subset_that_leaves_the_mean_unchanged():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(120, 32))
    vectors[:30, 0] += np.repeat([8, -8], 15)
    block = content_contrast.GroupedReviews(np.arange(120) < 60, vectors, ["x"] * 120)
    assert content_contrast.compare_content([block], rng)["p"] < 0.01


def test_topics_of_different_books_are_compared_by_their_keywords():
    texts = ["Two Translations, one plot"] * 20 + ["a plot, mistranslation"] * 20
    block = content_contrast.GroupedReviews(
        np.arange(40) < 20, np.empty((40, 0)), [text.ljust(40) for text in texts]
    )
    keyword_lists = [["Fagles", "translation"], ["plot"], ["Dublin"]]
    assert content_contrast.find_differing_keywords(
        [block], keyword_lists, np.random.default_rng(0)
    ) == (["translation (100% against 0%)"], [])


def test_differing_words_are_returned_per_group_without_spoiler_terms():
    texts = ["the plot, the translation, he dies"] * 20 + ["the plot, the narrator, the music"] * 20
    texts[0] = "the plot, the narrator, the music"
    block = content_contrast.GroupedReviews(
        np.arange(40) < 20, np.empty((40, 0)), [t.ljust(40) for t in texts]
    )
    assert content_contrast.find_differing_words([block], np.random.default_rng(0)) == (
        ["translation (95% against 0%)"],
        ["music (100% against 5%)", "narrator (100% against 5%)"],
    )


def test_draw_size_is_reduced_to_the_smaller_group(completed_run):
    reviews = read_frame(completed_run, "selected_reviews")
    is_liked_by_book = (reviews["rating"] >= 4).groupby(reviews["book_id"])
    min_sizes = np.minimum(is_liked_by_book.sum(), is_liked_by_book.size() - is_liked_by_book.sum())
    (single_book_row,) = api.contrast(
        min_sizes.idxmax(), by="stars", folder=completed_run.root
    ).itertuples()
    (pooled_row,) = api.contrast(by="Stars", folder=completed_run.root).itertuples()
    assert (single_book_row.n_books, single_book_row.draw_size) == (1, min_sizes.max())
    assert pooled_row.n_books == (min_sizes >= pooled_row.draw_size).sum() > 5


@pytest.mark.parametrize(
    ("books", "options", "message"),
    [
        (["1001"], {}, "Name two books"),
        (["1001", "1001"], {}, "Both name"),
        (["1001", "no such thing"], {}, "No book matches"),
        (["1001", "1002"], {"measure": "mood"}, "among entropy, content, stars"),
        ([], {"by": "stars", "measure": "stars"}, "not defined by stars"),
        ([], {"by": "mood"}, "one of stars, period"),
        ([], {"by": "period"}, "No two groups"),
        ([], {"by": "period", "split": "spring"}, "2020-03-01"),
    ],
)
def test_invalid_contrast_raises_descriptive_error(completed_run, books, options, message):
    with pytest.raises(api.BookdimError, match=message):
        api.contrast(*books, folder=completed_run.root, **options)


@pytest.mark.parametrize(
    ("column", "values", "split", "expected_codes"),
    [
        ("date", pd.to_datetime(["2019-01-01", "2021-01-01", None]), "2020", [0, 1, -1]),
        ("date", pd.to_datetime(["2022", "2019", "2021", "2020"]), None, [1, 0, 1, 0]),
        ("shop", ["Web", "mall", " web", "", None], None, [0, 1, 0, -1, -1]),
        ("votes", [*map(str, range(14))], None, [0] * 7 + [1] * 7),
        ("rating", [1, 2.5, 3, 4, None], "lovers-haters", [0, 0, -1, 1, -1]),
        ("rating", [1, 3, 5, None], "3", [0, 1, 1, -1]),
    ],
)
def test_label_groups_assigns_expected_codes(column, values, split, expected_codes):
    labels = label_groups(pd.DataFrame({"book_id": "a", column: values}), column, split)
    assert labels.cat.codes.tolist() == expected_codes
