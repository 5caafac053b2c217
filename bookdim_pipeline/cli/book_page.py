"""The output of `bookdim book`."""

import textwrap
from collections.abc import Iterator, Sequence

from bookdim_pipeline.cli import phrases
from bookdim_pipeline.cli.destination import Destination
from bookdim_pipeline.cli.layout import print_lines
from bookdim_pipeline.cli.rows import encode_json, write_rows
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.core.wording import format_count
from bookdim_pipeline.queries.book_details import flatten_book
from bookdim_pipeline.queries.title_search import format_book

MAX_DESCRIPTION_LENGTH = 600
MAX_TAG_COUNT = 10


def print_book_pages(books: Sequence[Row]) -> None:
    """Print the results of `find_book_pages`, then the definitions of the scores that they show."""
    pages = [list(_format_book(book)) for book in books]
    print_lines([line for page in pages for line in ("", "", *page)][2:])
    definitions = dict.fromkeys(
        phrases.SCORE_DEFINITIONS[book["headline"]] for book in books if book["entropy_rank"]
    )
    if definitions or any(book["appeal"] for book in books):
        print_lines(["", " ".join([*definitions, phrases.RANGE_DEFINITION])])


def write_books(books: Sequence[Row], destination: Destination) -> None:
    """Write results of `find_book` as nested JSON, or as one flat row per book."""
    if destination.format == "json":
        destination.write(encode_json(books if len(books) > 1 else books[0]))
    else:
        rows = [flatten_book(book) for book in books]
        columns = dict.fromkeys(name for row in rows for name in row if name != "appeal_curve")
        write_rows([{name: row.get(name) for name in columns} for row in rows], destination)


def _format_book(book: Row) -> Iterator[str]:
    """Yield the lines of the book's page, with a blank line before each non-empty section."""
    yield _format_title(book)
    if book["tags"]:
        yield f"Tags: {'; '.join(book['tags'][:MAX_TAG_COUNT])}"
    if description := book.get("description"):
        yield from ("", textwrap.shorten(description, MAX_DESCRIPTION_LENGTH, placeholder=" …"))
    comparable_books = [row for row in book["similar"] if row["basis"] != "reviews"]
    similar_by_reviews = [row for row in book["similar"] if row["basis"] == "reviews"]
    for section in (
        _format_entropy(book),
        _format_appeal(book),
        _format_topics(book["topics"]),
        _format_side_topics(book["topics"], "loved", "lover", "hater"),
        _format_side_topics(book["topics"], "hated", "hater", "lover"),
        _explain_missing_sides(book["topics"]),
        _format_book_list("Comparable titles:", comparable_books),
        _format_likely_readers(book),
        _format_book_list("Reviewed in similar words:", similar_by_reviews),
        _format_book_list("Other matches:", book["other_matches"]),
    ):
        if lines := list(section):
            yield from ("", *lines)


def _format_title(book: Row) -> str:
    # A hash is the id of a book whose input had none. It is too long to read or to type.
    notes = [
        book.get("year"),
        "" if book["book_id"].startswith("hash_") else f"id {book['book_id']}",
    ]
    if book.get("basis") == "content":
        notes.append(book.get("evidence") or "similar content")
    elif book.get("shared_readers"):
        notes.append(f"{book['shared_readers']:,} shared readers")
    notes_text = "; ".join(map(str, filter(None, notes)))
    return format_book(book) + (notes_text and f" ({notes_text})")


def _format_book_list(heading: str, books: Sequence[Row]) -> Iterator[str]:
    if books:
        yield heading
        yield from (f"  - {_format_title(book)}" for book in books)


def _format_likely_readers(book: Row) -> Iterator[str]:
    if readers := book.get("likely_readers"):
        yield (
            f"{book['likely_reader_count']:,} readers liked two or more similar books. "
            "The most likely to pick it up:"
        )
        for reader in readers:
            titles_text = "; ".join(reader["liked_titles"])
            yield f"  Reader {reader['user_id']} liked {reader['liked_count']:,}, such as {titles_text}"


def _format_rank(book: Row, score_name: str) -> str:
    return f"no. {book[f'{score_name}_rank']:,} of {book[f'{score_name}_field']:,}"


