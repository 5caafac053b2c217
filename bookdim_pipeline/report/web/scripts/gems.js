// The view of hidden gems, and of every book's appeal.
function createGemsView() {
  const bookTable = new BookTable("gems");
  const rated = sortByRank(books.appeal_rank);
  const counts = books.times_rated;
  const showMap = createMap(rated);
  const minSlider = new FilterSlider("min");
  const maxSlider = new FilterSlider("max", { isUpperBound: true });
  const appealSlider = new FilterSlider("share");
  getElement("gems-bar").oninput = ({ target }) => {
    const threshold = data.appeal.thresholds[target.value];
    router.navigateDebounced({ bar: threshold.step === null ? null : threshold.percentile });
  };
  initializeTagFilter(getElement("gems"));
  addSelectOptions(getElement("gems"), "genre", rated);
  addSelectOptions(getElement("gems"), "language", rated, getLanguageName);

  return (controls) => {
    const appeal = AppealScore.getSelected();
    const minRatings = Number(controls.min || 0);
    const maxRatings = Number(controls.max || Infinity);
    const minAppeal = Number(controls.share || 0);
    showThreshold(appeal);

    const onlyGems = controls.show === "gems";
    const rank = onlyGems ? appeal.gemRank : appeal.rank;
    const rankedRows = sortByRank(rank);
    const getTimesRated = (row) => counts[row];
    const getDisplayedAppeal = (row) => toPercent(appeal.value[row]);
    const ofGenre = filterByCategory(rankedRows, "genre", controls.genre);
    const candidates = filterByTag(filterByCategory(ofGenre, "language", controls.language), controls.tag);
    minSlider.show(candidates, getTimesRated, minRatings);
    maxSlider.show(candidates, getTimesRated, maxRatings);
    appealSlider.show(candidates, getDisplayedAppeal, minAppeal);
    const rows = filterByRange(
      filterByRange(candidates, counts, minRatings, maxRatings),
      appeal.value,
      convertPercentBound(minAppeal),
    );
    getElement("gems-hint").hidden = rows.length > 0;
    setChildren(
      getElement("gems-hint"),
      !rows.length && describeEmptyResult(minRatings, maxRatings, onlyGems),
    );

    const variety = onlyGems ? ", adjusted so that no small group of readers fills the top" : "";
    const order = appeal.hasIntervals ? `by the low end of the likely range${variety}` : "by appeal";
    const intervals = appeal.hasIntervals && selectColumns("appeal_low", "appeal_high");
    bookTable.show({
      rows,
      rank,
      summary: `${formatInteger(rows.length)} of ${formatCount(rankedRows.length, onlyGems ? "gem" : "book")}, ${order}`,
      columns: [
        buildScoreColumn("Appeal", appeal),
        appeal.hasIntervals && buildIntervalColumn(appeal),
        { heading: "Times rated", cell: (row) => formatInteger(counts[row]) },
      ],
      fields: {
        appeal: appeal.value,
        ...intervals,
        bar: () => appeal.threshold.description,
        ...selectColumns("times_rated", "n_ratings", "mean"),
      },
    });
    showMap(rows, controls);
  };
}

// Returns the least fraction that is displayed as `percent` or more.
function convertPercentBound(percent) {
  return (Math.ceil(percent) - 0.5) / 100;
}

function filterByRange(rows, values, low, high = Infinity) {
  return low <= 0 && high === Infinity
    ? rows
    : rows.filter((row) => values[row] >= low && values[row] <= high);
}

function createMap(rated) {
  const scatterPlot = new ScatterPlot("gems");
  let colouring;
  const button = getElement("gems-map-switch");
  const getAxisLabel = (name) =>
    `${getElement("gems").querySelector(`[name=${name}]`).selectedOptions[0].text} (stars)`;
  button.onclick = () => router.navigate({ map: router.getParameter("map") ? null : "on" });
  return (rows, { x, y }) => {
    const isOpen = Boolean(router.getParameter("map"));
    button.textContent = isOpen ? "Hide the map" : "Show these books as a map";
    button.hidden = !rows.length;
    getElement("gems-map").hidden = !isOpen || !rows.length;
    if (!isOpen) return;
    const labelled = rows.length <= MAX_GLYPHS ? rows.slice(0, 6) : [];
    colouring ??= buildColourScale(rated);
    scatterPlot.show({
      rows,
      x: books[x],
      y: books[y],
      xLabel: getAxisLabel("x"),
      yLabel: getAxisLabel("y"),
      labelled,
      ...colouring,
    });
  };
}

function buildColourScale(rows) {
  const { mean } = books;
  const means = rows.map((row) => mean[row]);
  const low = computeQuantile(means, 0.01);
  const high = computeQuantile(means, 0.99) + 1e-6;
  const getColourValue = (row) => clamp((mean[row] - low) / (high - low), 0, 1);
  return { getColourValue, colourRange: { low, high } };
}

function showThreshold({ threshold, hasIntervals }) {
  const { thresholds } = data.appeal;
  getElement("gems-bar").value = thresholds.indexOf(threshold);
  getElement("gems-bar").ariaValueText = threshold.description;
  getElement("gems-bar-value").value = Math.round(threshold.percentile);
  getElement("gems-bar-words").textContent = threshold.description;
  getElement("gems-bar-note").textContent = hasIntervals
    ? ""
    : "The gems were chosen at the quality that the page opens with, and only that one has likely ranges.";
}

function describeEmptyResult(minRatings, maxRatings, onlyGems) {
  const reset = createLink({ view: "gems" }, "Reset the filters");
  if (minRatings > maxRatings)
    return [
      `No book can match: “at least” (${formatInteger(minRatings)}) is above “at most” (${formatInteger(maxRatings)}). `,
      reset,
    ];
  const wider = onlyGems && [" or ", createLink({ show: "all" }, "look among all rated books")];
  return [`No ${onlyGems ? "gem" : "book"} passes these filters. `, reset, wider];
}
