// Sums the pair scores of pick_links. picks/few_titles.py does the same, and gives the same order.
const listOffsetCache = new Map();

// Returns the indices of the elements of `row` in a flat list column whose lengths are `counts`.
function listElementIndices(counts, row) {
  if (!listOffsetCache.has(counts)) listOffsetCache.set(counts, computeStarts(counts));
  const offset = listOffsetCache.get(counts)[row];
  return Array.from({ length: counts[row] }, (_, index) => offset + index);
}

function listPickLinks(source) {
  return listElementIndices(books.pick_count, source).map((index) => ({
    source,
    target: books.pick_book[index],
    score: data.picks.scores[books.pick_score[index]],
    shared: books.pick_shared[index],
    agreement: data.picks.agreements[books.pick_agreement[index]],
  }));
}

const sumScores = (links = []) => links.reduce((total, { score }) => total + score, 0);

// Returns a test for the rows that are read, repeat a read book, or have a rejected author or series.
function buildExclusionTest(loved, disliked) {
  const readRows = [...loved, ...disliked];
  const indices = readRows.flatMap((row) => listElementIndices(books.exclusion_count, row));
  const excludedRows = new Set([...readRows, ...indices.map((index) => books.exclusion_book[index])]);
  const isRejected = (column, row) => {
    const hasSameValue = (other) => column[other] === column[row];
    return disliked.some(hasSameValue) && !loved.some(hasSameValue);
  };
  return (row) =>
    excludedRows.has(row) || isRejected(books.author_number, row) || isRejected(books.series_number, row);
}

// Returns { row, reasons } for each pick that passes `isAllowed`, best first. Reasons are links.
function rankPicks(loved, disliked, isAllowed) {
  const [lovedLinks, dislikedLinks] = [loved, disliked].map((rows) =>
    Map.groupBy(rows.flatMap(listPickLinks), ({ target }) => target),
  );
  const isExcluded = buildExclusionTest(loved, disliked);
  const candidates = [];
  for (const [row, links] of lovedLinks) {
    if (isExcluded(row) || !isAllowed(row)) continue;
    const lovedTotal = sumScores(links);
    const lovedFraction = lovedTotal / (lovedTotal + sumScores(dislikedLinks.get(row)));
    links.sort((a, b) => b.score - a.score);
    const reasons = links.slice(0, data.picks.max_reasons).filter(({ score }) => score > links[0].score / 2);
    candidates.push({ row, reasons, score: lovedTotal * lovedFraction * lovedFraction });
  }
  candidates.sort((a, b) => b.score - a.score || (data.keys[a.row] < data.keys[b.row] ? -1 : 1));
  const authorCounts = new Map();
  return candidates.filter(({ row }) => {
    const author = books.author_number[row];
    authorCounts.set(author, (authorCounts.get(author) ?? 0) + 1);
    return authorCounts.get(author) <= data.picks.max_books_per_author;
  });
}
