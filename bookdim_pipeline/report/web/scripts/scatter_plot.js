// A Bokeh scatter plot of books. Above MAX_GLYPHS points it is rasterized into one image,
// which redraws in milliseconds. Hover and tap still work for every book.
const scatterPlots = {};
const MAX_GLYPHS = 2500;
const MAX_INTERVALS = 300;
const MAX_LABELS = 25;
const DOT_PIXELS = 3;
const LARGE_PRIME = 1000003;
const HAS_MOUSE = matchMedia("(pointer: fine)");

const waitForPaint = () => new Promise(requestAnimationFrame).then(waitForNextTask);

function computeExtent(rows, lows, highs) {
  let low = Infinity;
  let high = -Infinity;
  for (const row of rows) {
    if (lows[row] < low) low = lows[row];
    if (highs[row] > high) high = highs[row];
  }
  const margin = (high - low) * 0.06 || 0.05;
  return { start: low - margin, end: high + margin };
}

// Converts "#rrggbb" to a 32-bit ABGR pixel.
function hexToPixel(hex) {
  return parseInt(`ff${hex.slice(5, 7)}${hex.slice(3, 5)}${hex.slice(1, 3)}`, 16);
}

class ScatterPlot {
  constructor(name) {
    this.name = name;
    this.element = getElement(`${name}-plot`);
    this.controls = new PlotControls(this);
    scatterPlots[name] = this;
  }

  // `scene` has rows (in priority order), x, y, xLabel, yLabel, caption and getColourValue(row),
  // which is a position from 0 to 1 in the palette: of the colour bar, or else of accent and grey.
  // Optional: low and high (the interval of y), marked and labelled rows, and colourRange.
  show(scene) {
    this.scene = scene;
    getElement(`${this.name}-figure`).hidden = !scene.rows.length;
    getElement(`${this.name}-caption`).textContent = scene.caption ?? "";
    if (!scene.rows.length) return;
    if (this.plot) this.fitRanges();
    else this.embedding ??= this.embedPlot();
  }

  async embedPlot() {
    await waitForPaint(); // the text and the table render first
    if (!window.Bokeh) document.head.append(createElement("script", {}, getElement("bokeh").textContent));
    const views = await Bokeh.embed.embed_item(data.plots[this.name], this.element.id);
    this.view = views.roots[0];
    this.plot = this.view.model;
    this.applyTheme();
    const redraw = () => {
      cancelAnimationFrame(this.frame);
      if (!this.isFitting) this.frame = requestAnimationFrame(() => this.drawPlot());
    };
    for (const range of [this.plot.x_range, this.plot.y_range]) range.change.connect(redraw);
    this.plot.properties.inner_width.change.connect(redraw);
    if (this.scene.rows.length) this.fitRanges();
    this.element.dataset.ready = "true";
  }

  getPart(name) {
    return this.plot.document.get_model_by_name(name);
  }

  applyTheme() {
    this.palette = applyPlotTheme(this.plot);
    this.isDark = IS_DARK.matches;
  }

  updateTheme() {
    if (!this.plot || this.isDark === IS_DARK.matches) return;
    this.applyTheme();
    this.drawPlot();
  }

  getColourIndex(row) {
    return Math.round(this.scene.getColourValue(row) * (this.palette.length - 1));
  }

  // Returns the x and y ranges that hold every point.
  computeExtents() {
    const { rows, x, y, low, high } = this.scene;
    const hasIntervals = low && rows.length <= MAX_INTERVALS;
    return [
      computeExtent(rows, x, x),
      hasIntervals ? computeExtent(rows, low, high) : computeExtent(rows, y, y),
    ];
  }

  get isZoomed() {
    return parseZoom(router.getParameter("zoom")) !== null;
  }

  getRanges() {
    return parseZoom(router.getParameter("zoom")) ?? this.computeExtents();
  }

  // Follows a change of the URL that did not render the view again.
  syncZoom() {
    this.controls.updateButtons();
    if (this.plot && this.scene.rows.length && this.zoom !== router.getParameter("zoom")) this.fitRanges();
  }

  // Bokeh calls this at the end of a drag.
  onRangesUpdate() {
    writeZoom([this.plot.x_range, this.plot.y_range]);
  }

  fitRanges() {
    const { xLabel, yLabel, colourRange } = this.scene;
    const [xRange, yRange] = this.getRanges();
    this.zoom = router.getParameter("zoom");
    this.isFitting = true;
    this.plot.x_range.setv(xRange);
    this.plot.y_range.setv(yRange);
    this.isFitting = false;
    // On a plot that is not zoomed, a touch drag scrolls the page.
    this.getPart("pan").active = this.isZoomed;
    this.getPart("box_zoom").active = !this.isZoomed && HAS_MOUSE.matches;
    this.element.ariaLabel = `A scatter plot of ${yLabel} against ${xLabel}`;
    this.plot.below[0].axis_label = xLabel;
    this.plot.left[0].axis_label = yLabel;
    if (colourRange) this.getPart("colours").setv(colourRange);
    this.drawPlot();
  }

  // Returns the frame's size and the mapping from data to pixels. The origin is the lower left.
  getGeometry() {
    const { x_range: xRange, y_range: yRange } = this.plot;
    const width = Math.max(Math.round(this.view.frame.bbox.width), 50);
    const height = Math.max(Math.round(this.view.frame.bbox.height), 50);
    const left = xRange.start;
    const bottom = yRange.start;
    const dw = xRange.end - left;
    const dh = yRange.end - bottom;
    const toPixelX = (x) => ((x - left) / dw) * width;
    const toPixelY = (y) => ((y - bottom) / dh) * height;
    return { width, height, left, bottom, dw, dh, toPixelX, toPixelY };
  }

