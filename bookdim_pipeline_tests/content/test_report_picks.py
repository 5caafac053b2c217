"""The report's picks against those of `recommend`, on a run of the whole pipeline."""

from urllib.parse import urlencode

import numpy as np
import pytest

from bookdim_pipeline import api
from bookdim_pipeline_tests.helpers import read_frame
from bookdim_pipeline_tests.report.report_page import ReportPage


@pytest.fixture(scope="module")
def picks_page(browser, content_run):
    report_page = ReportPage(browser.new_page())
    report_page.open_report(content_run.report)
    yield report_page
    report_page.page.close()
    assert not report_page.errors


def list_page_picks(picks_page, liked_ids, disliked_ids=(), show="all"):
    parameters = {"view": "picks", "loved": liked_ids, "disliked": disliked_ids, "show": show}
    picks_page.open_fragment(urlencode(parameters, doseq=True))
    picks_page.page.evaluate("waitForPaint()")
    return picks_page.list_book_ids("picks")[:10]


def sample_book_ids(data_directory, query_count, query_length):
    book_ids = read_frame(data_directory, "pick_links")["book_id"]
    rng = np.random.default_rng(query_length)
    return [rng.choice(book_ids, query_length, replace=False).tolist() for _ in range(query_count)]


def test_top_ten_equal_those_of_the_command_for_20_trios(picks_page, content_run):
    for book_ids in sample_book_ids(content_run, 20, 3):
        result = api.recommend(folder=content_run.root, n=10, like=book_ids)
        assert len(result.picks) == 10
        assert list_page_picks(picks_page, book_ids) == [pick["book_id"] for pick in result.picks]


@pytest.mark.parametrize(
    "show, options", [("all", {}), ("gems", {"gems": True}), ("discoveries", {"discover": True})]
)
def test_picks_with_a_dislike_equal_those_of_the_command(picks_page, content_run, show, options):
    for *liked_ids, disliked_id in sample_book_ids(content_run, 4, 4):
        result = api.recommend(
            folder=content_run.root, n=10, like=liked_ids, dislike=disliked_id, **options
        )
        expected = [pick["book_id"] for pick in result.picks]
        assert expected and list_page_picks(picks_page, liked_ids, [disliked_id], show) == expected


def test_series_rules_equal_those_of_the_command(picks_page, content_run):
    id_by_title = read_frame(content_run, "books").set_index("title")["book_id"]
    first_id, second_id, third_id = id_by_title[id_by_title.index.str.contains("#")].sort_values()
    for liked_ids, disliked_ids in (([second_id], []), ([id_by_title["Harbour"]], [third_id])):
        result = api.recommend(folder=content_run.root, n=10, like=liked_ids, dislike=disliked_ids)
        page_ids = list_page_picks(picks_page, liked_ids, disliked_ids)
        assert page_ids == [pick["book_id"] for pick in result.picks]
        assert not {first_id, id_by_title["Tides"]} & {*page_ids}
