// A search box. combobox-nav provides keyboard navigation and ARIA roles.
const MAX_MATCH_OPTIONS = 7;

class SearchBox {
  // `onSelect` receives { row }, { author } or { tag }. With `onListAll`, the last option lists every match.
  constructor(id, onSelect, { withAuthors = false, withTags = false, onListAll = null } = {}) {
    Object.assign(this, { onSelect, withAuthors, withTags, onListAll });
    this.input = getElement(id);
    this.list = getElement(`${id}-options`);
    this.count = getElement(`${id}-count`);
    const keys = { firstOptionSelectionMode: "active", tabInsertsSuggestions: false };
    this.combobox = new Combobox(this.input, this.list, keys);
    this.input.addEventListener("input", () => this.updateOptions());
    this.input.addEventListener("focus", () => this.updateOptions());
    this.input.addEventListener("blur", () => this.closeOptions());
    this.input.addEventListener("keydown", (event) => this.onKeyDown(event));
    this.list.addEventListener("mousedown", (event) => event.preventDefault()); // prevents a blur before the click
    this.list.addEventListener("combobox-commit", ({ target }) => {
      this.input.value = "";
      this.closeOptions();
      target.onCommit();
    });
  }

  onKeyDown(event) {
    const isOpen = this.count.textContent !== "";
    if (event.key === "Escape" && isOpen) {
      event.preventDefault(); // keeps the panel open
      this.closeOptions();
    }
    if (event.key === "ArrowDown" && !isOpen) this.updateOptions();
  }

  closeOptions() {
    this.combobox.stop();
    setChildren(this.list).hidden = true;
    this.count.textContent = "";
  }

  updateOptions() {
    const text = this.input.value.trim();
    this.closeOptions();
    if (!text) return;
    const matches = searchCatalogue(text);
    if (!this.withAuthors) matches.authors = [];
    if (!this.withTags) matches.tag = null;
    this.count.textContent = describeMatches(matches, text);
    const options = selectBestMatches(matches, MAX_MATCH_OPTIONS).map((match) => this.renderOption(match));
    if (this.onListAll && matches.rows.length > 1) {
      options.push(
        createElement(
          "li",
          { role: "option", onCommit: () => this.onListAll(text) },
          "List all the books that match",
        ),
      );
    }
    if (!options.length) return;
    setChildren(this.list, options).hidden = false;
    this.combobox.start();
    this.count.scrollIntoView({ block: "nearest" });
    this.input.scrollIntoView({ block: "nearest" });
  }

  renderOption(match) {
    return createElement("li", { role: "option", onCommit: () => this.onSelect(match) }, renderMatch(match));
  }
}

function renderMatch({ author, tag, row }) {
  if (author) {
    const bookCount = formatCount(listAuthorRows(author).length, "book");
    return [createElement("b", {}, author), createNoteLine(`Author of ${bookCount} here`)];
  }
  if (tag) {
    const bookCount = formatCount(listTaggedRows(tag).length, "book");
    return [createElement("b", {}, tag), createNoteLine(`A tag of ${bookCount} here`)];
  }
  return [
    createElement("bdi", {}, data.titles[row]),
    createNoteLine([getAuthor(row), summarizeScores(row)].filter(Boolean).join(" · ")),
  ];
}

function describeMatches({ rows, authors, isFuzzy }, text) {
  if (!rows.length) {
    const leftOut = data.omitted_count
      ? ` This page leaves out ${formatCount(data.omitted_count, "little-read book")}.`
      : "";
    return `No match for “${text}”.${leftOut}`;
  }
  const counts = [formatCount(rows.length, "book")];
  if (authors.length) counts.push(formatCount(authors.length, "author"));
  return `${counts.join(" and ")}${isFuzzy ? ", allowing for a typo" : ""}`;
}

function createSearchView() {
  const bookTable = new BookTable("search");
  return () => {
    const tag = router.getParameter("tag");
    const text = tag ?? router.getParameter("q") ?? "";
    const matches = tag ? { rows: listTaggedRows(tag) } : searchCatalogue(text);
    const formatTags = (row) => listTags(getWorkRow(row)).join(", ");
    getElement("search-relation").textContent = tag ? "with the tag" : "that match";
    getElement("search-words").textContent = text;
    bookTable.show({
      rows: matches.rows,
      summary: tag
        ? `${formatCount(matches.rows.length, "book has", "books have")} it among the ${data.max_tags_per_book} most used tags`
        : describeMatches({ ...matches, authors: [] }, text),
      columns: [
        data.tags.length > 0 && { heading: "Tags", cell: formatTags, style: "note wide" },
        { heading: "Scores", cell: summarizeScores, style: "note" },
      ],
      fields: { tags: formatTags, scores: summarizeScores },
    });
  };
}
