// DOM and formatting helpers. Text enters the page only as text nodes.
const getElement = (id) => document.getElementById(id);
const hasValue = Number.isFinite;
// The small term rounds a half upwards, also where `fraction * 100` falls just short of it.
const toPercent = (fraction) => Math.round(fraction * 100 + 1e-9);
const formatPercent = (fraction) => `${toPercent(fraction)}%`;
const formatPercentRange = (low, high) => `${toPercent(low)}–${formatPercent(high)}`;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const formatInteger = new Intl.NumberFormat("en").format;
const formatCount = (count, noun, plural = `${noun}s`) =>
  `${formatInteger(count)} ${count === 1 ? noun : plural}`;
const waitForNextTask = () => new Promise((resolve) => setTimeout(resolve));

const ORDINAL_RULES = new Intl.PluralRules("en", { type: "ordinal" });
const ORDINAL_SUFFIXES = { one: "st", two: "nd", few: "rd", other: "th" };

function formatOrdinal(index) {
  return formatInteger(index) + ORDINAL_SUFFIXES[ORDINAL_RULES.select(index)];
}

// Children may be nested in lists; null, undefined and false are skipped.
function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

function createElement(tag, properties = {}, ...children) {
  return setChildren(Object.assign(document.createElement(tag), properties), children);
}

const createParagraph = (...children) => createElement("p", {}, children);
const createNote = (...children) => createElement("p", { className: "note" }, children);
const createNoteLine = (...children) => createElement("span", { className: "note line" }, children);
const createHeading = (text) => createElement("h3", {}, text);

function createList(items, tag = "ul") {
  return createElement(
    tag,
    {},
    items.map((item) => createElement("li", {}, item)),
  );
}

// Creates a link that sets these URL parameters. See `applyChanges`. The router completes its href.
function createLink(changes, text, className = "") {
  return createElement("a", { href: "#", changes, className }, text);
}

function createBookLink(row) {
  return createLink({ book: data.keys[row] }, data.titles[row]);
}

function createAuthorLink(row) {
  const author = getAuthor(row);
  return author && createLink({ author }, author, "note");
}

function createBookAndAuthorLinks(row) {
  return [createBookLink(row), " ", createAuthorLink(row)];
}

function intersperse(items, separator = ", ") {
  return items.flatMap((item, index) => (index ? [separator, item] : [item]));
}

function computeQuantile(values, fraction) {
  const sorted = Float64Array.from(values).sort();
  return sorted[Math.floor(fraction * (sorted.length - 1))];
}

// Adds an option for each genre or language that occurs in `rows`.
function addSelectOptions(section, name, rows, getLabel = (text) => text) {
  const select = section.querySelector(`[name=${name}]`);
  const column = books[name];
  const texts = [...new Set(rows.map((row) => column[row]))]
    .filter(hasValue)
    .map((number) => data[`${name}s`][number]);
  const options = texts.map((text) => new Option(getLabel(text), text));
  select.append(...options.sort((a, b) => a.text.localeCompare(b.text)));
  select.parentElement.hidden = options.length < 2;
}

function filterByCategory(rows, name, text) {
  const requested = data[`${name}s`].indexOf(text);
  const column = books[name];
  return text ? rows.filter((row) => column[row] === requested) : rows;
}

function getLanguageName(code) {
  return /^[a-z]{2,3}$/.test(code) ? new Intl.DisplayNames("en", { type: "language" }).of(code) : code;
}
