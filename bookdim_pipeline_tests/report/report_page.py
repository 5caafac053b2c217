import base64
import gzip
import re

import pandas as pd

DESKTOP, PHONE = 1366, 390


class ReportPage:
    """A page object that drives the report and records errors."""

    def __init__(self, page):
        self.page = page
        self.errors = []
        page.set_default_timeout(15_000)
        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("console", self._record_message)
        page.on("request", self._record_request)

    def _record_message(self, message):
        if message.type in ("error", "warning"):
            self.errors.append(message.text)

    def _record_request(self, request):
        if not request.url.startswith(("file:", "blob:", "data:")):
            self.errors.append(request.url)

    def open_report(self, report, fragment="", width=DESKTOP):
        self.report = report
        self.page.set_viewport_size({"width": width, "height": 800})
        self.page.goto(f"{report.as_uri()}#{fragment}")
        self.page.wait_for_selector("body[data-ready]")

    def open_fragment(self, fragment, width=DESKTOP):
        self.open_report(self.report, fragment, width)

    def get_text(self, selector):
        return self.page.inner_text(selector)

    def get_texts(self, selector):
        return self.page.locator(selector).all_inner_texts()

    def search_options(self, input_id, query):
        """Fill the input `input_id` with `query`, and return the first line of each option."""
        self.page.fill(f"#{input_id}", query)
        return [option.split("\n")[0] for option in self.get_texts(f"#{input_id}-options li")]

    def select_match(self, input_id, query):
        self.page.fill(f"#{input_id}", query)
        self.page.press(f"#{input_id}", "Enter")

    def list_book_ids(self, name):
        links = self.page.locator(f"#{name}-table td.book > div > a")
        return links.evaluate_all("links => links.map(link => link.changes.book)")

    def get_column(self, name, heading):
        column_number = self.get_texts(f"#{name}-table th").index(heading) + 1
        return self.get_texts(f"#{name}-table td:nth-child({column_number})")

    def get_focused_element(self):
        return self.page.evaluate("document.activeElement.id || document.activeElement.textContent")

    def download_csv(self, name):
        with self.page.expect_download() as download:
            self.page.click(f"#{name}-csv")
        return download.value.path()

    def read_csv(self, name):
        return pd.read_csv(self.download_csv(name), dtype={"book_id": str})

    def get_plot_data(self, name, part):
        self.page.wait_for_selector(f"#{name}-plot[data-ready]")
        return self.page.evaluate(f"scatterPlots.{name}.getPart('{part}').data")

    def locate_point(self, name, book_id):
        """Return the viewport coordinates of a book's point."""
        self.page.wait_for_selector(f"#{name}-plot[data-ready]").scroll_into_view_if_needed()
        script = """async ([name, key]) => {
            await waitForPaint();
            const { view: { frame }, scene, element } = scatterPlots[name];
            const { left, top } = element.getBoundingClientRect();
            const row = findRow(key);
            return [left + frame.x_scale.compute(scene.x[row]), top + frame.y_scale.compute(scene.y[row])];
        }"""
        return self.page.evaluate(script, [name, book_id])


def read_report_text(report):
    """Return the report's HTML and its decompressed metadata."""
    page = report.read_text("utf-8")
    encoded_metadata = re.search(r'id="packed-metadata"[^>]*>([^<]+)', page)[1]
    return page + gzip.decompress(base64.b64decode(encoded_metadata)).decode()
