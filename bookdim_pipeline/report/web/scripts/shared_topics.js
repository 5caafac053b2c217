// Compares the topics that several books share. A book's topics are found from its own reviews,
// so the page shows the shares with their intervals, and claims no difference.
const findSharedTopic = (id) => data.entropy.shared_topics.find((topic) => topic.id === id);
const findBookTopic = (row, id) => data.entropy.topics[row]?.find((topic) => topic.shared_topic_id === id);

function renderTopicShare({ share, share_low: low, share_high: high }) {
  return [formatPercent(share), createNoteLine(formatPercentRange(low, high))];
}

function createSharedTopicsView() {
  const bookTable = new BookTable("topics");
  const topicRows = Object.keys(data.entropy.topics).map(Number);
  return (controls) => {
    const { id, label } = findSharedTopic(Number(controls.topic));
    const getTopic = (row) => findBookTopic(row, id);
    const rows = topicRows.filter(getTopic).sort((a, b) => getTopic(b).share - getTopic(a).share);
    const [value, low, high] = ["share", "share_low", "share_high"].map((name) =>
      Object.fromEntries(rows.map((row) => [row, getTopic(row)[name]])),
    );
    const formatKeywords = (row) => getTopic(row).keywords.join(", ");
    bookTable.show({
      rows,
      summary: `Found in ${formatInteger(rows.length)} of the ${formatCount(topicRows.length, "book")} searched for topics`,
      columns: [
        { heading: "Reviews that raise it", cell: (row) => renderTopicShare(getTopic(row)) },
        buildIntervalColumn({ value, low, high }),
        { heading: "Their words", cell: formatKeywords, style: "note" },
      ],
      fields: {
        topic: () => label,
        keywords: formatKeywords,
        share: value,
        share_low: low,
        share_high: high,
      },
    });
  };
}

function createSharedTopicLink(topic) {
  const shared = findSharedTopic(topic.shared_topic_id);
  const text = shared && `Compare with ${formatCount(shared.book_count - 1, "other book")}`;
  return shared && createLink({ view: "topics", topic: shared.id }, text);
}

// Returns a table row for each topic that both books of `pair` have.
function renderSharedTopicLines(pair) {
  return data.entropy.shared_topics
    .filter(({ id }) => pair.every((row) => findBookTopic(row, id)))
    .map(({ id, label }) =>
      createElement(
        "tr",
        {},
        createElement(
          "th",
          { scope: "row" },
          "Reviews on ",
          createLink({ view: "topics", topic: id }, label),
        ),
        pair.map((row) => createElement("td", {}, renderTopicShare(findBookTopic(row, id)))),
      ),
    );
}
