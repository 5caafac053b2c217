import pytest

from bookdim_pipeline.report import catalogue
from bookdim_pipeline_tests.report.report_fixtures import (
    BOOKS,
    BOOKS_BY_ID,
    DEFINITION,
    FAILED_CHECK_MESSAGE,
    GEMS,
    SCORED_COUNT,
    build_scored_books,
    write_report,
    write_tables,
)


def get_ids(books):
    return [book["book_id"] for book in books]


def test_default_view_shows_findings_and_failed_checks(report_page):
    entropy_text, gems_text = (
        report_page.get_text("#findings-entropy"),
        report_page.get_text("#findings-gems"),
    )
    assert (
        "Pride and Prejudice is the most many-sided of 40 books, but 6 others cannot"
        in entropy_text
    )
    assert (
        "2 of 3 checks pass on this data, 1 fails" in entropy_text
        and FAILED_CHECK_MESSAGE in entropy_text
    )
    assert f"Filler 0 is the surest of {len(GEMS)} gems" in gems_text and DEFINITION in gems_text


def test_each_check_shows_result_and_source_column(report_page):
    report_page.page.click("nav >> text=Can I trust this?")
    check_results = [mark.split(":")[0] for mark in report_page.get_texts("#trust .mark")]
    assert check_results == ["Yes", "Yes", "No", "Yes", "Yes", "No", "Too little data to tell"]
    assert not any(word in report_page.get_text("#trust") for word in ("Spearman", "RMSE", "rmse"))
    for summary in report_page.page.query_selector_all(".check summary"):
        summary.click()
    naming_check_text, coverage_check_text = report_page.get_texts(".check:has(.failed)")
    assert (
        FAILED_CHECK_MESSAGE in naming_check_text
        and "entropy_adjusted against naming" in naming_check_text
    )
    assert (
        "70% of those books" in coverage_check_text
        and "backtest: coverage and mae of appeal" in coverage_check_text
    )


def test_failed_check_is_shown_with_the_ranking_that_it_affects(report_page):
    for view, expected in (
        ("entropy", [FAILED_CHECK_MESSAGE]),
        ("entropy&score=entropy", []),
        ("gems", ["70% of those books"]),
        ("both", [FAILED_CHECK_MESSAGE, "70% of those books"]),
        ("changes", [FAILED_CHECK_MESSAGE, "70% of those books"]),
        ("picks", []),
    ):
        report_page.open_fragment(f"view={view}")
        warnings = report_page.get_texts(".failed-check:visible")
        assert all(text in warning for text, warning in zip(expected, warnings, strict=True))


def test_highlighted_author_keeps_global_ranks(report_page):
    report_page.open_fragment("view=entropy")
    report_page.select_match("entropy-find", "abercrombie")
    assert report_page.get_column("entropy", "#") == ["4", "39"]
    assert report_page.read_csv("entropy")["place"].tolist() == [4, 39]
    assert report_page.get_plot_data("entropy", "labels")["text"] == [
        "The Blade Itself",
        "Best Served Cold",
    ]
    report_page.page.select_option("#entropy [name=score]", "entropy")
    assert report_page.get_column("entropy", "#") == ["2", "37"]


def test_ranking_shows_rank_ranges(report_page):
    """Books three ranks apart differ significantly, although their intervals overlap."""
    report_page.open_fragment("view=entropy")
    books = build_scored_books(SCORED_COUNT)
    assert report_page.list_book_ids("entropy") == get_ids(books[:20])
    assert report_page.get_column("entropy", "Could be")[:5] == [
        "1–7",
        "1–8",
        "1–9",
        "1–10",
        "1–11",
    ]
    assert sorted(report_page.get_plot_data("entropy", "intervals")["low"]) == pytest.approx(
        sorted(book["entropy_adjusted_low"] for book in books)
    )
    report_page.page.select_option("#entropy [name=genre]", "fantasy")
    assert report_page.get_column("entropy", "#") == ["4", "39"]


def test_two_scored_books_show_ranks_without_percentiles(report_page, tmp_path):
    report = write_report(tmp_path, write_tables(tmp_path, scored=2, gems=[]))
    for book_id, rank in (("pride", "1st"), ("attack", "2nd")):
        report_page.open_report(report, f"book={book_id}")
        panel_text = report_page.get_text("#panel-body")
        assert f"{rank} of 2 books." in panel_text and "% of" not in panel_text
    assert "no other is surely behind it" in report_page.get_text("#findings")
    assert report_page.get_texts("nav a") == ["Findings", "Many-sided books", "Can I trust this?"]


def test_gems_view_defaults_to_gems_and_shows_definition(report_page):
    report_page.page.click("nav >> text=Hidden gems")
    assert report_page.list_book_ids("gems") == get_ids(
        GEMS[:20]
    ) and DEFINITION in report_page.get_text("#gems")
    report_page.page.select_option("#gems [name=show]", "all")
    assert report_page.list_book_ids("gems") == get_ids(BOOKS[:20])


