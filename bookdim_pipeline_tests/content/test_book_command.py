from bookdim_pipeline import api
from bookdim_pipeline_tests.cli.runner import invoke_cli
from bookdim_pipeline_tests.content.catalogue import UNRATED_TITLE


def test_unrated_book_shows_comparable_titles_and_likely_readers(content_run):
    output = invoke_cli("book", UNRATED_TITLE, "--out", content_run.root).stdout
    assert (
        "No reader in this data rated it." in output
        and "The most likely to pick it up:\n  Reader " in output
    )
    assert "garden" in output.partition("Comparable titles:\n")[2].splitlines()[0]
    book = api.find_books(UNRATED_TITLE, content_run.root).iloc[0]
    assert [title["basis"] for title in book["similar"]] == ["content"] * 5
    assert book["likely_reader_count"] > 0
