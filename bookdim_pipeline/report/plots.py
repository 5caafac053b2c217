"""Builds the report's empty Bokeh plots. scatter_plot.js supplies their data and colours."""

from functools import cache
from typing import Any

from bokeh.embed import json_item
from bokeh.models import (
    BoxZoomTool,
    ColorBar,
    ColumnDataSource,
    CustomJS,
    LinearColorMapper,
    PanTool,
    Range1d,
)
from bokeh.palettes import Viridis256
from bokeh.plotting import figure

# Viridis is colour-blind safe. Each theme omits the end that is invisible on its background.
PALETTES = {"light": Viridis256[:200], "dark": Viridis256[100:]}


@cache
def build_empty_plots() -> dict[str, Any]:
    return {
        "entropy": _build_scatter_plot("entropy", None),
        "gems": _build_scatter_plot("gems", "Mean predicted rating (stars)"),
        "both": _build_scatter_plot("both", None),
    }


def _create_figure(name: str) -> Any:
    plot = figure(
        name=name,
        height=440,
        sizing_mode="stretch_width",
        tools=[PanTool(name="pan"), BoxZoomTool(name="box_zoom")],
        toolbar_location=None,  # the page has its own buttons, which the keyboard can reach
        background_fill_color=None,
        border_fill_color=None,
        x_range=Range1d(0, 1),
        y_range=Range1d(0, 1),
    )
    plot.toolbar.active_drag = None
    plot.axis.axis_label_text_font_style = "normal"
    plot.axis.axis_label = " "
    return plot


def _create_source(name: str, columns: str) -> Any:
    return ColumnDataSource({column: [] for column in columns.split()}, name=name)


def _build_scatter_plot(name: str, colour_title: str | None) -> Any:
    plot = _create_figure(name)
    plot.image_rgba(
        "image", "x", "y", "dw", "dh", source=_create_source("raster", "image x y dw dh")
    )
    plot.segment(
        "x",
        "low",
        "x",
        "high",
        color="colour",
        alpha=0.5,
        source=_create_source("intervals", "x low high colour"),
    )
    plot.scatter(
        "x",
        "y",
        color="colour",
        size="size",
        alpha=0.75,
        line_width=0,
        source=_create_source("points", "x y colour size"),
    )
    plot.scatter(
        "x",
        "y",
        size=13,
        fill_alpha=0,
        line_color="#d55e00",
        line_width=2,
        source=_create_source("marks", "x y"),
    )
    plot.text(
        "x",
        "y",
        "text",
        text_align="align",
        text_baseline="middle",
        x_offset="offset",
        text_font_size="12px",
        background_fill_color="white",
        background_fill_alpha=0.75,
        name="label_renderer",
        source=_create_source("labels", "x y text align offset"),
    )
    if colour_title:
        mapper = LinearColorMapper(PALETTES["light"], low=0, high=1, name="colours")
        plot.add_layout(
            ColorBar(
                color_mapper=mapper,
                name="colour_bar",
                background_fill_color=None,
                title=colour_title,
                height=10,
                title_text_font_style="normal",
            ),
            "below",
        )
    on_drag_end = CustomJS(code=f"scatterPlots.{name}.onRangesUpdate()", module=False)
    plot.js_on_event("rangesupdate", on_drag_end)
    return json_item(plot)
