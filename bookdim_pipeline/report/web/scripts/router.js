// The URL fragment holds all view state, so that a link, a reload and Back restore it.
const DEBOUNCE_MS = 400;
const PANEL_PARAMETERS = ["book", "author", "vs"];
const PERSISTENT_PARAMETERS = ["loved", "disliked"]; // these survive a change of view
// A change to any other parameter alters the plotted points, and so resets the zoom.
const ZOOM_NEUTRAL_PARAMETERS = [...PANEL_PARAMETERS, ...PERSISTENT_PARAMETERS, "page", "zoom"];

// Returns a copy of `state`. In `changes`, null removes a parameter and an array sets several values.
function applyChanges(state, changes) {
  const hasView = "view" in changes;
  const result = new URLSearchParams(hasView ? "" : state);
  if ("book" in changes || "author" in changes) for (const name of PANEL_PARAMETERS) result.delete(name);
  if (Object.keys(changes).some((name) => !ZOOM_NEUTRAL_PARAMETERS.includes(name))) result.delete("zoom");
  for (const [name, value] of Object.entries(changes)) {
    result.delete(name);
    for (const item of [value ?? []].flat()) result.append(name, item);
  }
  for (const [name, value] of hasView ? state : []) {
    if (PERSISTENT_PARAMETERS.includes(name) && !(name in changes)) result.append(name, value);
  }
  return result;
}

const router = {
  state: new URLSearchParams(),
  writeTimer: null,

  startRouting(renderPage) {
    this.renderPage = renderPage;
    history.scrollRestoration = "manual"; // the browser would restore neither the panel nor a late render
    document.addEventListener("scrollend", () => this.saveScrollPositions(), true);
    addEventListener("popstate", () => this.readUrl());
    document.addEventListener("click", (event) => this.onClick(event));
    this.readUrl();
  },

  readUrl() {
    this.cancelWrite();
    this.state = new URLSearchParams(location.hash.slice(1));
    const positions = history.state;
    this.render();
    if (!positions) return;
    scrollTo(0, positions.page);
    getElement("panel").scrollTop = positions.panel;
  },

  saveScrollPositions() {
    history.replaceState({ page: scrollY, panel: getElement("panel").scrollTop }, "");
  },

  render() {
    this.renderPage();
    this.updateLinks();
  },

  // Gives each visible link the whole state, so that a copied link opens what a click would.
  updateLinks() {
    for (const link of document.querySelectorAll(":is(header, section:not([hidden]), #panel) a[href^='#']"))
      link.href = `#${applyChanges(this.state, getLinkChanges(link))}`;
  },

  getParameter(name) {
    return this.state.get(name);
  },

  cancelWrite() {
    clearTimeout(this.writeTimer);
    this.writeTimer = null;
  },

  writeUrl() {
    this.cancelWrite();
    const hash = `#${this.state}`;
    if (hash === (location.hash || "#")) return;
    this.saveScrollPositions();
    history.pushState(history.state, "", hash);
  },

  navigate(changes) {
    if (this.writeTimer) this.writeUrl();
    this.state = applyChanges(this.state, changes);
    this.writeUrl();
    this.render();
  },

  // Renders immediately, and adds one history entry after DEBOUNCE_MS without a change.
  navigateDebounced(changes) {
    this.state = applyChanges(this.state, { page: null, ...changes });
    this.cancelWrite();
    this.writeTimer = setTimeout(() => this.writeUrl(), DEBOUNCE_MS);
    this.render();
  },

  // Corrects parameters during a render, without adding a history entry.
  replaceParameters(changes) {
    this.state = applyChanges(this.state, changes);
    if (!this.writeTimer) history.replaceState(history.state, "", `#${this.state}`);
  },

  onClick(event) {
    const link = event.target.closest("a[href^='#']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    // Safari does not focus clicked links, and the panel restores the focus on close.
    link.focus({ preventScroll: true });
    this.navigate(getLinkChanges(link));
  },
};

// A link from a template has its changes in its initial href.
function getLinkChanges(link) {
  return (link.changes ??= Object.fromEntries(new URLSearchParams(link.hash.slice(1))));
}

function getDefaultValue(control) {
  if (!control.options) return control.defaultValue;
  return (control.querySelector("[selected]") ?? control.options[0]).value;
}

function bindControls(section) {
  section.addEventListener("input", ({ target }) => {
    if (!target.name) return;
    const changes = { [target.name]: target.value === getDefaultValue(target) ? null : target.value };
    if (target.options) router.navigate({ page: null, ...changes });
    else router.navigateDebounced(changes);
  });
}

// Copies the URL parameters to the section's controls and returns their values.
// An invalid value is replaced by the control's default.
function syncControls(section) {
  const values = {};
  for (const control of section.querySelectorAll("[name]")) {
    const requested = router.getParameter(control.name) ?? getDefaultValue(control);
    if (control.value !== requested) control.value = requested;
    if (control.selectedIndex === -1) control.value = getDefaultValue(control);
    values[control.name] = control.value;
  }
  return values;
}
