// Renders a book's topics, overall and for lovers and haters.
// Which differences are significant is decided in Python, and stored in book_topics.
const SIDES = [
  { title: "Those who loved it (4 or 5 stars)", name: "lovers", other: "haters", quote: "lover_quote" },
  { title: "Those who hated it (under 3 stars)", name: "haters", other: "lovers", quote: "hater_quote" },
];

const createQuote = (text) => Boolean(text) && createElement("blockquote", { dir: "auto" }, text);
const renderTopicName = (topic) => createElement("b", {}, topic.keywords.join(", ") || "No clear words");

function renderTopics(row) {
  if (!hasValue(books.n_used[row])) return null;
  const topics = data.entropy.topics[row];
  const title = createHeading("What its readers talk about");
  if (!topics)
    return [
      title,
      createNote(
        "This page has no topics for it. ",
        createElement("code", {}, "bookdim book TITLE"),
        " looks for any book's.",
      ),
    ];
  if (!topics.length)
    return [title, createNote("No topic was found: too few of its reviewers write about any one thing.")];
  const items = topics.map((topic) => [
    renderTopicName(topic),
    createNoteLine(describeTopic(topic), " ", createSharedTopicLink(topic)),
    createQuote(topic.quote),
  ]);
  const hasStars = topics.some((topic) => topic.mean_stars !== null);
  return [
    title,
    createList(items, "ol"),
    hasStars && [createHeading("Lovers and haters"), describePolarisation(row), renderSides(topics)],
  ];
}

function describeTopic({ share, n_readers, mean_stars, stars_gap, stars_gap_significant }) {
  const raised = `${formatPercent(share)} raise it (${formatCount(n_readers, "reader")}).`;
  if (!stars_gap_significant) return raised;
  const difference = `${Math.abs(stars_gap).toFixed(1)} ${stars_gap > 0 ? "above" : "below"} its average`;
  return `${raised} They give it ${mean_stars.toFixed(1)} stars, ${difference}.`;
}

function describePolarisation(row) {
  const value = books.polarisation[row];
  return (
    hasValue(value) &&
    createNote(
      `Its polarisation is ${value.toFixed(2)}, where 0 is no split and 1 is half lovers and half haters.`,
    )
  );
}

function renderSides(topics) {
  if (topics.some((topic) => topic.significant_side))
    return SIDES.map((side) => renderSideTopics(topics, side));
  const [{ n_lovers, n_haters, side_q }] = topics;
  const counts = `Of its sampled reviewers, ${n_lovers} loved it and ${n_haters} hated it`;
  return createNote(
    side_q === null
      ? `${counts}: too few on one side to compare their topics.`
      : `${counts}. No topic clearly separates the two.`,
  );
}

// Lists the topics that `side` raises significantly more often than the other side.
function renderSideTopics(topics, side) {
  const title = createElement("h4", {}, side.title);
  const describeShare = (topic, name) =>
    `${formatPercent(topic[`${name}_share`])} of its ${topic[`n_${name}`]} ${name}`;
  const items = topics
    .filter((topic) => topic.significant_side === side.name)
    .map((topic) => [
      renderTopicName(topic),
      createNoteLine(
        `${describeShare(topic, side.name)} raise it, against ${describeShare(topic, side.other)}.`,
      ),
      createQuote(topic[side.quote]),
    ]);
  if (items.length) return [title, createList(items)];
  return [title, createNote(`They raise no topic clearly more often than its ${side.other} do.`)];
}
