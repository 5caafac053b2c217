// The dialog that shows a book or an author. It restores the focus when it closes.
const IS_NARROW = matchMedia("(width <= 1100px)"); // page.css makes the panel modal at this width

const panel = {
  subject: null,
  comparedRow: null,
  opener: null,

  start() {
    const closePanel = () => router.navigate({ book: null });
    getElement("panel-close").onclick = closePanel;
    getElement("panel").oncancel = closePanel;
    getElement("panel").onclick = ({ target, offsetY }) => {
      if (target === getElement("panel") && offsetY < 0) closePanel(); // the backdrop
    };
    document.addEventListener("keydown", (event) => {
      if (event.key !== "Escape" || event.defaultPrevented || !getElement("panel").open) return;
      event.preventDefault();
      closePanel();
    });
    IS_NARROW.addEventListener("change", () => {
      if (!getElement("panel").open) return;
      getElement("panel").close();
      this.open();
    });
    new SearchBox("compare-find", ({ row }) => router.navigate({ vs: data.keys[row] }));
  },

  open() {
    if (IS_NARROW.matches) getElement("panel").showModal();
    else getElement("panel").show();
  },

  draw() {
    const key = router.getParameter("book");
    const author = router.getParameter("author");
    if (key === null && author === null) {
      this.close();
      return;
    }
    const row = findRow(key);
    const comparedRow = findRow(router.getParameter("vs"));
    const { title, body, more } = this.buildContent(row, author);
    getElement("panel-title").textContent = title;
    setChildren(getElement("panel-body"), body);
    setChildren(getElement("panel-more"), more);
    getElement("compare").hidden = row < 0;
    setChildren(
      getElement("compare-body"),
      row >= 0 && comparedRow >= 0 && renderComparison(row, comparedRow),
    );

    const subject = `${key} ${author}`;
    const isNew = subject !== this.subject;
    if (isNew && document.activeElement.closest("header, main")) this.opener = document.activeElement;
    if (!getElement("panel").open) this.open();
    if (isNew) {
      getElement("panel").scrollTop = 0;
      getElement("panel-title").focus();
    }
    if (row >= 0 && comparedRow >= 0 && comparedRow !== this.comparedRow) {
      getElement("compare-title").focus();
      getElement("compare").scrollIntoView();
    }
    Object.assign(this, { subject, comparedRow });
  },

  buildContent(row, author) {
    if (row >= 0)
      return { title: data.titles[row], body: renderBookScores(row), more: renderBookDetails(row) };
    if (data.authors.includes(author)) return { title: author, body: renderAuthorPage(author) };
    return {
      title: "Not in this report",
      body: createParagraph("The link names a book or an author that this report does not have."),
    };
  },

  close() {
    if (this.subject === null) return;
    getElement("panel").close();
    const isOpenerVisible = this.opener?.checkVisibility();
    const target = isOpenerVisible ? this.opener : document.querySelector("section:not([hidden]) h2");
    target.focus({ preventScroll: !isOpenerVisible });
    Object.assign(this, { subject: null, comparedRow: null, opener: null });
  },
};
