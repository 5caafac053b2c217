// The pointer and the zoom buttons of a ScatterPlot. The URL parameter `zoom` holds the ranges.
const ZOOM_FACTOR = 2;
const ZOOM_DIGITS = 7;
const DOUBLE_CLICK_MS = 500;
const MAX_CLICK_PIXELS = 4; // a longer move of the pressed pointer is a drag
const HOVER_PIXELS = 10;
const CLICK_PIXELS = 18;

// Returns the [x, y] ranges of a `zoom` parameter, or null if it is missing or invalid.
function parseZoom(text) {
  const [left, right, bottom, top] = (text ?? "").split("_").map(Number);
  if (!(left < right && bottom < top && [right - left, top - bottom].every(hasValue))) return null;
  return [
    { start: left, end: right },
    { start: bottom, end: top },
  ];
}

function writeZoom(ranges) {
  const bounds = ranges.flatMap(({ start, end }) => [start, end]);
  const zoom = bounds.map((bound) => Number(bound.toPrecision(ZOOM_DIGITS))).join("_");
  if (parseZoom(zoom)) router.navigate({ zoom });
}

// Scales `range` about its centre, and moves it inside `extent`.
function scaleRange({ start, end }, extent, factor) {
  const span = Math.min((end - start) * factor, extent.end - extent.start);
  const newStart = clamp((start + end - span) / 2, extent.start, extent.end - span);
  return { start: newStart, end: newStart + span };
}

class PlotControls {
  constructor(scatterPlot) {
    const { name, element } = scatterPlot;
    this.scatterPlot = scatterPlot;
    getElement(`${name}-zoom-in`).onclick = () => this.scaleRanges(1 / ZOOM_FACTOR);
    getElement(`${name}-zoom-out`).onclick = () => this.scaleRanges(ZOOM_FACTOR);
    getElement(`${name}-zoom-reset`).onclick = element.ondblclick = () => this.resetZoom();
    element.addEventListener("pointerdown", (event) => (this.pointerDown = event), true);
    element.onpointermove = (event) => this.showTooltip(event);
    element.onpointerleave = () => (getElement("tip").hidden = true);
    element.onclick = (event) => this.onClick(event);
  }

  updateButtons() {
    const { name, isZoomed } = this.scatterPlot;
    for (const part of ["out", "reset"]) getElement(`${name}-zoom-${part}`).ariaDisabled = !isZoomed;
  }

  scaleRanges(factor) {
    const extents = this.scatterPlot.computeExtents();
    const ranges = this.scatterPlot
      .getRanges()
      .map((range, axis) => scaleRange(range, extents[axis], factor));
    const getSpan = ({ start, end }) => end - start;
    if (ranges.every((range, axis) => getSpan(range) > 0.999 * getSpan(extents[axis]))) this.resetZoom();
    else writeZoom(ranges);
  }

  resetZoom() {
    clearTimeout(this.clickTimer);
    router.navigate({ zoom: null });
  }

  showTooltip(event) {
    const row = event.buttons ? null : this.scatterPlot.findNearestRow(event, HOVER_PIXELS);
    const tip = getElement("tip");
    tip.hidden = row === null;
    if (row === null) return;
    const lines = [getAuthor(row), summarizeScores(row)].map((line) => createElement("div", {}, line));
    setChildren(tip, createElement("b", {}, data.titles[row]), lines);
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - 270)}px`;
    tip.style.top = `${event.clientY + 14}px`;
  }

  onClick(event) {
    clearTimeout(this.clickTimer);
    const { clientX, clientY } = this.pointerDown ?? event;
    const isDrag = Math.hypot(event.clientX - clientX, event.clientY - clientY) > MAX_CLICK_PIXELS;
    const row = this.scatterPlot.findNearestRow(event, CLICK_PIXELS);
    if (isDrag || event.detail > 1 || row === null) return;
    const openBook = () => {
      getElement("tip").hidden = true;
      router.navigate({ book: data.keys[row] });
    };
    // In a zoomed plot, this click may be the first of a double click that resets the zoom.
    if (this.scatterPlot.isZoomed) this.clickTimer = setTimeout(openBook, DOUBLE_CLICK_MS);
    else openBook();
  }
}
