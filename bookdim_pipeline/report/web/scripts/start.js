// The entry point. A view's factory runs on first display, and returns its render function.
const VIEW_FACTORIES = {
  findings: createFindingsView,
  entropy: createEntropyView,
  gems: createGemsView,
  both: createCombinedView,
  picks: createPicksView,
  topics: createSharedTopicsView,
  search: createSearchView,
};
const REPORT_TITLE = document.title;
const viewRenderers = new Map();
const displayed = { section: null, state: null };

function getViewState() {
  return String(applyChanges(router.state, { book: null, zoom: null }));
}

function renderPage() {
  const sections = [...document.querySelectorAll("main > section")];
  const section = sections.find(({ id }) => id === router.getParameter("view")) ?? getElement("findings");
  const previous = displayed.section;
  const focused = document.activeElement;
  if (section !== previous) activateSection(section, sections);

  // Opening a book does not render the view again, so that its link can regain the focus.
  if (getViewState() !== displayed.state) viewRenderers.get(section)?.(syncControls(section));
  Object.assign(displayed, { section, state: getViewState() });
  scatterPlots[section.id]?.syncZoom();

  const viewTitle = section.querySelector("h2");
  panel.draw();
  if (previous && section !== previous && !getElement("panel").open) {
    viewTitle.focus();
    scrollTo(0, 0);
  } else if (!focused.isConnected && document.activeElement === document.body) {
    viewTitle.focus({ preventScroll: true }); // the focused element was removed
  }
  document.title = `${(getElement("panel").open ? getElement("panel-title") : viewTitle).textContent} · ${REPORT_TITLE}`;
}

function activateSection(section, sections) {
  for (const other of sections) other.hidden = other !== section;
  for (const tab of document.querySelectorAll("nav a"))
    tab.ariaCurrent = getLinkChanges(tab).view === section.id ? "page" : null;
  if (viewRenderers.has(section)) return;
  viewRenderers.set(section, VIEW_FACTORIES[section.id]?.());
  bindControls(section);
}

async function startReport() {
  await loadData();
  const openMatch = ({ author, tag, row }) => {
    if (tag) router.navigate({ view: "search", tag });
    else router.navigate(author ? { author } : { book: data.keys[row] });
  };
  new SearchBox("find", openMatch, {
    withAuthors: true,
    withTags: true,
    onListAll: (q) => router.navigate({ view: "search", q }),
  });
  panel.start();
  router.startRouting(renderPage);
  document.body.dataset.ready = "true";
  await waitForPaint();
  await searchIndex.build();
  await unpackColumns();
}

document.addEventListener("DOMContentLoaded", startReport);
