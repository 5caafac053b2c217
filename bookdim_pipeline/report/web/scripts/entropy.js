// The entropy view: the ranking with its intervals, or the unscored books.
function listUnscoredRows() {
  const { is_unscored: isUnscored, order2_dimensions: order2Dimensions } = books;
  return filterRows((row) => hasValue(isUnscored[row])).sort(
    (a, b) => (order2Dimensions[b] || 0) - (order2Dimensions[a] || 0),
  );
}

function createEntropyView() {
  const scatterPlot = new ScatterPlot("entropy");
  const bookTable = new BookTable("entropy");
  const unscored = listUnscoredRows();
  addSelectOptions(getElement("entropy"), "genre", [...EntropyScore.getSelected().order, ...unscored]);
  if (data.entropy.count) {
    const highlight = ({ author = null, row }) =>
      router.navigate({
        by: author,
        mark: author ? null : data.keys[row],
        page: null,
        show: null,
        genre: null,
        tag: null,
      });
    new SearchBox("entropy-find", highlight, { withAuthors: true });
  }
  initializeTagFilter(getElement("entropy"));
  return ({ show, genre, tag }) => {
    const applyFilters = (rows) => filterByTag(filterByCategory(rows, "genre", genre), tag);
    showEntropyWarnings(show === "scored");
    if (show === "scored")
      showRanking(scatterPlot, bookTable, applyFilters(EntropyScore.getSelected().order));
    else showUnscored(scatterPlot, bookTable, applyFilters(unscored));
  };
}

function showUnscored(scatterPlot, bookTable, rows) {
  const order2Dimensions = books.order2_dimensions;
  const hasOrder2Dimensions = rows.some((row) => hasValue(order2Dimensions[row]));
  setChildren(
    getElement("entropy-words"),
    !data.entropy.count && describeMissingEntropy(),
    hasOrder2Dimensions && createNoteLine(ORDER2_DIMENSIONS_NOTE),
  );
  scatterPlot.show({ rows: [] });
  bookTable.show({
    rows,
    summary: `${formatCount(rows.length, "reviewed book")} without a score`,
    columns: [
      hasOrder2Dimensions && {
        heading: "Rough variety",
        cell: (row) => (hasValue(order2Dimensions[row]) ? order2Dimensions[row].toFixed(1) : "–"),
      },
      { heading: "Why it has no score", cell: getUnscoredReason, style: "" },
    ],
    fields: { order2_dimensions: order2Dimensions, reason: getUnscoredReason },
  });
}

// Returns the author or book that the URL highlights, or null.
function getHighlight() {
  const author = router.getParameter("by");
  const row = findRow(router.getParameter("mark"));
  if (author !== null) return { name: author, rows: listAuthorRows(author) };
  return row >= 0 ? { name: data.titles[row], rows: [row], isBook: true } : null;
}

function describeHighlight({ name, rows, isBook }, listed) {
  const clear = createElement(
    "button",
    { onclick: () => router.navigate({ by: null, mark: null, page: null }) },
    "Show all books",
  );
  const reason =
    isBook && !hasValue(books.entropy[rows[0]])
      ? `has no score. ${getUnscoredReason(rows[0])}`
      : `${isBook ? "is not" : "has no scored book"} in this list.`;
  return [
    createElement("b", {}, name),
    listed.length ? " is highlighted. Places are among all scored books. " : ` ${reason} `,
    clear,
  ];
}

function showRanking(scatterPlot, bookTable, rows) {
  const score = EntropyScore.getSelected();
  const highlight = getHighlight();
  const highlightedRows = new Set(highlight?.rows);
  const listed = highlight ? rows.filter((row) => highlightedRows.has(row)) : rows;
  setChildren(
    getElement("entropy-words"),
    highlight ? describeHighlight(highlight, listed) : score.describeLeader(rows),
  );

  const formatRankRange = (row) => [...new Set(score.getRankRange(row))].map(formatInteger).join("–");
  const rating = books.average_rating;
  bookTable.show({
    rows: listed,
    rank: score.rank,
    summary: `${formatInteger(listed.length)} of ${formatCount(score.count, "book")}. “Could be” gives the places that a book might hold with other reviewers.`,
    columns: [
      buildScoreColumn(score.label, score),
      buildIntervalColumn(score),
      { heading: "Could be", cell: formatRankRange },
      { heading: "Reviews", cell: (row) => formatInteger(books.n_reviews[row]), style: "number wide" },
      {
        heading: "Rating",
        cell: (row) => (hasValue(rating[row]) ? rating[row].toFixed(2) : "–"),
        style: "number wide",
      },
    ],
    fields: selectColumns(
      score.name,
      `${score.name}_low`,
      `${score.name}_high`,
      `${score.name}_error`,
      "polarisation",
      "n_reviews",
      "average_rating",
    ),
  });

  const hasRatings = rows.some((row) => hasValue(rating[row]));
  const x = hasRatings ? rating : books.n_reviews;
  const plottedRows = rows.filter((row) => hasValue(x[row]));
  const marked = highlight ? listed.filter((row) => hasValue(x[row])) : [];
  const unplottedNote =
    rows.length > plottedRows.length
      ? ` ${formatInteger(rows.length - plottedRows.length)} without a rating are listed but not plotted.`
      : "";
  // The verdict is about all scored books.
  const verdict =
    hasRatings && rows.length === score.order.length && data.entropy.rating_verdicts[score.name];
  const lines =
    plottedRows.length <= MAX_INTERVALS ? "Lines are likely ranges." : "Zoom in to see the likely ranges.";
  scatterPlot.show({
    rows: plottedRows,
    x,
    y: score.value,
    low: score.low,
    high: score.high,
    xLabel: hasRatings ? "Average rating (stars)" : "Reviews",
    yLabel: `${score.label} (higher is more many-sided)`,
    getColourValue: (row) => (!highlight || highlightedRows.has(row) ? 0 : 1),
    marked,
    labelled: highlight ? marked : [...plottedRows.slice(0, 4), ...plottedRows.slice(4).slice(-2)],
    caption: `${lines}${verdict ? ` ${verdict}` : ""}${unplottedNote}`,
  });
}
