"""Tests of zooming, the dark theme and printing."""

import io
import subprocess

import numpy as np
import pytest
from matplotlib.image import imread

MIN_GRAPHIC_CONTRAST = 3  # WCAG 2.2, criterion 1.4.11
MIN_TEXT_CONTRAST = 4.5


def get_x_range(report_page):
    report_page.page.wait_for_selector("#entropy-plot[data-ready]")
    return report_page.page.evaluate(
        "(({start, end}) => [start, end])(scatterPlots.entropy.plot.x_range)"
    )


def get_x_span(report_page):
    return np.ptp(get_x_range(report_page))


def test_zoom_buttons_scale_the_plot_and_a_link_keeps_the_zoom(report_page):
    page = report_page.page
    report_page.open_fragment("view=entropy")
    full_span = get_x_span(report_page)
    page.dblclick("#entropy-zoom-in")
    assert get_x_span(report_page) == pytest.approx(full_span / 4, rel=1e-4)
    page.click("#entropy-next")
    page.reload()
    assert get_x_span(report_page) == pytest.approx(full_span / 4, rel=1e-4)
    page.click("#entropy-zoom-out")
    assert get_x_span(report_page) == pytest.approx(full_span / 2, rel=1e-4)
    page.go_back()
    assert get_x_span(report_page) == pytest.approx(full_span / 4, rel=1e-4)
    page.select_option("#entropy [name=score]", "entropy")
    assert get_x_span(report_page) == full_span and "zoom" not in page.url


def test_drag_zooms_then_pans_and_double_click_resets_without_opening_a_book(report_page):
    page = report_page.page
    report_page.open_fragment("view=entropy")
    full_span = get_x_span(report_page)

    def drag_from_point(start_offset, end_offset):
        point = np.array(report_page.locate_point("entropy", "f114"))
        old_url = page.url
        page.mouse.move(*(point + start_offset))
        page.mouse.down()
        page.mouse.move(*(point + end_offset), steps=3)
        page.mouse.up()
        page.wait_for_url(lambda url: url != old_url)
        return get_x_range(report_page)

    zoomed_range = drag_from_point(-60, 60)
    panned_range = drag_from_point(0, 40)
    assert np.ptp(panned_range) == pytest.approx(np.ptp(zoomed_range), rel=1e-4)
    assert np.ptp(zoomed_range) < full_span / 2 and panned_range[0] < zoomed_range[0]
    page.mouse.dblclick(*report_page.locate_point("entropy", "f114"))
    page.evaluate("new Promise(resolve => setTimeout(resolve, DOUBLE_CLICK_MS))")
    assert get_x_span(report_page) == full_span and page.is_hidden("#panel")
    page.go_back()
    page.mouse.click(*report_page.locate_point("entropy", "f114"))
    assert page.wait_for_selector("#panel[open] h2").inner_text() == "Filler 114"


def compute_luminance(colours):
    linear = np.where(colours <= 0.04045, colours / 12.92, ((colours + 0.055) / 1.055) ** 2.4)
    return linear[..., :3] @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize(("name", "fragment"), [("entropy", ""), ("gems", "&map=on")])
def test_plots_follow_a_change_to_the_dark_theme(report_page, name, fragment):
    """axe-core cannot see into a canvas, so this measures the contrast of the plot's colours."""
    page = report_page.page
    report_page.open_fragment(f"view={name}{fragment}")
    page.wait_for_selector(f"#{name}-plot[data-ready]")
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(f"scatterPlots.{name}.isDark")
    pixels = imread(io.BytesIO(page.locator(f"#{name}-plot").screenshot()))
    background_luminance = np.median(compute_luminance(pixels))
    assert background_luminance < 0.03

    def compute_min_contrast(colours):
        channels = np.array([list(bytes.fromhex(colour[1:])) for colour in colours]) / 255
        return ((compute_luminance(channels) + 0.05) / (background_luminance + 0.05)).min()

    text_colours = page.evaluate(f"""(plot => [plot.below[0], plot.left[0]].flatMap(axis =>
        [axis.axis_label_text_color, axis.major_label_text_color]))(scatterPlots.{name}.plot)""")
    assert compute_min_contrast(text_colours) >= MIN_TEXT_CONTRAST
    point_colours = report_page.get_plot_data(name, "points")["colour"]
    assert compute_min_contrast(point_colours) >= MIN_GRAPHIC_CONTRAST


def print_to_pdf(report_page, directory):
    """Return the text and the pixels of each sheet."""
    path = directory / "report.pdf"
    report_page.page.pdf(path=path, format="A4")
    text = subprocess.check_output(["pdftotext", path, "-"], text=True)
    subprocess.run(["pdftoppm", "-png", "-r", "60", path, directory / "sheet"], check=True)
    return text.split("\f")[:-1], [imread(path) for path in sorted(directory.glob("sheet*.png"))]


@pytest.mark.parametrize("width", [1366, 390])
def test_printing_an_open_book_gives_its_whole_page_once(report_page, tmp_path, width):
    report_page.open_fragment("view=entropy&book=blade", width)
    texts, _ = print_to_pdf(report_page, tmp_path)
    text = " ".join(texts)
    for expected in ("4th of 40 books", "Nothing happens.", "Reviewed in similar words"):
        assert text.count(expected) == 1
    assert "How many-sided is a book?" not in text and all(sheet.strip() for sheet in texts)
    assert report_page.page.is_visible("#panel")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_printing_a_view_gives_the_whole_plot_and_the_interval_bars(report_page, tmp_path, theme):
    page = report_page.page
    page.emulate_media(color_scheme=theme)
    report_page.open_fragment("view=entropy")
    page.wait_for_selector("#entropy-plot[data-ready]")
    page.evaluate("waitForPaint()")

    def find_blue_pixels(*hidden_selectors):
        style = page.add_style_tag(content=f"{', '.join(hidden_selectors)} {{ opacity: 0 }}")
        pixels = np.concatenate(print_to_pdf(report_page, tmp_path)[1])
        style.evaluate("element => element.remove()")
        assert np.median(pixels) == 1  # white paper
        return pixels[..., 2] - pixels[..., 0] > 0.15

    # The plot has a column of points for each of the fixture's 7 ratings.
    has_points = find_blue_pixels("a", ".interval").any(axis=0)
    assert np.count_nonzero(np.diff(has_points.astype(int)) == -1) == 7
    has_bars = find_blue_pixels("a", "figure", ".dot").sum(axis=1) > 10
    assert np.count_nonzero(np.diff(has_bars.astype(int)) == -1) == 20
