from bookdim_pipeline_tests.report.report_fixtures import write_report


def test_picks_sum_the_links_and_cap_each_author(report_page):
    report_page.open_fragment("view=picks")
    report_page.select_match("picks-find", "charlotte")
    assert report_page.list_book_ids("picks") == ["woolf0", "woolf1", "road", "f7"]
    assert report_page.get_text("#picks-count").startswith("4 picks. No other book")
    report_page.select_match("picks-find", "it")
    assert report_page.list_book_ids("picks")[0] == "road"
    assert report_page.get_column("picks", "Because you loved")[0].split("\n") == [
        "It",
        "20 shared readers, both tagged grimdark",
        "Charlotte’s Web",
        "17 shared readers",
    ]
    report_page.page.click("[aria-label='Remove Charlotte’s Web']")
    report_page.page.reload()
    report_page.page.wait_for_selector("body[data-ready]")
    assert report_page.list_book_ids("picks") == ["road", "snow"]
    report_page.select_match("picks-find", "rarity")
    assert "Too few people here rated The Rarity" in report_page.get_text("#picks-hint")


def test_dislike_excludes_the_author_and_lowers_linked_books(report_page):
    report_page.open_fragment("view=picks&loved=web")
    report_page.select_match("picks-dislike", "it")
    assert report_page.list_book_ids("picks") == ["woolf0", "woolf1", "f7", "road"]
    report_page.open_fragment("view=picks&loved=web&disliked=woolf3")
    assert report_page.list_book_ids("picks") == ["road", "f7"]


def test_book_page_adds_to_the_inputs_and_moves_a_book_between_them(report_page):
    report_page.open_fragment("view=picks&loved=web&book=it")
    report_page.page.click("text=Loved it? Get picks")
    assert report_page.get_texts("#picks-loved a") == ["Charlotte’s Web", "It"]
    report_page.page.click("#picks-loved >> text=Charlotte’s Web")
    report_page.page.click("text=Disliked it?")
    assert report_page.get_texts("#picks-loved a") == ["It"]
    assert report_page.get_texts("#picks-disliked a") == ["Charlotte’s Web"]


def test_picks_view_explains_a_deferred_table(report_page, report_tables, tmp_path):
    tables = {name: table for name, table in report_tables.items() if name != "pick_links"}
    report_page.open_report(write_report(tmp_path, tables), "view=picks&book=it")
    assert "spent its time budget" in report_page.get_text("#picks")
    assert "Get picks" not in report_page.get_text("#panel")
