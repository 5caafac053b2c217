"""The title matcher that every command uses. It reports a miss rather than return another book."""

import json
import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bookdim_pipeline.core.types import Row
from bookdim_pipeline.migrations import SEARCH_AUTHOR_SQL, SEARCH_TITLE_SQL
from bookdim_pipeline.queries.filters import build_id_predicate
from bookdim_pipeline.queries.title_comparison import (
    HOMOGLYPHS,
    Title,
    TitleRelation,
    compare_titles,
    compute_edit_distance,
    is_same_author,
    normalize_query_text,
    split_words,
)
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import (
    Connection,
    fetch_records,
    quote_literal,
    run_script,
)

MIN_SUGGESTION_SIMILARITY = 0.88
MAX_SUGGESTIONS = 3
MAX_AUTHOR_WORDS = 4
PREFIX_LENGTHS = (1, 2, 4, 8)
_POPULARITY_SQL_BY_TABLE = {
    "book_entropy": "n_reviews * 1000",
    "book_appeal": "times_rated",
    "unscored_books": "0",
}
_RESELLER_SUFFIX = re.compile(r"( \((\d{4}-\d\d-\d\d|\d\d?-\w{3}-\d{4})\))( \w+)?$")
_YEAR_SUFFIX = re.compile(r" \((\d{4})\)$")


class TitleQuery(NamedTuple):
    """A title to match. With `requires_author`, a book without an author cannot match."""

    title: str
    author: str | None = None
    year: int | None = None
    requires_author: bool = False


class TitleMatch(NamedTuple):
    """The result for one query. A book has `book_id`, `title`, `author` and `is_scored`."""

    book: Row | None = None
    matched_by: str | None = None
    alternatives: Sequence[Row] = ()  # Other matches, or suggestions if `book` is None.
    duplicate_ids: Sequence[str] = ()  # Other works with the title and author of `book`.

    @property
    def reason(self) -> str | None:
        """The reason that the query matches no scored book, or None if it matches one."""
        if self.book:
            return None if self.book["is_scored"] else "too few ratings in the data"
        suggestions = "; or ".join(map(format_book, self.alternatives[:MAX_SUGGESTIONS]))
        return "not in the catalogue" + (f"; did you mean {suggestions}?" if suggestions else "")


class _Candidate(NamedTuple):
    """An edition that resembles a query. Candidates sort from best to worst."""

    relation: TitleRelation
    lacks_author_match: bool
    lacks_year_match: bool
    is_unscored: bool
    has_other_text: bool
    negative_popularity: float
    book_id: str
    title_key: str
    author_key: str


class _Form(NamedTuple):
    """One way to parse the query at `query_index`, normalized as the catalogue's rows are."""

    query_index: int
    query: TitleQuery
    title: Title
    author: str
    surname_key: str
    volume: str | None


def format_book(book: Row) -> str:
    return ", by ".join(filter(None, (book["title"], book["author"])))


