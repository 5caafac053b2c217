"""Tests of links, history, filters and sliders."""

import pytest

from bookdim_pipeline_tests.report.report_fixtures import BOOKS, GEMS
from bookdim_pipeline_tests.report.report_page import DESKTOP, PHONE


def test_book_has_its_listed_rank_and_its_link_keeps_the_threshold(report_page):
    page = report_page.page
    report_page.open_fragment("view=gems&bar=70&genre=crime")
    rank, appeal = (report_page.get_column("gems", name)[5].strip() for name in ("#", "Appeal"))
    book_id = report_page.list_book_ids("gems")[5]
    assert int(rank) != [book["book_id"] for book in GEMS].index(book_id) + 1
    url = page.locator("#gems-table td.book > div > a").nth(5).evaluate("link => link.href")
    page.goto("about:blank")
    page.goto(url)
    panel_text = page.wait_for_selector("#panel[open]").inner_text()
    assert f"hidden gem no. {rank}." in panel_text and f"About {appeal} of" in panel_text
    assert page.input_value("#gems [name=genre]") == "crime"
    page.click("#panel-body a >> nth=0")
    assert f"appeal {appeal} · gem no. {rank}" in report_page.get_text("#panel-body")


def test_loved_books_survive_a_change_of_view(report_page):
    report_page.open_fragment("view=picks&loved=web")
    for tab in ("Hidden gems", "Your picks"):
        report_page.page.click(f"nav >> text={tab}")
    assert report_page.page.url.endswith("#view=picks&loved=web")


def test_appeal_filter_keeps_every_book_displayed_at_its_bound(report_page):
    report_page.open_fragment("view=gems&show=all&share=80")
    appeals = report_page.read_csv("gems")["appeal"]
    assert len(appeals) == sum(book["appeal"] >= 0.795 for book in BOOKS)
    report_page.page.fill("#gems [name=page]", "999")
    assert report_page.get_column("gems", "Appeal")[-1].startswith("80%") and appeals.min() < 0.8


@pytest.mark.parametrize("name", ["min", "max", "share"])
@pytest.mark.parametrize("filters", ["show=all", "genre=children"])
def test_every_slider_step_changes_the_list(report_page, name, filters):
    report_page.open_fragment(f"view=gems&{filters}")
    summaries = report_page.page.locator(f"#gems-{name}-slider").evaluate("""slider =>
        Array.from({ length: Number(slider.max) + 1 }, (_, step) => {
            slider.value = step;
            slider.dispatchEvent(new Event("input"));
            return slider.valueAsNumber === step && getElement("gems-count").textContent;
        })""")
    assert all(summaries) and len(set(summaries)) == len(summaries) > 15


def test_lead_sentence_names_the_first_listed_book(report_page):
    report_page.open_fragment("view=entropy")
    report_page.page.select_option("#entropy [name=genre]", "fantasy")
    assert report_page.get_text("#entropy-words").startswith(
        "The Blade Itself is the most many-sided of 2 books in this list, and surely so"
    )
    report_page.page.fill("#entropy [name=tag]", "revenge")
    assert "Best Served Cold is the only book in this list" in report_page.get_text("#entropy")
    report_page.page.fill("#entropy [name=tag]", "no such tag")
    assert report_page.get_text("#entropy-words") == "No scored book passes these filters."


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_page_down_scrolls_the_panel_and_back_restores_its_position(report_page, width):
    page = report_page.page
    report_page.open_fragment("view=entropy", width)
    page.click("#entropy-table >> text=The Blade Itself")
    page_position = page.evaluate("scrollY")
    page.keyboard.press("PageDown")
    page.wait_for_function("history.state.panel > 300")
    assert page.evaluate("scrollY") == page_position
    link = page.locator("#panel-more a", has_text="Best Served Cold").first
    link.scroll_into_view_if_needed()
    panel_position = page.evaluate("getElement('panel').scrollTop")
    link.dispatch_event("click")
    assert page.evaluate("getElement('panel').scrollTop") == 0
    page.go_back()
    assert report_page.get_text("#panel-title") == "The Blade Itself"
    assert page.evaluate("getElement('panel').scrollTop") == panel_position > 1000


def test_back_restores_the_position_in_a_view(report_page):
    page = report_page.page
    report_page.open_fragment("view=gems")
    page.evaluate("scrollTo(0, 500)")
    page.dispatch_event("nav >> text=Findings", "click")
    assert page.evaluate("scrollY") == 0
    page.go_back()
    page.wait_for_function("scrollY === 500")


def test_page_number_is_clamped(report_page):
    page = report_page.page
    report_page.open_fragment("view=gems&page=999")
    assert page.url.endswith("page=50") and report_page.get_text("#gems-pages") == "of 50"
    for typed_text, expected_page in (("0", "1"), ("999", "50"), ("-4", "1"), ("7", "7")):
        page.fill("#gems [name=page]", typed_text)
        assert page.input_value("#gems [name=page]") == expected_page
    assert report_page.get_column("gems", "#")[0] == "121"
