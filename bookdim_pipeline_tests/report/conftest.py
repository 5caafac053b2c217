import pytest

from bookdim_pipeline_tests.report.report_fixtures import (
    write_baseline_tables,
    write_report,
    write_tables,
)
from bookdim_pipeline_tests.report.report_page import ReportPage


@pytest.fixture(scope="session")
def report_tables(tmp_path_factory):
    return write_tables(tmp_path_factory.mktemp("library"))


@pytest.fixture(scope="session")
def report_path(report_tables, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    return write_report(directory, report_tables, write_baseline_tables(directory, report_tables))


@pytest.fixture(scope="session")
def shared_report_page(browser):
    report_page = ReportPage(browser.new_page())
    yield report_page
    report_page.page.close()


@pytest.fixture
def report_page(shared_report_page, report_path):
    """The fixture report's first view. The test fails on any console error, warning or request."""
    shared_report_page.errors.clear()
    shared_report_page.open_report(report_path)
    yield shared_report_page
    shared_report_page.page.emulate_media(color_scheme="light")
    assert not shared_report_page.errors
