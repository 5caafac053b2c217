// Applies the colours of page.css to the plots, which are canvases, and copies them for printing.
const IS_DARK = matchMedia("(prefers-color-scheme: dark)");

function readThemeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

// Sets the colours of the Bokeh `plot`, and returns the palette of its points.
function applyPlotTheme(plot) {
  const [ink, soft, line, edge, surface] = ["ink", "soft", "line", "edge", "surface"].map(readThemeColour);
  for (const axis of [plot.below[0], plot.left[0]]) {
    axis.setv({
      axis_label_text_color: ink,
      major_label_text_color: soft,
      axis_line_color: edge,
      major_tick_line_color: edge,
      minor_tick_line_color: edge,
    });
  }
  for (const grid of plot.center.filter(({ type }) => type === "Grid")) grid.grid_line_color = line;
  plot.outline_line_color = line;
  const getModel = (name) => plot.document.get_model_by_name(name);
  getModel("label_renderer").glyph.setv({ text_color: ink, background_fill_color: surface });
  if (!getModel("colour_bar")) return ["accent", "muted"].map(readThemeColour);
  const palette = data.palettes[IS_DARK.matches ? "dark" : "light"];
  getModel("colour_bar").setv({ title_text_color: ink, major_label_text_color: soft });
  getModel("colours").palette = palette;
  return palette;
}

// Bokeh cannot lay a plot out again during printing, so the page prints a copy that scales.
function copyPlotsForPrint() {
  for (const { name, view, element, isDark } of Object.values(scatterPlots)) {
    if (!view || !element.checkVisibility()) continue;
    const copy = view.export("png").canvas;
    copy.removeAttribute("style");
    setChildren(getElement(`${name}-plot-copy`), copy).classList.toggle("inverted", isDark);
  }
}

addEventListener("beforeprint", copyPlotsForPrint);
IS_DARK.addEventListener("change", () => {
  if (matchMedia("print").matches) return;
  for (const scatterPlot of Object.values(scatterPlots)) scatterPlot.updateTheme();
});
