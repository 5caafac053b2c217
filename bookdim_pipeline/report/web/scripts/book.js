// Renders the book page and the author page.
const MIN_BOOKS_FOR_PERCENTILE = 100; // with fewer books, only the rank is shown

// The panel shows the comparison between the scores and the details.
function renderBookScores(row) {
  const author = getAuthor(row);
  const byline = intersperse(
    [author && createLink({ author }, author), getGenre(row)].filter(Boolean),
    " · ",
  );
  return [
    createParagraph(byline),
    renderTags(getWorkRow(row)),
    renderDescription(getWorkRow(row)),
    data.entropy && [createHeading("How many-sided it is"), describeEntropy(row)],
    data.appeal && [createHeading("Its appeal"), describeAppeal(getWorkRow(row))],
    !data.entropy && createNote(`Many-sidedness is not measured. ${data.run_reasons.entropy}`),
    !data.appeal && createNote(`Appeal is not estimated. ${data.run_reasons.appeal}`),
  ];
}

function renderDescription(row) {
  const text = data.descriptions[row];
  if (text) return createElement("p", { className: "description", dir: "auto" }, text);
  return (
    books.is_description_omitted[row] === 1 &&
    createNote(
      "This page has no room for its description. ",
      createElement("code", {}, "bookdim book TITLE"),
      " prints it.",
    )
  );
}

function renderBookDetails(row) {
  return [
    data.entropy && [renderReviewMaps(row), renderTopics(row)],
    data.appeal && renderSimilarBooks("Comparable books", "comparable", getWorkRow(row), "a similar subject"),
    data.entropy && renderSimilarBooks("Reviewed in similar words", "similar_by_reviews", row),
  ];
}

function describeEntropy(row) {
  const score = EntropyScore.getSelected();
  if (!hasValue(score.value[row])) {
    const order2Dimensions = books.order2_dimensions[row];
    return [
      createParagraph(`Many-sidedness is not measured. ${getUnscoredReason(row)}`),
      createList(
        listEditionRows(row).map((edition) => [
          createBookLink(edition),
          createNoteLine(summarizeScores(edition)),
        ]),
      ),
      hasValue(order2Dimensions) && [
        createParagraph(`Its rough variety is ${order2Dimensions.toFixed(1)}.`),
        createNote(ORDER2_DIMENSIONS_NOTE),
      ],
    ];
  }
  const details = createNote(
    `${score.label} ${score.formatValue(row)} (likely range ${score.formatInterval(row)}), ` +
      `from ${formatCount(books.n_used[row], "review")}.`,
  );
  if (score.count === 1) return [createParagraph("It is the only book with a score."), details];
  const rank = score.rank[row];
  const [best, worst] = score.getRankRange(row);
  const share = Math.floor((100 * (score.count - rank)) / score.count);
  const percentile = score.count >= MIN_BOOKS_FOR_PERCENTILE ? `, ahead of ${share}% of them` : "";
  const uncertainty =
    best === worst
      ? "That place is more than the luck of who wrote."
      : `Given the luck of who wrote, it could be anywhere from ${formatOrdinal(best)} to ${formatOrdinal(worst)}.`;
  return [
    createParagraph(
      createElement("b", {}, `${formatOrdinal(rank)} of ${formatInteger(score.count)} books`),
      `${percentile}. ${uncertainty}`,
    ),
    details,
    copyFailedChecks(`#entropy [data-score=${score.name}]`),
  ];
}

function describeRatings(row, appeal) {
  const raters = formatCount(books.n_ratings[row], "reader");
  // like_count applies only to the run's like threshold, which is the one with intervals.
  const likes = appeal.hasIntervals ? `, and ${formatInteger(books.like_count[row])} of them liked it` : "";
  const sitewide =
    books.times_rated[row] > books.n_ratings[row]
      ? ` On the source site it has ${formatCount(books.times_rated[row], "rating")}.`
      : "";
  const summary = `In this data, ${raters} gave it ${books.mean_stars[row].toFixed(1)} stars on average${likes}.${sitewide}`;
  if (!books.excluded_count[row]) return summary;
  return `${summary} Appeal excludes ${formatInteger(books.excluded_count[row])} of those ratings, to limit the influence of a small group or of raters with little history.`;
}