class TitleIndex:
    """Searches every edition of the catalogue. A book in one of `table_names` counts as scored."""

    def __init__(
        self,
        connection: Connection,
        data_directory: DataDirectory,
        table_names: Sequence[str] = tuple(_POPULARITY_SQL_BY_TABLE),
    ) -> None:
        self._connection = connection
        existing_tables = [
            name for name in table_names if data_directory.get_table(name).path.exists()
        ]
        self._scored_query = " UNION ALL ".join(
            f"""SELECT book_id, title, author, {_POPULARITY_SQL_BY_TABLE[name]} AS popularity
                FROM {data_directory.require_table(name).scan}"""
            for name in existing_tables or table_names
        )
        self._data_directory = data_directory
        # A run stores the search keys, because normalizing a million titles takes seconds.
        self._editions_query = f"""
            SELECT book_id, edition_id, title, author, year, language, ratings_count,
                coalesce(title_key, search_title, title) AS title_key,
                {SEARCH_TITLE_SQL} AS full_key, {SEARCH_AUTHOR_SQL} AS name_key
            FROM {data_directory.require_table("editions").scan_with_missing_columns}"""

    def fetch_books(self, book_ids: Iterable[str]) -> dict[str, Row]:
        """Map each of `book_ids` that exists to its id, title and author."""
        books = self.fetch_books_with_status(book_ids)
        return {book_id: drop_status(book) for book_id, book in books.items()}

    def find_confident_match(self, text: str) -> Row | None:
        """Return the id, title and author of the scored book that matches `text`, or None."""
        book = self.match_text(text, suggestion_limit=0).book
        return drop_status(book) if book and book["is_scored"] else None

    def match_text(
        self, text: str, accept_author: bool = False, suggestion_limit: int = MAX_SUGGESTIONS
    ) -> TitleMatch:
        """Match an id, a title, or a title with its author before or after it.

        With `accept_author`, an author's name matches that author's most popular scored book.
        """
        id_match = self.fetch_books_with_status([text.strip()]).get(text.strip())
        if id_match and id_match["is_scored"]:
            return TitleMatch(id_match, "id")
        text = normalize_query_text(text)
        match = self._match_forms([[*_parse_query(TitleQuery(text)), *_split_author(text)]])[0]
        if match.book:
            return match
        if id_match:
            return TitleMatch(id_match, "id")
        hits = self._search_words(text, suggestion_limit + 1)
        books = self.fetch_books_with_status(hit["book_id"] for hit in hits)
        words = sorted(split_words(text.lower()))
        for book in books.values():
            if sorted(Title(book["title"].lower().partition(" (")[0]).words) == words:
                return TitleMatch(book, "words of the title")
        author_matches = [books[hit["book_id"]] for hit in hits if hit["is_author"]]
        if accept_author and author_matches:
            return TitleMatch(author_matches[0], "author", author_matches[1:])
        suggestions = {book["book_id"]: book for book in (*match.alternatives, *books.values())}
        if suggestion_limit and not suggestions:
            suggestions = self.fetch_books_with_status(self._search_fuzzy(text, suggestion_limit))
        return TitleMatch(alternatives=[*suggestions.values()][:suggestion_limit])

    def match_titles(self, queries: Sequence[TitleQuery]) -> list[TitleMatch]:
        """Match all `queries` with two scans of the catalogue: one exact, and one for typos."""
        return self._match_forms([list(_parse_query(query)) for query in queries])

    def _match_forms(self, forms_by_query: Sequence[Sequence[TitleQuery]]) -> list[TitleMatch]:
        indexed_forms = [(n, form) for n, forms in enumerate(forms_by_query) for form in forms]
        rows = self._normalize_titles_and_authors(
            [(form.title, form.author) for _, form in indexed_forms]
        )
        forms = [_Form(n, query, *row) for (n, query), row in zip(indexed_forms, rows, strict=True)]
        accepted_by_query: dict[int, list[_Candidate]] = defaultdict(list)
        suggested_by_query: dict[int, list[_Candidate]] = defaultdict(list)
        for allow_typos in (False, True):
            forms = [
                form for form in forms if form.title.key and not accepted_by_query[form.query_index]
            ]
            for query_index, candidate, is_acceptable in self._find_candidates(forms, allow_typos):
                (accepted_by_query if is_acceptable else suggested_by_query)[query_index].append(
                    candidate
                )
            for query_index, candidates in accepted_by_query.items():
                if _is_ambiguous(candidates):
                    suggested_by_query[query_index] += candidates
                    candidates.clear()
        rankings = [
            sorted(accepted_by_query[n] or suggested_by_query[n])
            for n in range(len(forms_by_query))
        ]
        books = self.fetch_books_with_status(c.book_id for ranking in rankings for c in ranking)
        matches = []
        for query_index, ranking in enumerate(rankings):
            ranked_books = [books[i] for i in dict.fromkeys(c.book_id for c in ranking)]
            if not accepted_by_query[query_index]:
                matches.append(TitleMatch(alternatives=ranked_books))
                continue
            best_candidate = ranking[0]
            duplicate_ids = [
                c.book_id for c in ranking[1:] if c.author_key == best_candidate.author_key
            ]
            matches.append(
                TitleMatch(
                    ranked_books[0],
                    _describe_match(best_candidate),
                    ranked_books[1:],
                    duplicate_ids,
                )
            )
        return matches

    def _normalize_titles_and_authors(
        self, titles_and_authors: Sequence[tuple[str, str | None]]
    ) -> list[tuple[Title, str, str, str | None]]:
        """Return the title, author, surname key and volume of each pair, by ingestion's macros."""
        rows = self._connection.execute(f"""
            SELECT strip_accents(normalize_work_title(title)), name, surname_key(name), volume_of(title)
            FROM (SELECT position, pair[1] AS title, normalize_author(pair[2]) AS name
                  FROM unnest(from_json({quote_literal(json.dumps(titles_and_authors))}, '[["VARCHAR"]]'))
                      WITH ORDINALITY AS pairs(pair, position))
            ORDER BY position""").fetchall()  # fmt: skip
        return [(Title(title), name, key, volume) for title, name, key, volume in rows]

    def _find_candidates(
        self, forms: Sequence[_Form], allow_typos: bool
    ) -> Iterator[tuple[int, _Candidate, bool]]:
        """Yield the query index, each edition that resembles it, and whether it may be the match."""
        if not forms:
            return
        editions = self._fetch_editions(forms, allow_typos)
        rows = self._normalize_titles_and_authors(
            [(edition["title"], edition["author"]) for edition in editions]
        )
        for edition, (title, author, surname_key, volume) in zip(editions, rows, strict=True):
            form = forms[edition["query_index"]]
            has_same_author = bool(form.author and author) and is_same_author(form.author, author)
            relation = compare_titles(form.title, title, edition["language"], has_same_author)
            if relation == TitleRelation.SAME and author and surname_key == form.surname_key:
                has_same_author = True  # Transliterations differ by more than a typo.
            if relation == TitleRelation.DIFFERENT:
                continue
            if form.query.requires_author and not has_same_author:
                continue
            has_other_author = bool(form.author and author) and not has_same_author
            has_other_volume = bool(form.volume and volume) and form.volume != volume
            candidate = _Candidate(
                relation,
                lacks_author_match=not has_same_author,
                lacks_year_match=form.query.year is None or form.query.year != edition["year"],
                is_unscored=edition["popularity"] is None,
                # Among one author's books, an exact title ranks above a title with a subtitle.
                has_other_text=has_same_author and title.key != form.title.key,
                negative_popularity=-(edition["popularity"] or edition["ratings_count"] or 0),
                book_id=edition["book_id"],
                title_key=title.main.key if relation == TitleRelation.TYPO else title.key,
                author_key=surname_key if author else edition["book_id"],
            )
            has_conflict = has_other_author or has_other_volume
            yield form.query_index, candidate, relation <= TitleRelation.TYPO and not has_conflict

    def _fetch_editions(self, forms: Sequence[_Form], allow_typos: bool) -> list[Row]:
        rows = []
        prefix_lengths = set()
        for form_index, form in enumerate(forms):
            for key in _list_search_keys(form.title, allow_typos):
                has_typos = allow_typos and len(key) >= 3
                # A typo may have added a character, so the book's key may be shorter than `key`.
                prefix_length = max(
                    n for n in PREFIX_LENGTHS if n <= max(len(key) - has_typos, 4 * has_typos)
                )
                prefix_lengths.add(prefix_length)
                prefixes = (
                    _list_prefixes(key, prefix_length) if has_typos else [key[:prefix_length]]
                )
                # DuckDB counts edits in bytes, and truncating the longer key can add one.
                max_distance = has_typos * (2 + len(key) // 8) * (1 if key.isascii() else 2)
                rows.append([form_index, key, max_distance, " ".join(prefixes)])
        views = {
            "editions": self._editions_query,
            "popularities": self._scored_query,
            "title_queries": f"""
                SELECT fields[1]::INTEGER AS query_index, fields[2] AS key, fields[3]::INTEGER AS max_distance, fields[4] AS prefixes
                FROM unnest(from_json({quote_literal(json.dumps(rows))}, '[["VARCHAR"]]')) AS queries(fields)""",
        }
        run_script(
            self._connection,
            Path(__file__).with_name("title_candidates.sql"),
            views,
            homoglyphs=HOMOGLYPHS[0],
            latin_letters=HOMOGLYPHS[1],
            prefix_lengths=sorted(prefix_lengths),
        )
        return fetch_records(self._connection, "FROM title_candidates")

    def fetch_books_with_status(self, book_ids: Iterable[str]) -> dict[str, Row]:
        """Map each of `book_ids` that exists, in their order, to its book with `is_scored`."""
        ordered_ids = list(dict.fromkeys(book_ids))
        books: dict[str, Row] = {}
        catalogue_query = f"FROM {self._data_directory.require_table('books').scan}"
        for query, is_scored in ((self._scored_query, True), (catalogue_query, False)):
            if missing_ids := [book_id for book_id in ordered_ids if book_id not in books]:
                rows = fetch_records(self._connection, f"""
                    SELECT book_id, title, author, {is_scored} AS is_scored FROM ({query})
                    WHERE {build_id_predicate("book_id", missing_ids)}""")  # fmt: skip
                books |= {row["book_id"]: row for row in rows}
        return {book_id: books[book_id] for book_id in ordered_ids if book_id in books}

    def _search_words(self, text: str, limit: int) -> list[Row]:
        """Return the scored books whose title and author contain every word of `text`."""
        key_sql, *word_keys_sql = self._compute_search_keys([text, *text.split()])
        if key_sql == "''":
            return []
        has_all_words_sql = " AND ".join(
            f"(contains(full_key, {word}) OR contains(name_key, {word}))" for word in word_keys_sql
        )
        is_author_sql = f"""name_key = {key_sql} OR (ends_with(name_key, {key_sql})
            AND bare_title_key(regexp_extract(author, '\\S+$')) = {key_sql})"""
        has_no_other_words_sql = f"length(full_key) - {len(key_sql)} BETWEEN -2 AND 1"
        score_sql = (
            f"CASE WHEN {is_author_sql} THEN 3 WHEN {has_no_other_words_sql} THEN 2 ELSE 1 END"
        )
        rows = self._fetch_top_books(f"CASE WHEN {has_all_words_sql} THEN {score_sql} END", limit)
        return [row | {"is_author": row["score"] == 3} for row in rows]

    def _search_fuzzy(self, text: str, limit: int) -> list[str]:
        """Compare `text` with each author and title prefix, with and without a leading "the"."""
        key_sql = self._compute_search_keys([text])[0]
        prefix_expressions = [f"substr(full_key, {start}, {len(key_sql) + 1})" for start in (1, 4)]
        similarities_sql = ", ".join(
            f"jaro_winkler_similarity({key_sql}, {expression}, {MIN_SUGGESTION_SIMILARITY})"
            for expression in (*prefix_expressions, "name_key")
        )
        rows = (
            self._fetch_top_books(f"greatest({similarities_sql})", limit) if key_sql != "''" else []
        )
        return [row["book_id"] for row in rows]

    def _compute_search_keys(self, texts: list[str]) -> list[str]:
        """Return the search key of each text, as a SQL literal."""
        keys_sql = ", ".join(f"bare_title_key({quote_literal(text)})" for text in texts)
        return list(
            map(quote_literal, self._connection.execute(f"SELECT {keys_sql}").fetchall()[0])
        )

    def _fetch_top_books(self, score_sql: str, limit: int) -> list[Row]:
        return fetch_records(self._connection, f"""
            SELECT book_id, max(score) AS score FROM ({self._scored_query}) JOIN (
                SELECT unnest([book_id, edition_id]) AS book_id, score
                FROM (SELECT *, {score_sql} AS score FROM ({self._editions_query})) WHERE score > 0
            ) USING (book_id)
            GROUP BY book_id ORDER BY max(score) DESC, max(popularity) DESC, book_id LIMIT {limit}""")  # fmt: skip


def drop_status(book: Row) -> Row:
    return {name: book[name] for name in ("book_id", "title", "author")}


def _parse_query(query: TitleQuery) -> Iterator[TitleQuery]:
    """Yield `query` without a trailing date, and also split at "by" if its title has that word."""
    title = _RESELLER_SUFFIX.sub("", normalize_query_text(query.title))
    year = query.year
    if year_suffix := _YEAR_SUFFIX.search(title):
        title = title[: year_suffix.start()]
        year = year or int(year_suffix[1])
    yield TitleQuery(title, query.author and normalize_query_text(query.author), year)
    if parts := re.fullmatch(r"(.+?),? [Bb]y ((?:(?! [Bb]y ).)+)", title):
        yield TitleQuery(parts[1], parts[2], year, requires_author=True)


def _split_author(text: str) -> Iterator[TitleQuery]:
    """Yield each parse of `text` in which its first or last words are the author."""
    words = text.split()
    for word_count in range(1, min(MAX_AUTHOR_WORDS + 1, len(words))):
        for title, author in (
            (words[:-word_count], words[-word_count:]),
            (words[word_count:], words[:word_count]),
        ):
            yield TitleQuery(" ".join(title).strip(" ,-–—"), " ".join(author), requires_author=True)


def _list_search_keys(title: Title, allow_typos: bool) -> set[str]:
    """Return the candidate catalogue keys of `title`, whose article may be misspelled."""
    keys = {title.key, title.main.key}
    if allow_typos and compute_edit_distance(title.words[0], "the", 1) == 1:
        keys.add(title.main.key.removeprefix(title.words[0]))
    return keys - {""}


def _list_prefixes(key: str, length: int) -> set[str]:
    """Return the prefixes of `length` characters of all strings within one edit of `key`."""
    alphabet = {*string.ascii_lowercase, *key}
    variants = {key}
    for index in range(length):
        head = key[:index]
        tail = key[index : length + 1]
        variants |= {head + tail[1:], head + tail[1::-1] + tail[2:]}
        variants.update(head + letter + rest for letter in alphabet for rest in (tail, tail[1:]))
    return {variant[:length] for variant in variants}


def _is_ambiguous(candidates: Sequence[_Candidate]) -> bool:
    """Return whether the best candidates are a franchise's volumes, or typos of different titles."""
    if not candidates or (best_candidate := min(candidates)).relation == TitleRelation.SAME:
        return False
    return len({c.title_key for c in candidates if c[:2] == best_candidate[:2]}) > 1


def _describe_match(candidate: _Candidate) -> str:
    title_phrase = "similar title" if candidate.relation == TitleRelation.TYPO else "title"
    if not candidate.lacks_author_match:
        return f"{title_phrase} and author"
    return f"{title_phrase} only" if candidate.lacks_year_match else f"{title_phrase} and year"