def test_only_a_gem_is_labelled_little_read(report_page):
    report_page.open_fragment("view=both")
    gem_ids = [book for book in report_page.list_book_ids("both") if book in get_ids(GEMS)]
    assert report_page.list_book_ids("both")[
        : len(gem_ids)
    ] == gem_ids and "pride" in report_page.list_book_ids("both")
    assert f"{len(gem_ids)} are also hidden gems" in report_page.get_text("#both-words")
    assert "little-read" not in report_page.get_text("#both h2")


def test_like_threshold_applies_to_table_panel_and_csv(report_page):
    report_page.open_fragment("view=gems")
    report_page.page.press("#gems-bar", "End")
    assert report_page.get_text("#gems-bar-value") == "70"  # 80 and 90 would mean 5 stars again
    threshold_label = report_page.get_text("#gems-bar-words")
    assert threshold_label == "rate it in the top 30% of all ratings (79% of the 5-star ratings)"
    top_gem = max(GEMS, key=lambda book: book["appeal_curve"][6])
    formatted_appeal = f"{top_gem['appeal_curve'][6]:.0%}"
    report_page.page.click("#gems-table a")
    assert report_page.get_column("gems", "Appeal")[0].strip() == formatted_appeal
    assert (
        f"About {formatted_appeal} of readers new to its author would {threshold_label}"
        in report_page.get_text("#panel")
    )
    rows = report_page.read_csv("gems")
    assert {*rows["bar"]} == {threshold_label} and rows["appeal"].is_monotonic_decreasing
    expected = [BOOKS_BY_ID[book]["appeal_curve"][6] for book in rows["book_id"]]
    assert rows["appeal"].tolist() == pytest.approx(expected, abs=1e-4)


def test_limit_inputs_filter_rows_and_empty_range_is_explained(report_page):
    report_page.open_fragment("view=gems&show=all")
    report_page.page.fill("#gems [name=max]", "1000")
    assert report_page.read_csv("gems")["times_rated"].max() == 1000
    report_page.page.fill("#gems [name=min]", "2000")
    assert "“at least” (2,000) is above “at most” (1,000)" in report_page.get_text("#gems-hint")
    report_page.page.click("text=Reset the filters")
    assert report_page.list_book_ids("gems") == get_ids(GEMS[:20])
    report_page.page.fill("#gems-max-slider", "50")
    median_count = GEMS[len(GEMS) // 2]["times_rated"]
    assert abs(int(report_page.page.input_value("#gems [name=max]")) - median_count) <= 2


def test_filters_apply_to_table_and_map(report_page):
    report_page.open_fragment("view=gems&show=all&map=on")
    report_page.page.wait_for_selector("#gems-plot[data-ready]")
    assert report_page.page.evaluate(
        "scatterPlots.gems.getPart('raster').data.image[0].some(Boolean)"
    )
    report_page.page.fill("#gems [name=share]", "80")
    for name, value in (("genre", "crime"), ("language", "French"), ("x", "stdev")):
        report_page.page.select_option(f"#gems [name={name}]", value)
    expected_books = [
        b for b in BOOKS if (b["genre"], b["language"]) == ("crime", "fr") and b["appeal"] >= 0.795
    ]
    assert report_page.read_csv("gems")["book_id"].tolist() == get_ids(expected_books)
    assert sorted(report_page.get_plot_data("gems", "points")["x"]) == pytest.approx(
        sorted(book["stdev"] for book in expected_books), abs=1e-4
    )


def test_pagination_reaches_last_row(report_page):
    report_page.open_fragment("view=gems&show=all")
    report_page.page.click("#gems-next")
    assert report_page.list_book_ids("gems") == get_ids(BOOKS[20:40])
    assert report_page.get_text("#gems-pages") == "of 202"
    report_page.page.fill("#gems [name=page]", "202")
    assert report_page.list_book_ids("gems") == get_ids(BOOKS[4020:])
    assert report_page.page.is_disabled("#gems-next")


def test_axis_label_requires_majority_genre(report_page):
    report_page.open_fragment("view=tastes")
    high_end_text = report_page.get_texts("#tastes .pair > div")[1]
    assert high_end_text.startswith("High end: mostly crime") and high_end_text.count("Woolf") == 1
    assert "children" not in high_end_text


def test_report_states_omitted_book_count(report_page, tmp_path, monkeypatch):
    monkeypatch.setattr(catalogue, "MAX_BOOKS", 20)
    report_page.open_report(write_report(tmp_path, write_tables(tmp_path, scored=0)), "view=gems")
    assert report_page.list_book_ids("gems") == get_ids(GEMS[:5])
    assert f"{len(BOOKS) - 20:,} books with the fewest" in report_page.get_text("main")
    assert "Many-sided books" not in report_page.get_texts("nav a")