function describeAppeal(row) {
  const appeal = AppealScore.getSelected();
  if (!hasValue(appeal.value[row]))
    return createParagraph(`Appeal is not estimated. ${getMissingScoreReason("appeal", row)}`);
  const interval = appeal.hasIntervals ? ` (likely range ${appeal.formatInterval(row)})` : "";
  const audience = appeal.hasIntervals
    ? ` Among its likely readers, fans included, ${formatPercent(books.audience_appeal[row])} would.`
    : "";
  const gem = hasValue(books.gem[row]) ? `It is hidden gem no. ${formatInteger(appeal.gemRank[row])}. ` : "";
  const order = appeal.hasIntervals ? "by the low end of that range" : "by appeal at the chosen quality";
  return [
    createParagraph(
      "About ",
      createElement("b", {}, appeal.formatValue(row)),
      ` of readers new to its author would ${appeal.threshold.description}${interval}.${audience}`,
    ),
    hasValue(books.mean_stars[row]) && createParagraph(describeRatings(row, appeal)),
    appeal.count > 1 &&
      createNote(
        `${gem}Among all ${formatInteger(appeal.count)} books with an appeal, it is ${formatOrdinal(appeal.rank[row])} ${order}.`,
      ),
    copyFailedChecks("#gems"),
    createElement(
      "details",
      {},
      createElement("summary", {}, "All readers' predicted ratings"),
      drawRatingCurve(books.mean[row], books.stdev[row]),
    ),
    renderPickLinks(row),
  ];
}

function drawRatingCurve(mean, stdev) {
  const toX = (stars) => 15 + (stars - 1) * 60;
  const deviation = Math.max(stdev, 0.02);
  const points = Array.from({ length: 451 }, (_, step) => {
    const stars = 1 + step / 100;
    return `${toX(stars)} ${70 - 65 * Math.exp(-(((stars - mean) / deviation) ** 2) / 2)}`;
  });
  return createSvgElement(
    "svg",
    {
      class: "curve",
      viewBox: "0 0 300 90",
      role: "img",
      "aria-label": `A bell curve about ${mean.toFixed(1)} stars`,
    },
    createSvgElement("path", { d: `M${toX(1)} 70L${points.join("L")}V70z` }),
    [1, 2, 3, 4, 5].map((stars) => createSvgElement("text", { x: toX(stars), y: 81 }, `${stars}★`)),
  );
}

function renderComparableBook(row, detail) {
  const compare = createLink({ vs: data.keys[row] }, "compare", "note");
  compare.ariaLabel = `compare with ${data.titles[row]}`;
  return [
    createBookLink(row),
    createNoteLine(intersperse([getAuthor(row), detail, compare].filter(Boolean), " · ")),
  ];
}

// `name` is a payload column. `fallbackDetail` describes a pair without a count of shared readers.
function renderSimilarBooks(title, name, row, fallbackDetail) {
  const stride = books[name].length / data.keys.length;
  const items = [];
  for (let index = row * stride; index < (row + 1) * stride; index++) {
    const sharedCount = books[`${name}_shared`][index];
    const detail = hasValue(sharedCount) ? `${formatInteger(sharedCount)} shared readers` : fallbackDetail;
    if (hasValue(books[name][index])) items.push(renderComparableBook(books[name][index], detail));
  }
  return items.length > 0 && [createHeading(title), createList(items)];
}

function renderAuthorPage(name) {
  const rows = listAuthorRows(name);
  const hasEntropy = rows.some((row) => hasValue(books.entropy?.[row]));
  return [
    createParagraph(
      `${formatCount(rows.length, "book")} here${rows.length > 1 ? ", the most read first" : ""}. `,
      hasEntropy && createLink({ view: "entropy", by: name }, "Highlight them among the many-sided books"),
    ),
    createList(rows.map((row) => [createBookLink(row), createNoteLine(summarizeScores(row))])),
  ];
}
