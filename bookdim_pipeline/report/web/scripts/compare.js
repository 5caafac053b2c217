// Renders two books side by side, and whether each difference is significant.
function renderComparison(first, second) {
  if (first === second) return createParagraph("That is the same book. Choose another.");
  const pair = [first, second];
  const works = pair.map(getWorkRow);
  const lines = [];
  const conclusions = [];
  const addLine = (title, rows, values, cell) => {
    const cells = rows.map((row) => createElement("td", {}, hasValue(values[row]) ? cell(row) : "–"));
    if (rows.some((row) => hasValue(values[row])))
      lines.push(createElement("tr", {}, createElement("th", { scope: "row" }, title), cells));
  };
  if (data.entropy) {
    const entropy = EntropyScore.getSelected();
    addLine(
      "Many-sided",
      pair,
      entropy.value,
      (row) => `${formatOrdinal(entropy.rank[row])} of ${formatInteger(entropy.count)}`,
    );
    addLine(entropy.label, pair, entropy.value, buildScoreColumn("", entropy).cell);
    addLine(
      "Rough variety",
      pair.some((row) => hasValue(entropy.value[row])) ? [] : pair,
      books.order2_dimensions,
      (row) => books.order2_dimensions[row].toFixed(1),
    );
    addLine("Polarisation", pair, books.polarisation, (row) => books.polarisation[row].toFixed(2));
    conclusions.push(describeEntropyDifference(entropy, pair));
  }
  if (data.appeal) {
    const appeal = AppealScore.getSelected();
    addLine("Appeal", works, appeal.value, buildScoreColumn("", appeal).cell);
    addLine("Times rated", works, books.times_rated, (row) => formatInteger(books.times_rated[row]));
    conclusions.push(describeAppealDifference(appeal, works));
  }
  if (data.entropy) lines.push(...renderSharedTopicLines(pair));
  const head = createElement(
    "tr",
    {},
    createElement("td"),
    pair.map((row) => createElement("th", { scope: "col" }, createBookLink(row))),
  );
  return [conclusions, lines.length > 0 && createElement("table", {}, head, lines)];
}

const createCitation = (row) => createElement("cite", {}, data.titles[row]);
const sortByScore = (score, pair) => pair.toSorted((a, b) => score.value[b] - score.value[a]);

function describeMissingScore(score, pair, subject) {
  const unscoredRows = pair.filter((row) => !hasValue(score.value[row]));
  if (!unscoredRows.length) return null;
  const who =
    unscoredRows.length === 2 ? "neither has a score" : [createCitation(unscoredRows[0]), " has no score"];
  return createNote(`${subject} cannot be compared: `, who, ".");
}

function describeEntropyDifference(entropy, pair) {
  const missingScoreNote = describeMissingScore(entropy, pair, "Many-sidedness");
  if (missingScoreNote) return missingScoreNote;
  const [higher, lower] = sortByScore(entropy, pair);
  const difference = entropy.value[higher] - entropy.value[lower];
  const margin = data.entropy.pair_critical_ratio * Math.hypot(entropy.error[higher], entropy.error[lower]);
  const details = `${difference.toFixed(3)} (likely range ${(difference - margin).toFixed(3)} to ${(difference + margin).toFixed(3)})`;
  if (entropy.differsSignificantly(higher, lower))
    return createParagraph(createCitation(higher), ` is surely the more many-sided, by ${details}.`);
  return createParagraph(
    "Neither is surely the more many-sided: ",
    createCitation(higher),
    ` leads by ${details}.`,
  );
}

function describeAppealDifference(appeal, pair) {
  const missingScoreNote = describeMissingScore(appeal, pair, "Appeal");
  if (missingScoreNote) return missingScoreNote;
  const [higher, lower] = sortByScore(appeal, pair);
  if (!appeal.hasIntervals)
    return createNote("Appeal has no likely range at the chosen quality, so the gap is not tested.");
  if (appeal.isAhead(higher, lower, data.appeal.pair_critical_ratio))
    return createParagraph(createCitation(higher), " surely appeals to more new readers.");
  return createParagraph("Neither surely appeals to more new readers.");
}
