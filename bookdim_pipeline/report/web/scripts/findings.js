// The default view, which summarizes the findings.
const FINDING_COUNT = 5;
const GENRE_FINDING_COUNT = 12;

function createFindingsView() {
  return () => {
    if (data.entropy)
      setChildren(
        getElement("findings-entropy-words"),
        data.entropy.count ? renderEntropyFindings() : renderOrder2Findings(),
      );
    if (data.appeal) setChildren(getElement("findings-gems-words"), renderAppealFindings());
  };
}

function renderEntropyFindings() {
  const score = EntropyScore.getSelected();
  const items = score.order.slice(0, FINDING_COUNT).map((row) => {
    const topics = (data.entropy.topics[row] ?? [])
      .slice(0, 3)
      .map((topic) => topic.keywords.slice(0, 3).join(", "));
    const topicText = topics.length ? ` Its readers talk about: ${topics.join("; ")}.` : "";
    return [
      createBookAndAuthorLinks(row),
      createNoteLine(
        `${score.label} ${score.formatValue(row)} (likely range ${score.formatInterval(row)}).${topicText}`,
      ),
    ];
  });
  return [
    createElement("p", { className: "lead" }, score.describeLeader()),
    createList(items, "ol"),
    createParagraph(createLink({ view: "entropy" }, "See every book's place")),
  ];
}

function describeMissingEntropy() {
  const counts = books.n_used.filter(hasValue);
  const minCount = computeQuantile(counts, 0);
  return [
    `Many-sidedness is not measured. ${data.run_reasons.entropy}`,
    minCount < data.entropy.draw_size && [
      " To score books on fewer reviews, run again with ",
      createElement("code", {}, `--set draw_size=${minCount}`),
      ".",
    ],
  ];
}

function renderOrder2Findings() {
  const order2Dimensions = books.order2_dimensions;
  const rows = listUnscoredRows()
    .filter((row) => hasValue(order2Dimensions[row]))
    .slice(0, FINDING_COUNT);
  const items = rows.map((row) => [
    createBookAndAuthorLinks(row),
    createNoteLine(
      `Rough variety ${order2Dimensions[row].toFixed(1)}, from ${formatCount(books.n_used[row], "review")}.`,
    ),
  ]);
  return [
    createElement("p", { className: "lead" }, describeMissingEntropy()),
    items.length > 0 && [
      createParagraph("Meanwhile, these have the most varied reviews by a rougher measure."),
      createList(items),
      createNote(ORDER2_DIMENSIONS_NOTE),
    ],
  ];
}

function renderAppealFindings() {
  const appeal = AppealScore.getSelected();
  const hasGems = data.appeal.gem_count > 0;
  const rows = sortByRank(hasGems ? appeal.gemRank : appeal.rank);
  const [first, ...others] = rows;
  const top = rows.slice(0, FINDING_COUNT);
  const formatScores = (row) =>
    `Appeal ${appeal.formatValue(row)} (likely range ${appeal.formatInterval(row)}), rated ${formatCount(books.times_rated[row], "time")}.`;
  const isClear = others.every((other) => appeal.isAhead(first, other, data.appeal.ranking_critical_ratio));
  return [
    createElement(
      "p",
      { className: "lead" },
      createBookLink(first),
      ` is the ${hasGems ? "surest" : "most surely liked"} of ${hasGems ? formatCount(data.appeal.gem_count, "gem") : formatCount(appeal.count, "book")}: about ${appeal.formatValue(first)} of new readers would ${appeal.threshold.description}.`,
      !isClear && " The order follows the low end of the likely range, and its lead may be luck.",
    ),
    createList(
      top.map((row) => [createBookAndAuthorLinks(row), createNoteLine(formatScores(row))]),
      "ol",
    ),
    hasGems &&
      createNote(
        "Appeal counts only those who would pick a book up, so one that few open by mistake, such as a devotional, ranks high.",
      ),
    hasGems && renderGemsByGenre(rows),
    createParagraph(createLink({ view: "gems" }, hasGems ? "See all the gems" : "See every book's appeal")),
  ];
}

function findMostCommonLanguage(rows) {
  const counts = data.languages.map(() => 0);
  for (const row of rows) {
    if (hasValue(books.language[row])) counts[books.language[row]]++;
  }
  return counts.filter(Boolean).length > 1 ? data.languages[counts.indexOf(Math.max(...counts))] : null;
}

function renderGemsByGenre(gems) {
  const language = findMostCommonLanguage(gems);
  const best = new Map();
  for (const row of filterByCategory(gems, "language", language)) {
    if (getGenre(row) && !best.has(getGenre(row))) best.set(getGenre(row), row);
  }
  const items = [...best]
    .slice(0, GENRE_FINDING_COUNT)
    .map(([genre, row]) => [createNoteLine(genre), createBookAndAuthorLinks(row)]);
  const columns = Object.assign(createList(items), { className: "pair" });
  return (
    best.size > 1 && [
      createElement(
        "h4",
        {},
        `The first in each genre${language ? `, in ${getLanguageName(language)}` : ""}`,
      ),
      columns,
    ]
  );
}
