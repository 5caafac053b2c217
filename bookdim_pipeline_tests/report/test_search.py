import pytest

from bookdim_pipeline_tests.report.report_fixtures import BUDGET_REASON, FILLER_COUNT

# The query, the expected first option, and the expected first book if the input excludes authors.
SEARCH_CASES = [
    ("charlotte's web", "Charlotte’s Web", None),
    ("nesbo", "Jo Nesbø", "The Snowman"),
    ("It", "It", None),
    ("the road", "The Road", None),
    ("j. k. rowling", "J.K. Rowling", "Harry Potter and the Stone (Harry Potter, #1)"),
    ("jk rowling", "J.K. Rowling", "Harry Potter and the Stone (Harry Potter, #1)"),
    ("j k rowling", "J.K. Rowling", "Harry Potter and the Stone (Harry Potter, #1)"),
    ("abercrombie cold", "Best Served Cold", None),
    ("harry potter", "Harry Potter and the Stone (Harry Potter, #1)", None),
    ("harry potter film wizardry", "Harry Potter: Film Wizardry", None),
    ("leguin", "Ursula K. Le Guin", "A Wizard of Earthsea (Earthsea, #1)"),
    ("ursula leguin wizard", "A Wizard of Earthsea (Earthsea, #1)", None),
    ("mocking bird", "To Kill a Mockingbird", None),
    ("lee mocking bird", "To Kill a Mockingbird", None),
    ("abercrombie revenge", "Best Served Cold", None),
    ("snowmn", "The Snowman", None),
    ("КОШКИ", 'Если "все" кошки, 猫の本', None),
    ("の本", 'Если "все" кошки, 猫の本', None),
]


@pytest.mark.parametrize(
    ("box", "fragment", "has_authors"),
    [
        ("find", "", True),
        ("entropy-find", "view=entropy", True),
        ("picks-find", "view=picks", False),
        ("compare-find", "book=blade", False),
    ],
)
def test_search_inputs_rank_expected_match_first(report_page, box, fragment, has_authors):
    report_page.open_fragment(fragment)
    for query, expected_option, expected_book in SEARCH_CASES:
        assert report_page.search_options(box, query)[0] == (
            expected_option if has_authors else expected_book or expected_option
        )
    for query in ("qqqzzz", "(*", '"'):
        assert report_page.search_options(box, query) == []
        assert f"No match for “{query}”" in report_page.get_text(f"#{box}-count")


def test_matches_are_counted_and_arrow_keys_select_an_option(report_page):
    options = report_page.search_options("find", "abercrombie")
    assert report_page.get_text("#find-count") == "2 books and 1 author"
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp", "Enter"):
        report_page.page.keyboard.press(key)
    assert report_page.get_text("#panel-title") == options[1] == "The Blade Itself"


def test_every_match_can_be_listed(report_page):
    report_page.search_options("find", "filler")
    report_page.page.click("#find-options li:last-child")
    assert report_page.get_text("#search-count") == f"{FILLER_COUNT:,} books"
    assert report_page.list_book_ids("search")[0] == f"f{FILLER_COUNT - 1}"


def test_search_returns_unscored_books_with_their_reasons(report_page):
    report_page.select_match("find", "latecomer")
    assert BUDGET_REASON in report_page.get_text("#panel")
    report_page.select_match("find", "rarity")
    assert "2 readers in this data rated it. An estimate needs 5." in report_page.get_text("#panel")
    report_page.open_fragment("view=entropy&show=unscored")
    assert report_page.get_column("entropy", "Why it has no score") == [BUDGET_REASON]


def test_an_authors_page_lists_their_books(report_page):
    report_page.select_match("find", "abercrombie")
    first_item_text, second_item_text = report_page.get_texts("#panel-body li")
    assert first_item_text.startswith("The Blade Itself\n4th of 40")
    assert second_item_text.startswith("Best Served Cold\n39th of 40")
