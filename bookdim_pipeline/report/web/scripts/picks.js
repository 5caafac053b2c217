// The picks view. The URL parameters `loved` and `disliked` hold its input books.
const PICK_COUNT = 20;
const OPPOSITE_PARAMETERS = { loved: "disliked", disliked: "loved" };
// The options of "Pick from". `isAllowed` receives a candidate and the input books.
const PICK_SETS = {
  all: { noun: "book", isAllowed: () => true },
  gems: { noun: "hidden gem", isAllowed: (row) => hasValue(books.gem[row]) },
  discoveries: {
    noun: "book by a less famous author",
    isAllowed: (row, inputRows) =>
      books.is_discovery[row] === 1 &&
      !inputRows.some((other) => books.author_number[other] === books.author_number[row]),
  },
};

function getInputRows(name) {
  return [...new Set(router.state.getAll(name).map(findRow))].filter((row) => row >= 0);
}

function listOtherInputKeys(name, row) {
  return router.state.getAll(name).filter((key) => key !== data.keys[row]);
}

// Returns the URL changes that add `row` to the parameter `name`, and remove it from its opposite.
function buildInputChanges(name, row) {
  const opposite = OPPOSITE_PARAMETERS[name];
  return {
    [name]: [...listOtherInputKeys(name, row), data.keys[row]],
    [opposite]: listOtherInputKeys(opposite, row),
  };
}

function renderInputChips(name, rows) {
  const createRemoveButton = (row) => {
    const onclick = () => {
      router.navigate({ [name]: listOtherInputKeys(name, row) });
      getElement("picks-find").focus();
    };
    return createElement("button", { ariaLabel: `Remove ${data.titles[row]}`, onclick }, "×");
  };
  const chips = rows.map((row) => createElement("li", {}, createBookLink(row), createRemoveButton(row)));
  setChildren(getElement(`picks-${name}`), chips).parentElement.hidden = !rows.length;
}

function formatEvidence({ shared, agreement }) {
  return [shared && formatCount(shared, "shared reader"), agreement].filter(Boolean).join(", ");
}

function describePickCount(count, noun) {
  if (count === PICK_COUNT) return formatCount(count, "pick");
  const { agreements, min_shared_readers: readerCount } = data.picks;
  const alternative = agreements.length ? ", or the same specific subject" : "";
  const rule = `A pick needs ${readerCount} readers in common with a loved book and a similar audience${alternative}.`;
  const opening = count ? `${formatCount(count, "pick")}. No other` : "No";
  return `${opening} ${noun} on this page qualifies. ${rule} Add a loved book for more.`;
}

function createPicksView() {
  if (!data.picks) return undefined;
  const bookTable = new BookTable("picks");
  for (const [name, id] of Object.entries({ loved: "picks-find", disliked: "picks-dislike" }))
    new SearchBox(id, ({ row }) => router.navigate(buildInputChanges(name, getWorkRow(row))));

  return ({ show }) => {
    const disliked = getInputRows("disliked");
    const loved = getInputRows("loved").filter((row) => !disliked.includes(row));
    renderInputChips("loved", loved);
    renderInputChips("disliked", disliked);
    const unlinked = loved.filter((row) => !books.pick_count[row]);
    setChildren(
      getElement("picks-hint"),
      !loved.length && disliked.length > 0 && "Add a book that you loved to get picks.",
      unlinked.length > 0 && [
        "Too few people here rated ",
        intersperse(unlinked.map(createCitation), " or "),
        " and other books to lead to a pick.",
      ],
    );

    const { noun, isAllowed } = PICK_SETS[show];
    const inputRows = [...loved, ...disliked];
    const picks = rankPicks(loved, disliked, (row) => isAllowed(row, inputRows)).slice(0, PICK_COUNT);
    const reasonsByRow = new Map(picks.map(({ row, reasons }) => [row, reasons]));
    const renderReason = (link) =>
      createElement("div", {}, data.titles[link.source], createNoteLine(formatEvidence(link)));
    const joinReasons = (format) => (row) => reasonsByRow.get(row).map(format).join("; ");
    const appeal = AppealScore.getSelected();
    getElement("picks-listing").hidden = !loved.length;
    bookTable.show({
      rows: [...reasonsByRow.keys()],
      summary: describePickCount(picks.length, noun),
      columns: [
        { heading: "Because you loved", cell: (row) => reasonsByRow.get(row).map(renderReason), style: "" },
        buildScoreColumn("Appeal", appeal),
      ],
      fields: {
        because_you_loved: joinReasons(({ source }) => data.titles[source]),
        evidence: joinReasons(formatEvidence),
        appeal: appeal.value,
        bar: () => appeal.threshold.description,
      },
    });
  };
}

// Returns the links of a book's page that add the book at `row` to the inputs of the picks.
function renderPickLinks(row) {
  const createInputLink = (name, text) => createLink({ view: "picks", ...buildInputChanges(name, row) }, text);
  return (
    Boolean(data.picks) &&
    createParagraph(
      createInputLink("loved", "Loved it? Get picks"),
      " · ",
      createInputLink("disliked", "Disliked it? Get fewer like it"),
    )
  );
}
