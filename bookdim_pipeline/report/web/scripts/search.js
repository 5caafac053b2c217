// Finds the names that contain every word, with uFuzzy if that needs a typo. They are ranked by match
// level, then by popularity.
const ANY_SCRIPT = { interSplit: " +", intraSplit: "", intraChars: "[^ ]" };
const ONE_TYPO = { intraSlice: [1, Infinity], intraIns: 1, intraSub: 1, intraTrn: 1, intraDel: 1 };
const NO_TYPO = { intraIns: 0, intraSub: 0, intraTrn: 0, intraDel: 0 };
const FUZZY_OPTIONS = {
  ...ANY_SCRIPT,
  intraMode: 1,
  intraRules: (word) => (/^\D{3,}$/.test(word) ? ONE_TYPO : NO_TYPO),
};
const WORD_START_MATCHER = uFuzzy({ ...FUZZY_OPTIONS, interLft: 2 });
const ANYWHERE_MATCHER = uFuzzy({ ...FUZZY_OPTIONS, unicode: true });
const MIN_RESPACED_LENGTH = 5; // a shorter word would match the letters of unrelated words
const MIN_TAG_WORD_LENGTH = 3;
const ASCII_EQUIVALENTS = {
  ø: "o",
  ł: "l",
  đ: "d",
  ð: "d",
  ı: "i",
  ß: "ss",
  æ: "ae",
  œ: "oe",
  þ: "th",
  "&": " and ",
};
const SPECIAL_LETTERS = new RegExp(`[${Object.keys(ASCII_EQUIVALENTS).join("")}]`, "g");
const SUBTITLE = /\s*[:(].*/;
const COLON_SUBTITLE = /^[^(]*:/;
const SERIES_SUFFIX = /^((?:[^ \d]+ )*[^ \d]+) \d/; // of a normalized name, after its main title
const ARTICLE = /^(?:the|an?) /;
const MATCH_LEVELS = { name: 0, nearly: 1, start: 2, words: 3, wordStart: 4, anywhere: 5 };
const INDEX_BATCH_SIZE = 2000;

// A Latin word matches at a word start. Initials and scripts without spaces match anywhere.
const isLatinWord = (word) => /^\w{2,}$/.test(word);

function normalizeText(text) {
  return text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\p{M}'’‘`ʼ]/gu, "")
    .replace(SPECIAL_LETTERS, (letter) => ASCII_EQUIVALENTS[letter])
    .replace(/\b([a-z])\. ?(?=[a-z]\.)/g, "$1") // J. K. and J.K. are JK
    .replace(/[^\p{L}\p{N}]+/gu, " ")
    .trim();
}

const removeSpaces = (text) => text.replaceAll(" ", "");
// Returns a regular expression for the letters of the normalized `key`, with any spacing.
const buildSpacingPattern = (key) => [...removeSpaces(key)].join(" ?");

// Normalized names, padded with spaces. A book's entry is its title, two spaces, and its author.
const searchIndex = {
  authors: [],
  books: [],
  tags: [],
  mainTitleLengths: [],

  get isComplete() {
    return this.books.length === data.titles.length;
  },

  indexTags(count = Infinity) {
    for (const name of data.tags.slice(this.tags.length, this.tags.length + count))
      this.tags.push(` ${normalizeText(name)} `);
  },

  indexNextBatch() {
    if (this.tags.length < data.tags.length) {
      this.indexTags(INDEX_BATCH_SIZE);
      return;
    }
    if (this.authors.length < data.authors.length) {
      const names = data.authors.slice(this.authors.length, this.authors.length + INDEX_BATCH_SIZE);
      this.authors.push(...names.map((name) => ` ${normalizeText(name)} `));
      return;
    }
    for (const title of data.titles.slice(this.books.length, this.books.length + INDEX_BATCH_SIZE)) {
      const key = normalizeText(title);
      const main = SUBTITLE.test(title) ? normalizeText(title.replace(SUBTITLE, "")) : key;
      const author = this.authors[books.author[this.books.length]] ?? " ";
      this.books.push(["", key, author].join(" "));
      this.mainTitleLengths.push(main.length);
    }
  },

  // Indexes one batch per task, so that the page stays responsive.
  async build() {
    while (!this.isComplete) {
      await waitForNextTask();
      this.indexNextBatch();
    }
  },
};

class Query {
  constructor(text) {
    this.key = normalizeText(text);
    this.asStart = ` ${this.key}`;
    this.spacingPattern =
      this.key.length >= MIN_RESPACED_LENGTH && new RegExp(` (${buildSpacingPattern(this.key)}) `, "u");
    this.namedAuthors = new Set();
    this.isSeriesPrefix = false;
    // A word may also be written as two ("leguin"), or joined to the previous words ("mocking bird").
    let previousWords = "";
    this.terms = this.key.split(" ").map((word) => {
      const variants = [isLatinWord(word) ? ` ${previousWords}${word}` : word];
      if (word.length >= MIN_RESPACED_LENGTH) variants.push(` ${buildSpacingPattern(word)} `);
      previousWords = `(?:${previousWords}${word})?`;
      return { word, pattern: new RegExp(variants.join("|"), "u") };
    });
    this.terms.sort((a, b) => b.word.length - a.word.length);
  }

  // Returns the indices of the `names` that match every word. With `withTags`, a book's tag may match instead.
  matchExactly(names, withTags = false) {
    let matches = null;
    for (const { word, pattern } of this.terms) {
      const tagIndices =
        withTags && word.length >= MIN_TAG_WORD_LENGTH ? findTags((name) => name.includes(` ${word} `)) : [];
      const isTagged = tagIndices.length > 0 && markTaggedRows(tagIndices);
      const isMatch = (index) => (isTagged && isTagged[index] === 1) || pattern.test(names[index]);
      matches = matches ? matches.filter(isMatch) : filterRows(isMatch, names.length);
    }
    return matches;
  }

  matchFuzzily(names) {
    let matches;
    for (const { word } of this.terms)
      matches = (isLatinWord(word) ? WORD_START_MATCHER : ANYWHERE_MATCHER).filter(names, word, matches);
    return matches;
  }

  // Returns the key with the spacing that it has in `name`.
  getSpelling(name) {
    if (!this.spacingPattern || name.includes(this.asStart)) return this.key;
    return this.spacingPattern.exec(name)?.[1] ?? this.key;
  }

  getMatchLevel(name, key) {
    const start = name.indexOf(key === this.key ? this.asStart : ` ${key}`);
    if (start < 0) return MATCH_LEVELS.anywhere;
    if (name[start + 1 + key.length] === " ") return start === 0 ? MATCH_LEVELS.start : MATCH_LEVELS.words;
    return name.includes(` ${key} `) ? MATCH_LEVELS.words : MATCH_LEVELS.wordStart;
  }

  getAuthorMatchLevel(number) {
    const name = searchIndex.authors[number];
    const key = this.getSpelling(name);
    const level = this.getMatchLevel(name, key);
    return level <= MATCH_LEVELS.words && name.endsWith(` ${key} `) ? MATCH_LEVELS.name : level;
  }

  getBookMatchLevel(row) {
    const name = searchIndex.books[row];
    const key = this.getSpelling(name);
    const level = this.getMatchLevel(name, key);
    // A title that is spaced differently is not the one that was typed, so popularity decides.
    if (key !== this.key && !this.namedAuthors.has(books.author[row])) return MATCH_LEVELS.words;
    if (level <= MATCH_LEVELS.words) {
      const mainEnd = 1 + searchIndex.mainTitleLengths[row];
      const main = name.slice(1, mainEnd);
      const hasSubtitle = COLON_SUBTITLE.test(data.titles[row]);
      if (name.startsWith(` ${key}  `) || (main === key && !hasSubtitle)) return MATCH_LEVELS.name;
      const isMainTitle = main === key || main.replace(ARTICLE, "") === key;
      // "Harry Potter: Film Wizardry" does not precede the novels whose titles start with its main title.
      if (isMainTitle && !(hasSubtitle && this.isSeriesPrefix)) return MATCH_LEVELS.nearly;
      const series = SERIES_SUFFIX.exec(name.slice(mainEnd + 1))?.[1];
      if (series === key || series?.replace(ARTICLE, "") === key) return MATCH_LEVELS.nearly;
    }
    return this.namedAuthors.has(books.author[row]) ? MATCH_LEVELS.nearly : level;
  }

  // Returns whether two titles of one author, among `rows`, start with the key.
  startsSeveralTitles(rows) {
    const authors = new Set();
    const prefix = `${this.asStart} `;
    return rows.some((row) => {
      const author = books.author[row];
      if (!hasValue(author) || !searchIndex.books[row].startsWith(prefix)) return false;
      if (authors.has(author)) return true;
      authors.add(author);
      return false;
    });
  }
}

// Returns the matching rows and authors, sorted by match level and then by popularity, and the
// tag that the text spells.
function searchCatalogue(text) {
  const query = new Query(text);
  if (!query.key) return { query, rows: [], authors: [] };
  while (!searchIndex.isComplete) searchIndex.indexNextBatch();
  const exactRows = query.matchExactly(searchIndex.books, true);
  const isFuzzy = !exactRows.length;
  const rows = isFuzzy ? query.matchFuzzily(searchIndex.books) : exactRows;
  const authors = isFuzzy ? query.matchFuzzily(searchIndex.authors) : query.matchExactly(searchIndex.authors);
  query.namedAuthors = new Set(
    authors.filter((number) => query.getAuthorMatchLevel(number) === MATCH_LEVELS.name),
  );
  query.isSeriesPrefix = query.startsSeveralTitles(rows);
  return {
    query,
    isFuzzy,
    rows: sortByMatchLevel(rows, (row) => query.getBookMatchLevel(row)),
    authors: sortByMatchLevel(authors, (number) => query.getAuthorMatchLevel(number)),
    tag: data.tags[searchIndex.tags.indexOf(` ${query.key} `)],
  };
}

function sortByMatchLevel(matches, getMatchLevel) {
  const groups = Object.values(MATCH_LEVELS).map(() => []);
  for (const item of matches) groups[getMatchLevel(item)].push(item);
  return [].concat(...groups);
}

// Returns the best `count` matches, each as { row }, { author } or { tag }.
function selectBestMatches({ query, rows, authors, tag }, count) {
  const matches = [
    ...authors.slice(0, count).map((number) => ({
      author: data.authors[number],
      level: query.getAuthorMatchLevel(number),
      topRow: books.author.indexOf(number),
    })),
    ...rows.slice(0, count).map((row) => ({ row, level: query.getBookMatchLevel(row), topRow: row })),
    ...(tag ? [{ tag, level: MATCH_LEVELS.nearly, topRow: data.keys.length }] : []),
  ];
  return matches.sort((a, b) => a.level - b.level || a.topRow - b.topRow).slice(0, count);
}