def _format_entropy(book: Row) -> Iterator[str]:
    if book["missing_entropy"]:
        yield f"Entropy is not measured. {book['missing_entropy']}"
    elif book["entropy_rank"]:
        scores = book["entropy"]
        yield (
            f"Entropy is {phrases.format_estimate(scores, book['headline'], '.3f')}, from "
            f"{scores['n_used']:,} reviews. That makes it {_format_rank(book, 'entropy')} books "
            "for how many-sided it is."
        )
        if (polarisation := scores["polarisation"]) is not None:
            yield f"Polarisation is {polarisation:.2f}, where 1 is half lovers and half haters."


def _format_appeal(book: Row) -> Iterator[str]:
    if book["missing_appeal"]:
        yield f"Appeal is not estimated. {book['missing_appeal']}"
    elif scores := book["appeal"]:
        yield (
            f"Appeal is {phrases.format_estimate(scores, 'appeal', '.0%')}: that share of readers "
            f"new to its author would {book['bar']}. Among those likely to pick it up, "
            f"{scores['audience_appeal']:.0%} would."
        )
        if scores["like_count"] is None:
            yield f"That rests on {scores['n_ratings']:,} ratings."
        else:
            yield (
                f"In this data, {scores['like_count']:,} of its {scores['n_ratings']:,} raters did, "
                f"and the average is {scores['mean_stars']:.1f} stars."
            )
        if scores["excluded_count"]:
            yield (
                f"Appeal excludes {scores['excluded_count']:,} of those ratings, to limit the "
                "influence of a small group or of raters with little history."
            )
        gem_rank_text = f", and hidden gem no. {book['gem_rank']:,}" if book["gem_rank"] else ""
        yield f"By the low end of that range, it is {_format_rank(book, 'appeal')} books{gem_rank_text}."


def _format_topics(topics: Sequence[Row]) -> Iterator[str]:
    if topics:
        yield "Its readers talk about:"
    for topic in topics:
        line = f"  {topic['topic']}. {', '.join(topic['keywords'])}: {topic['share']:.0%} of reviews ({topic['n_readers']} readers)"
        if topic["stars_gap_significant"]:
            direction = "above" if topic["stars_gap"] > 0 else "below"
            line += f", who give {topic['mean_stars']:.1f} stars, {abs(topic['stars_gap']):.1f} {direction} its average"
        yield line
        if topic["other_book_count"]:
            yield (
                f"     Reviewers of {format_count(topic['other_book_count'], 'other book')} raise "
                f"“{topic['shared_topic_label']}” too, typically {topic['other_books_share']:.0%} of them."
            )
        if topic["quote"]:
            yield f"     “{topic['quote']}”"


def _format_side_topics(
    topics: Sequence[Row], verb: str, side: str, other_side: str
) -> Iterator[str]:
    """Yield the topics that `side` mentions significantly more often than `other_side`."""
    significant_topics = [topic for topic in topics if topic["significant_side"] == f"{side}s"]
    if significant_topics:
        yield f"Those who {verb} it say more of:"
    for topic in significant_topics:
        fractions_text = ", against ".join(
            f"{topic[f'{name}s_share']:.0%} of its {topic[f'n_{name}s']} {name}s"
            for name in (side, other_side)
        )
        yield f"  {', '.join(topic['keywords'][:3])} ({fractions_text})"
        if topic[f"{side}_quote"]:
            yield f"     “{topic[f'{side}_quote']}”"


def _explain_missing_sides(topics: Sequence[Row]) -> Iterator[str]:
    """Yield the reason that neither lovers nor haters have a topic, if the book has ratings."""
    if any(t["significant_side"] for t in topics) or all(t["mean_stars"] is None for t in topics):
        return
    topic = topics[0]
    if topic["n_lovers"] is None:
        yield "Run `bookdim run` to test which topics its lovers and haters raise more."
        return
    reviewer_counts_text = f"{topic['n_lovers']} loved it and {topic['n_haters']} hated it"
    if topic["side_q"] is None:
        yield f"Of its sampled reviewers, {reviewer_counts_text}: too few on one side to compare their topics."
    else:
        yield f"Of its sampled reviewers, {reviewer_counts_text}. No topic clearly separates the two."
