"""The page in Firefox, and the spreadsheets in LibreOffice. `make test-programs` runs these."""

import codecs
import shutil
import subprocess

import openpyxl
import pytest
from marionette_driver import By, Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from bookdim_pipeline_tests.helpers import COMMAND, wait_until
from bookdim_pipeline_tests.report.report_fixtures import BOOKS, BOOKS_BY_ID, GEMS, write_tables


class Firefox:
    def __init__(self, driver, download_directory):
        self.driver = driver
        self.download_directory = download_directory

    def find_element(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def wait_for_text(self, selector, expected_text):
        Wait(self.driver, 20).until(
            lambda _: expected_text in self.find_element(selector).text, message=expected_text
        )

    def get_focused_text(self):
        return self.driver.execute_script("return document.activeElement.textContent")


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    directory = tmp_path_factory.mktemp("firefox")
    download_preferences = {
        "browser.download.folderList": 2,
        "browser.download.dir": str(directory),
    }
    download_preferences["browser.download.alwaysOpenPanel"] = False
    executable = shutil.which("firefox-esr") or shutil.which("firefox")
    assert executable, "needs Firefox on PATH"
    driver = Marionette(
        bin=executable, headless=True, port=0, prefs=download_preferences, gecko_log=str(directory)
    )
    driver.start_session()
    driver.timeout.implicit = 20
    yield Firefox(driver, directory)
    driver.cleanup()
    driver.instance.close(clean=True)


@pytest.mark.parametrize("width", [1366, 500])  # 500 is Firefox's minimum window width
def test_main_workflows_work_in_firefox(firefox, report_path, width):
    firefox.driver.set_window_rect(width=width, height=900)
    firefox.driver.navigate("about:blank")
    firefox.driver.navigate(report_path.as_uri())
    firefox.wait_for_text("#findings", "Pride and Prejudice is the most many-sided of 40 books")

    firefox.find_element("#find").send_keys("blade itself", Keys.ENTER)
    firefox.wait_for_text("#panel", "4th of 40 books")
    assert firefox.get_focused_text() == "The Blade Itself"
    firefox.find_element("#compare-find").send_keys("pride", Keys.ENTER)
    firefox.wait_for_text("#compare", "Pride and Prejudice is surely the more many-sided")
    firefox.driver.refresh()
    firefox.wait_for_text("#compare", "Pride and Prejudice is surely the more many-sided")
    firefox.find_element("#panel-close").send_keys(Keys.ESCAPE)
    assert not firefox.find_element("#panel").is_displayed()

    firefox.find_element("nav [href='#view=entropy']").click()
    firefox.find_element("#entropy-plot[data-ready]")
    firefox.find_element("#entropy-find").send_keys("abercrombie", Keys.ENTER)
    firefox.wait_for_text("#entropy-table tbody tr:nth-child(2) td", "39")
    firefox.find_element("#entropy-table a").send_keys(Keys.ENTER)
    firefox.find_element("#panel-close").send_keys(Keys.ESCAPE)
    assert firefox.get_focused_text() == "The Blade Itself"

    firefox.find_element("nav [href='#view=gems']").click()
    firefox.find_element("#gems [name=max]").send_keys("12")
    firefox.wait_for_text("#gems-count", f"4 of {len(GEMS)} gems")
    firefox.find_element("#gems-map-switch").click()
    firefox.find_element("#gems-plot[data-ready]")
    firefox.find_element("nav [href='#view=picks']").click()
    firefox.find_element("#picks-find").send_keys("charlotte's web", Keys.ENTER)
    firefox.wait_for_text("#picks-count", "4 picks")
    for _ in range(2):
        firefox.driver.go_back()
    firefox.wait_for_text("#gems-count", f"4 of {len(GEMS)} gems")


def convert_with_libreoffice(path):
    """Convert `path` to a workbook, and return its cells by book id and column name."""
    output_directory = path.parent / "converted"
    profile_option = f"-env:UserInstallation={(path.parent / 'profile').as_uri()}"
    command = [
        "soffice",
        profile_option,
        "--headless",
        "--convert-to",
        "xlsx",
        "--outdir",
        output_directory,
        path,
    ]
    if path.suffix == ".csv":  # headless import needs the delimiter, quote character and encoding
        assert path.read_bytes().startswith(codecs.BOM_UTF8)
        command.insert(1, "--infilter=CSV:44,34,76")
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    header_cells, *cell_rows = openpyxl.load_workbook(
        output_directory / f"{path.stem}.xlsx"
    ).active.iter_rows()
    rows = [
        dict(zip((cell.value for cell in header_cells), line, strict=True)) for line in cell_rows
    ]
    return {row["book_id"].value: row for row in rows}


def assert_cells_match_books(rows):
    assert not any(cell.data_type == "f" for row in rows.values() for cell in row.values())
    assert rows["formula"]["title"].value.lstrip("'") == "=1+1"
    for book_id in ("cats", "web", "snow", "attack"):
        for name in ("title", "author", "times_rated", "appeal"):
            assert rows[book_id][name].value == BOOKS_BY_ID[book_id][name]


def test_report_csv_opens_in_libreoffice(firefox, report_path):
    firefox.driver.navigate("about:blank")
    firefox.driver.navigate(f"{report_path.as_uri()}#view=gems&show=all")
    firefox.wait_for_text("#gems-count", "books")
    firefox.find_element("#gems-csv").click()
    export_path = firefox.download_directory / "bookdim-gems.csv"
    wait_until(lambda: export_path.exists() and export_path.stat().st_size, 20)
    rows = convert_with_libreoffice(export_path)
    assert len(rows) == len(BOOKS) and rows["it"]["bar"].value == "give it 4 stars or more"
    assert_cells_match_books(rows)


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_cli_spreadsheets_open_in_libreoffice(tmp_path, kind):
    write_tables(
        tmp_path / "tables", gems=BOOKS
    )  # so that the output includes the edge-case titles
    export_path = tmp_path / f"gems.{kind}"
    command = [*COMMAND, "top", "gems", "-n", "30", "--format", kind, "--out", tmp_path]
    export_path.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    assert_cells_match_books(convert_with_libreoffice(export_path))
