// The books' tags: look-ups, the tag filter, and the tags of a book's page.
const MAX_TAG_SUGGESTIONS = 1000;
let tagStarts;

// Returns the book's tags, most used first, without variant spellings of one tag.
function listTags(row) {
  tagStarts ??= computeStarts(books.tag_count);
  const indices = books.tag_index.subarray(tagStarts[row], tagStarts[row] + books.tag_count[row]);
  const names = Array.from(indices, (index) => data.tags[index]);
  return [...Map.groupBy(names, normalizeTag).values()].map(([name]) => name);
}

const normalizeTag = (name) => removeSpaces(normalizeText(name));

// Returns the indices of the tags whose normalized, space-padded name passes `test`.
function findTags(test) {
  searchIndex.indexTags();
  const indices = [];
  searchIndex.tags.forEach((name, index) => test(name) && indices.push(index));
  return indices;
}

// Returns the tags that spell `text`, or else those with a word that starts with it.
function findTagsByName(text) {
  const key = normalizeText(text);
  if (!key) return [];
  const pattern = new RegExp(`^ ${buildSpacingPattern(key)} $`, "u");
  const exact = findTags((name) => pattern.test(name));
  return exact.length ? exact : findTags((name) => name.includes(` ${key}`));
}

// Returns an array with 1 at each row that has one of the tags at `tagIndices`.
function markTaggedRows(tagIndices) {
  const isTagged = new Uint8Array(data.keys.length);
  if (!tagIndices.length) return isTagged;
  const isRequested = new Uint8Array(data.tags.length);
  for (const index of tagIndices) isRequested[index] = 1;
  const { tag_count: counts, tag_index: indices } = books;
  for (let row = 0, offset = 0; row < counts.length; row++) {
    for (const end = offset + counts[row]; offset < end; offset++)
      isTagged[row] |= isRequested[indices[offset]];
  }
  return isTagged;
}

function listTaggedRows(text) {
  const isTagged = markTaggedRows(findTagsByName(text));
  return filterRows((row) => isTagged[row]);
}

function filterByTag(rows, text) {
  if (!text.trim()) return rows;
  const isTagged = markTaggedRows(findTagsByName(text));
  return rows.filter((row) => isTagged[getWorkRow(row)]);
}

function initializeTagFilter(section) {
  const input = section.querySelector("[name=tag]");
  // Without tags in the input, a book's tags are its genres.
  const hasOnlyGenres = data.tags.every((tag) => data.genres.includes(tag));
  input.parentElement.hidden = hasOnlyGenres && !router.getParameter("tag");
  input.placeholder = `any of a book's top ${data.max_tags_per_book}`;
  input.onfocus = () => {
    if (input.list.options.length) return;
    input.list.append(...data.tags.slice(0, MAX_TAG_SUGGESTIONS).map((name) => new Option("", name)));
  };
}

function renderTags(row) {
  const links = listTags(row)
    .filter((tag) => tag !== getGenre(row))
    .map((tag) => createLink({ view: "search", tag }, tag));
  return links.length > 0 && Object.assign(createList(links), { className: "tags", ariaLabel: "Tags" });
}
