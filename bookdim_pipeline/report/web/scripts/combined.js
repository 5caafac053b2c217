// The view of books above the median on both scores.
function createCombinedView() {
  const scatterPlot = new ScatterPlot("both");
  const bookTable = new BookTable("both");
  const getTimesRated = (row) => books.times_rated[getWorkRow(row)];
  const getGemRank = (row) => books.gem[getWorkRow(row)];

  return () => {
    showEntropyWarnings();
    const entropy = EntropyScore.getSelected();
    const appeal = AppealScore.getSelected();
    const appealValues = appeal.value.map((_, row) => appeal.value[getWorkRow(row)]);
    const rows = entropy.order.filter((row) => hasValue(appealValues[row]));
    const medianEntropy = entropy.value[rows[Math.floor(rows.length / 2)]];
    const medianAppeal = computeQuantile(
      rows.map((row) => appealValues[row]),
      0.5,
    );
    const isAboveBothMedians = (row) =>
      entropy.value[row] >= medianEntropy && appealValues[row] >= medianAppeal;
    const selected = rows.filter(isAboveBothMedians);
    const gems = selected.filter((row) => hasValue(getGemRank(row)));
    const listed = [...gems, ...selected.filter((row) => !hasValue(getGemRank(row)))];
    getElement("both-words").textContent = describeCombinedCounts(rows.length, listed.length, gems.length);
    bookTable.show({
      rows: listed,
      summary: `${formatInteger(listed.length)} of ${formatCount(rows.length, "book")}, the most many-sided first${gems.length ? " after the gems" : ""}`,
      columns: [
        buildScoreColumn(entropy.label, entropy),
        buildScoreColumn("Appeal", appeal, getWorkRow),
        { heading: "Times rated", cell: (row) => formatInteger(getTimesRated(row)), style: "number wide" },
      ],
      fields: {
        [entropy.name]: entropy.value,
        appeal: appealValues,
        bar: () => appeal.threshold.description,
        times_rated: getTimesRated,
        gem_rank: getGemRank,
      },
    });
    scatterPlot.show({
      rows,
      x: appealValues.map((value) => value * 100),
      y: entropy.value,
      low: entropy.low,
      high: entropy.high,
      xLabel: "Appeal (% of new readers)",
      yLabel: entropy.label,
      getColourValue: (row) => (isAboveBothMedians(row) ? 0 : 1),
      labelled: listed.slice(0, 5),
      caption: "The listed books are the blue dots.",
    });
  };
}

function describeCombinedCounts(scored, listed, gems) {
  if (!scored) return "No book has both scores. A book's page says why it lacks one.";
  const description = `Of the ${formatCount(scored, "book")} with both scores, ${formatCount(listed, "is", "are")} in the upper half for each.`;
  if (!gems) return `${description} None of them is a hidden gem.`;
  return `${description} ${formatCount(gems, "is also a hidden gem", "are also hidden gems")} (◆): many-sided, liked and little-read.`;
}
