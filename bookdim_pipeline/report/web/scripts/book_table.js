// A paginated table of books, with a summary and a CSV download.
const PAGE_SIZE = 20;

class BookTable {
  constructor(name) {
    this.name = name;
    this.getPart("previous").onclick = () => this.goToPage(this.page - 1);
    this.getPart("next").onclick = () => this.goToPage(this.page + 1);
    this.getPart("pager").onchange = ({ target }) => (target.value = this.page);
    this.getPart("csv").onclick = () => this.downloadCsv();
  }

  getPart(name) {
    return getElement(`${this.name}-${name}`);
  }

  goToPage(page) {
    if (page < 1 || page > this.pages) return;
    router.navigate({ page: page === 1 ? null : page });
    this.getPart("listing").scrollIntoView();
  }

  // A column is { heading, cell(row, pageRows), style }. `fields` are the CSV columns, as arrays
  // or as functions of the row. `rank` is an optional array.
  show({ rows, summary, columns, fields, rank }) {
    Object.assign(this, { rows, fields, rank });
    this.pages = Math.max(Math.ceil(rows.length / PAGE_SIZE), 1);
    const requestedPage = router.getParameter("page");
    this.page = clamp(Math.trunc(requestedPage) || 1, 1, this.pages);
    // An empty input is being edited.
    if (requestedPage && requestedPage !== String(this.page)) {
      router.replaceParameters({ page: this.page === 1 ? null : this.page });
      this.getPart("pager").querySelector("input").value = this.page;
    }
    const start = (this.page - 1) * PAGE_SIZE;
    const displayed = rows.slice(start, start + PAGE_SIZE);
    const allColumns = [
      rank && { heading: "#", cell: (row) => formatInteger(rank[row]), style: "number place" },
      { heading: "Book", cell: renderBookCell, style: "book" },
      ...columns,
    ].filter(Boolean);
    const createCells = (tag, content) =>
      allColumns.map((column) =>
        createElement(tag, { className: column.style ?? "number" }, content(column)),
      );
    const lines = displayed.map((row) =>
      createElement(
        "tr",
        {},
        createCells("td", (column) => column.cell(row, displayed)),
      ),
    );
    const head = createElement(
      "tr",
      {},
      createCells("th", (column) => column.heading),
    );
    setChildren(
      this.getPart("table"),
      createElement("thead", {}, head),
      createElement("tbody", {}, lines),
    ).hidden = !rows.length;

    this.getPart("count").textContent = summary;
    this.getPart("csv").hidden = !rows.length;
    this.getPart("pager").hidden = this.pages === 1;
    this.getPart("pages").textContent = `of ${formatInteger(this.pages)}`;
    // Not `disabled`, which would drop the focus at the last page.
    this.getPart("previous").ariaDisabled = this.page === 1;
    this.getPart("next").ariaDisabled = this.page === this.pages;
  }

  downloadCsv() {
    const names = {
      book_id: (row) => data.keys[row].replace(/^edition-/, ""),
      title: data.titles,
      author: getAuthor,
    };
    const fields = { ...(this.rank && { place: this.rank }), ...names, genre: getGenre, ...this.fields };
    const readers = Object.values(fields).map((field) =>
      field instanceof Function ? field : (row) => field[row],
    );
    const lines = this.rows.map((row) => readers.map((read) => formatCsvCell(read(row))).join());
    // Without the byte order mark, Excel reads UTF-8 as the system encoding.
    const text = `\ufeff${[Object.keys(fields).join(), ...lines].join("\r\n")}\r\n`;
    const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    createElement("a", { href, download: `bookdim-${this.name}.csv` }).click();
  }
}

function renderBookCell(row) {
  const isGem = hasValue(books.gem?.[getWorkRow(row)]);
  const gem = isGem && createElement("span", { role: "img", ariaLabel: "a hidden gem" }, "\u00a0◆");
  return [createElement("div", {}, createBookLink(row), gem), createAuthorLink(row)];
}

function formatCsvCell(value) {
  if (typeof value !== "string") return hasValue(value) ? value : "";
  // A spreadsheet would run a cell that starts like a formula.
  const escaped = /^\s*[=+\-@]/.test(value) ? `'${value}` : value;
  return `"${escaped.replace(/\p{Cc}/gu, " ").replaceAll('"', '""')}"`;
}

function selectColumns(...names) {
  return Object.fromEntries(names.map((name) => [name, books[name]]));
}

function buildScoreColumn(title, score, getScoreRow = (row) => row) {
  return {
    heading: title,
    cell: (row) => [
      score.formatValue(getScoreRow(row)),
      createNoteLine(score.formatInterval(getScoreRow(row))),
    ],
  };
}

// Draws the page's intervals on a common scale, so that the column is a forest plot.
function buildIntervalColumn({ value, low, high }) {
  const renderInterval = (row, displayed) => {
    const start = Math.min(...displayed.map((item) => low[item]));
    const span = Math.max(...displayed.map((item) => high[item])) - start || 1;
    const segment = createElement("span");
    segment.style.left = formatPercent((low[row] - start) / span);
    segment.style.width = formatPercent((high[row] - low[row]) / span);
    const dot = createElement("span", { className: "dot" });
    dot.style.left = formatPercent((value[row] - start) / span);
    return createElement("span", { className: "interval", ariaHidden: "true" }, segment, dot);
  };
  return { heading: "Likely range", cell: renderInterval, style: "wide" };
}
