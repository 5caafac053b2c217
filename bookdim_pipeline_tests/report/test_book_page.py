import pytest
from axe_playwright_python.sync_playwright import Axe

from bookdim_pipeline_tests.report.report_fixtures import XSS_TEXT, write_report
from bookdim_pipeline_tests.report.report_page import DESKTOP, PHONE, read_report_text


def test_book_page_shows_scores_topics_and_similar_books(report_page):
    report_page.open_fragment("view=entropy")
    report_page.page.mouse.click(*report_page.locate_point("entropy", "blade"))
    panel_text = report_page.page.wait_for_selector("#panel[open]").inner_text()
    for expected in (
        "4th of 40 books",
        "anywhere from 1st to 10th",
        "3.770 (likely range 3.750–3.790)",
        "About 92% of readers",
        "30% raise it (60 readers). They give it 4.5 stars, 0.4 above its average.",
        "A torturer to root for.",
        "Best Served Cold\nJoe Abercrombie · 20 shared readers",
        "Filler 2\nWriter 2 · a similar subject",
        "3,000 readers gave it 4.2 stars on average, and 2,400 of them liked it.",
        "Reviewed in similar words\nPride and Prejudice",
    ):
        assert expected in panel_text
    lovers_text, haters_text = report_page.get_texts("#panel-more h4 + ul")
    assert "Such wit." in lovers_text and "maps" not in lovers_text
    assert "40% of its 120 lovers raise it, against 10% of its 40 haters" in lovers_text
    assert "maps\n30% raise it (60 readers).\n" in panel_text
    assert "Nothing happens." in haters_text and "Too glib." not in haters_text


def test_book_comparison_reports_significance(report_page):
    report_page.open_fragment("book=blade")
    for query, expected_text in (
        (
            "pride",
            "Pride and Prejudice is surely the more many-sided, by 0.030 (likely range 0.002",
        ),
        ("filler 0", "Neither is surely the more many-sided: Filler 0 leads by 0.010"),
        ("filler 3000", "Filler 3000 has no score"),
    ):
        report_page.select_match("compare-find", query)
        assert expected_text in report_page.get_text("#compare")
    assert "The Blade Itself surely appeals to more" in report_page.get_text("#compare")


def test_url_restores_filters_and_open_book(report_page):
    page = report_page.page

    def get_view_state():
        title = report_page.get_text("#panel-title") if page.is_visible("#panel") else None
        return page.input_value("#gems [name=max]"), report_page.list_book_ids("gems"), title

    page.click("nav >> text=Hidden gems")
    view_states = [get_view_state()]
    page.locator("#gems [name=max]").press_sequentially("12")
    page.wait_for_url("**max=12")
    view_states.append(get_view_state())
    page.click("#gems-table a")
    view_states.append(get_view_state())
    assert view_states[2] == ("12", ["f0", "f2", "f4", "f6"], "Filler 0")
    page.reload()
    page.wait_for_selector("body[data-ready]")
    assert get_view_state() == view_states[2]
    for navigate, state_index in ((page.go_back, 1), (page.go_back, 0), (page.go_forward, 1)):
        navigate()
        assert get_view_state() == view_states[state_index]


def test_invalid_url_parameters_fall_back_to_defaults(report_page):
    report_page.open_fragment("view=gems&genre=none&bar=99&page=-3&max=x&book=gone")
    assert (
        report_page.list_book_ids("gems")[0] == "f0"
        and report_page.get_text("#panel-title") == "Not in this report"
    )
    report_page.open_fragment("view=panel")
    assert report_page.page.is_visible("#findings")


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_closing_panel_restores_focus(report_page, width):
    page = report_page.page
    report_page.open_fragment("view=entropy", width)
    page.press("#entropy-table >> text=The Blade Itself", "Enter")
    assert report_page.get_focused_element() == "panel-title"
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    assert report_page.get_focused_element() == "Joe Abercrombie"
    page.locator("#panel-more a").last.scroll_into_view_if_needed()
    assert 0 <= page.locator("#panel-close").bounding_box()["y"] < 200
    page.fill("#compare-find", "pride")
    page.keyboard.press("Escape")  # closes only the option list
    assert page.is_visible("#panel")
    page.keyboard.press("Escape")
    assert page.is_hidden("#panel") and report_page.get_focused_element() == "The Blade Itself"


@pytest.mark.parametrize(
    ("width", "theme"), [(DESKTOP, "light"), (PHONE, "light"), (DESKTOP, "dark")]
)
def test_axe_finds_no_serious_violation(report_page, width, theme):
    views = ["findings", "entropy", "gems&map=on", "both", "picks&loved=web", "tastes", "trust"]
    views += ["search&q=the", "tastes&book=blade&vs=pride", "tastes&author=Joe+Abercrombie"]
    views += ["topics", "changes"]
    page = report_page.page
    page.emulate_media(color_scheme=theme)
    page.evaluate(Axe().axe_script)
    for view in views:
        report_page.open_fragment(f"view={view}", width)
        if page.locator(".plot:visible").count():
            page.wait_for_selector(".plot[data-ready]:visible")
        page.evaluate("for (const each of document.querySelectorAll('details')) each.open = true")
        if page.is_hidden("#panel"):
            report_page.search_options("find", "the" if view == "findings" else "")
        violations = page.evaluate(
            "axe.run({resultTypes: ['violations']}).then(all => all.violations)"
        )
        serious_violations = [
            violation for violation in violations if violation["impact"] in ("serious", "critical")
        ]
        assert [
            (violation["id"], violation["nodes"][0]["html"]) for violation in serious_violations
        ] == [], view
        assert page.evaluate("document.documentElement.scrollWidth") <= width, view


def test_markup_and_formulas_are_escaped(report_page):
    report_page.open_fragment("view=entropy")
    report_page.page.mouse.move(*report_page.locate_point("entropy", "attack"))
    assert XSS_TEXT in report_page.page.wait_for_selector("#tip:visible").inner_text()
    assert report_page.search_options("find", "onerror")[0] == XSS_TEXT
    report_page.open_fragment("view=tastes&book=attack&vs=formula")
    assert (
        XSS_TEXT in report_page.get_text("#tastes")
        and report_page.get_text("#panel blockquote") == XSS_TEXT
    )
    report_page.open_fragment("view=gems&show=all")
    assert "'=1+1" in report_page.read_csv("gems")["title"].tolist()
    assert (
        report_page.page.evaluate("window.hacked") is None
        and not report_page.page.locator("img").count()
    )


def test_quotes_setting_omits_quotes(report_page, report_tables, report_path, tmp_path):
    report_without_quotes = write_report(tmp_path, report_tables, quotes=False)
    for quote in ("A torturer to root for.", "Such wit.", "Nothing happens.", "has an opinion"):
        assert quote in read_report_text(report_path) and quote not in read_report_text(
            report_without_quotes
        )
    report_page.open_report(report_without_quotes, "book=blade")
    assert "torturer, wit" in report_page.get_text("#panel") and not report_page.get_texts(
        "blockquote"
    )