  drawPlot() {
    const { rows, x, y, low, high, marked = [] } = this.scene;
    if (!rows.length) return;
    const { left, bottom, dw, dh } = this.getGeometry();
    const isInside = (row) =>
      x[row] >= left && x[row] <= left + dw && y[row] >= bottom && y[row] <= bottom + dh;
    const inside = this.isZoomed ? rows.filter(isInside) : rows;
    const isRasterized = inside.length > MAX_GLYPHS;
    const glyphs = isRasterized ? [] : inside.toReversed();
    const selectValues = (values, subset) => subset.map((row) => values[row]);
    const getColours = (subset) => subset.map((row) => this.palette[this.getColourIndex(row)]);
    const size = glyphs.length > 500 ? 5 : 9;
    this.getPart("points").data = {
      x: selectValues(x, glyphs),
      y: selectValues(y, glyphs),
      colour: getColours(glyphs),
      size: glyphs.map(() => size),
    };
    const markedRows = marked.slice(0, MAX_INTERVALS);
    this.getPart("marks").data = { x: selectValues(x, markedRows), y: selectValues(y, markedRows) };
    if (low) {
      const intervalRows = inside.length <= MAX_INTERVALS ? inside : markedRows;
      this.getPart("intervals").data = {
        x: selectValues(x, intervalRows),
        low: selectValues(low, intervalRows),
        high: selectValues(high, intervalRows),
        colour: getColours(intervalRows),
      };
    }
    this.getPart("raster").data = isRasterized
      ? { image: [this.rasterize(inside)], x: [left], y: [bottom], dw: [dw], dh: [dh] }
      : { image: [], x: [], y: [], dw: [], dh: [] };
    this.drawLabels();
  }

  rasterize(rows) {
    const { x, y } = this.scene;
    const { toPixelX, toPixelY, width, height } = this.getGeometry();
    const pixels = new Uint32Array(width * height);
    const pixelColours = Uint32Array.from(this.palette, hexToPixel);
    // A pseudo-random order prevents the last rows' colour from covering all others.
    for (let step = 0, index = 0; step < rows.length; step++, index = (index + LARGE_PRIME) % rows.length) {
      const row = rows[index];
      const colour = pixelColours[this.getColourIndex(row)];
      const column = Math.min(Math.floor(toPixelX(x[row])), width - DOT_PIXELS);
      const line = Math.min(Math.floor(toPixelY(y[row])), height - DOT_PIXELS);
      for (let dy = 0; dy < DOT_PIXELS; dy++) {
        for (let dx = 0; dx < DOT_PIXELS; dx++) pixels[(line + dy) * width + column + dx] = colour;
      }
    }
    return Bokeh.require("core/util/ndarray").ndarray(pixels, { dtype: "uint32", shape: [height, width] });
  }

  // Draws each label right or left of its point, and skips a label that would overlap another.
  drawLabels() {
    const { x, y, labelled = [] } = this.scene;
    const { toPixelX, toPixelY, width } = this.getGeometry();
    const textContext = Object.assign(createElement("canvas").getContext("2d"), { font: "12px helvetica" });
    const labels = { x: [], y: [], text: [], align: [], offset: [] },
      occupied = [];
    for (const row of labelled.slice(0, MAX_LABELS)) {
      const title = data.titles[row];
      const text = title.length > 28 ? `${title.slice(0, 27)}…` : title;
      const length = textContext.measureText(text).width + 12,
        [pixelX, pixelY] = [toPixelX(x[row]), toPixelY(y[row])];
      const isFree = (from) =>
        from > 0 &&
        from + length < width &&
        occupied.every(
          ([start, end, other]) => Math.abs(other - pixelY) > 16 || end < from || start > from + length,
        );
      const from = [pixelX, pixelX - length].find(isFree);
      if (from === undefined) continue;
      occupied.push([from, from + length, pixelY]);
      const label = {
        x: x[row],
        y: y[row],
        text,
        align: from === pixelX ? "left" : "right",
        offset: from === pixelX ? 9 : -9,
      };
      for (const key in label) labels[key].push(label[key]);
    }
    this.getPart("labels").data = labels;
  }

  // Returns the row of the visible point nearest the pointer, or null if none is within `radius` pixels.
  findNearestRow({ clientX, clientY }, radius) {
    if (!this.plot) return null;
    const { toPixelX, toPixelY, width, height } = this.getGeometry();
    const { x, y, rows } = this.scene;
    const { left, top } = this.element.getBoundingClientRect();
    const pointerX = clientX - left - this.view.frame.bbox.left;
    const pointerY = this.view.frame.bbox.bottom - (clientY - top);
    let nearestRow = null;
    let minDistance = radius ** 2;
    for (const row of rows) {
      const pixelX = toPixelX(x[row]);
      const pixelY = toPixelY(y[row]);
      const distance = (pixelX - pointerX) ** 2 + (pixelY - pointerY) ** 2;
      if (distance < minDistance && pixelX >= 0 && pixelX <= width && pixelY >= 0 && pixelY <= height) {
        nearestRow = row;
        minDistance = distance;
      }
    }
    return nearestRow;
  }
}
