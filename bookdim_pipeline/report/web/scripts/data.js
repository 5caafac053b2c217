// Deserializes the payload from serialization.py. `books` has numeric columns (NaN if missing),
// each decoded on first access. Rows are in descending order of popularity.
let data;
const books = {};
const ROW_LIMIT = 2 ** 20;

function decodeBase64(encoded) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(encoded);
  const text = atob(encoded);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

function decompressBlock(id) {
  const bytes = decodeBase64(getElement(id).textContent);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

function unpackColumn(buffer, { start, length, width, zero, scale }) {
  const bytes = new Uint8Array(buffer, start, length * width);
  const values = new Float64Array(length);
  for (let index = 0; index < length; index++) {
    let step = 0;
    for (let plane = width - 1; plane >= 0; plane--) step = step * 256 + bytes[plane * length + index];
    values[index] = step ? (step + zero) / scale : NaN;
  }
  return values;
}

async function loadData() {
  const pending = [
    decompressBlock("packed-metadata").json(),
    decompressBlock("packed-numbers").arrayBuffer(),
  ];
  const [metadata, buffer] = await Promise.all(pending);
  data = metadata;
  for (const [name, layout] of Object.entries(data.layout)) {
    const get = () => {
      const value = unpackColumn(buffer, layout);
      Object.defineProperty(books, name, { value });
      return value;
    };
    Object.defineProperty(books, name, { get, configurable: true });
  }
}

// Decodes one column per task in the background, so that no later click blocks on decoding.
async function unpackColumns() {
  for (const name in data.layout) {
    await waitForNextTask();
    void books[name];
  }
}

const getAuthor = (row) => data.authors[books.author[row]];
const getGenre = (row) => data.genres[books.genre[row]];
const findRow = (key) => (key === null ? -1 : data.keys.indexOf(key));

// A separately scored edition has its appeal in its work's row.
function getWorkRow(row) {
  const work = books.work?.[row];
  return hasValue(work) ? work : row;
}

function listEditionRows(work) {
  return filterRows((row) => row !== work && books.work[row] === work);
}

function filterRows(test, rowCount = data.keys.length) {
  const rows = [];
  for (let row = 0; row < rowCount; row++) {
    if (test(row)) rows.push(row);
  }
  return rows;
}

function listAuthorRows(name) {
  const requested = data.authors.indexOf(name);
  const authors = books.author;
  return filterRows((row) => authors[row] === requested);
}

// Returns the rows that have a value, in ascending order. `getValue` returns non-negative integers.
// Value and row are packed into one number, because a sort without a comparator is ten times faster.
function sortRows(getValue) {
  const rows = filterRows((row) => hasValue(getValue(row)));
  const keys = new Float64Array(rows.length);
  rows.forEach((row, index) => (keys[index] = getValue(row) * ROW_LIMIT + row));
  keys.sort();
  return rows.map((_, index) => keys[index] % ROW_LIMIT);
}

const rankOrderCache = new Map();

// Returns the rows that have a value in the column `ranks`, in ascending order of rank.
function sortByRank(ranks) {
  if (!rankOrderCache.has(ranks))
    rankOrderCache.set(
      ranks,
      sortRows((row) => ranks[row]),
    );
  return rankOrderCache.get(ranks);
}

// Returns the offset of each book's values in a flat column, from the number that each book has.
function computeStarts(counts) {
  const starts = new Uint32Array(counts.length);
  for (let row = 1; row < counts.length; row++) starts[row] = starts[row - 1] + counts[row - 1];
  return starts;
}
