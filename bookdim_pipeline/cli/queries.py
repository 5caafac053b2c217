"""The commands that query the published tables of a data directory."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from bookdim_pipeline.cli.destination import resolve_destination
from bookdim_pipeline.cli.options import (
    ColumnsOption,
    DataPathOption,
    EncodingOption,
    FormatOption,
    OutputPathOption,
    RatingScaleOption,
    RowLimitOption,
    parse_reading_options,
)
from bookdim_pipeline.cli.output import show_progress, show_warnings
from bookdim_pipeline.cli.rows import write_rows
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.queries.limits import DEFAULT_CONCEPT_BOOKS, DEFAULT_ROW_LIMIT, MAX_ROW_LIMIT
from bookdim_pipeline.storage.data_directory import DEFAULT_DATA_DIRECTORY, DataDirectory

app = typer.Typer()
NameListOption = Annotated[str | None, Option(metavar="NAME,...")]
GroupByOption = Annotated[
    str | None, Option("--by", metavar="stars|period|COLUMN", help="Compare groups of reviews.")
]
SplitOption = Annotated[
    str | None, Option(help="The date or number that divides two groups, or lovers-haters.")
]


@app.command()
def top(
    ranking: Literal["entropy", "gems"],
    data_path: DataPathOption = DEFAULT_DATA_DIRECTORY,
    row_limit: Annotated[
        int | None, Option("-n", min=1, max=MAX_ROW_LIMIT, help="The maximum number of rows.")
    ] = None,
    output_format: FormatOption = None,
    output_path: OutputPathOption = None,
    sort_column: Annotated[str | None, Option("--by", help="The column to rank by.")] = None,
    per_genre: Annotated[
        int | None, Option(min=1, max=MAX_ROW_LIMIT, help="The maximum number of rows per genre.")
    ] = None,
    books_path: Annotated[
        Path | None, Option("--books", metavar="FILE", help="Rank only the titles in this table.")
    ] = None,
    columns: ColumnsOption = None,
    encoding: EncodingOption = None,
    genre: NameListOption = None,
    without_genre: NameListOption = None,
    language: NameListOption = None,
    author: str | None = None,
    min_ratings: int | None = None,
    max_ratings: int | None = None,
    min_year: int | None = None,
    max_year: int | None = None,
) -> None:
    """List the books with the highest entropy, or the top hidden gems."""
    from bookdim_pipeline.cli.checks import print_check_warnings
    from bookdim_pipeline.cli.ranking_text import print_ranking
    from bookdim_pipeline.cli.ranking_workbook import encode_ranking_workbook
    from bookdim_pipeline.queries.filters import Filters
    from bookdim_pipeline.queries.rankings import RankingRequest, list_top_entropy, list_top_gems

    data_directory = DataDirectory.from_path(data_path)
    destination = resolve_destination(output_format, output_path, [data_directory], books_path)
    filters = Filters(
        genre, author, min_ratings, max_ratings, min_year, max_year, without_genre, language
    )
    books_config = parse_reading_options(columns, encoding)
    request = RankingRequest(row_limit, sort_column, per_genre, books_path, filters, books_config)
    with show_warnings():
        result = (list_top_gems if ranking == "gems" else list_top_entropy)(data_directory, request)
    if destination.format == "xlsx" and (result.rows or result.unranked):
        destination.write(encode_ranking_workbook(result, request))
    elif result.rows and destination.format == "table":
        print_ranking(result, request)
    elif result.rows:
        write_rows(result.rows, destination)
    else:
        raise BookdimError("No scored book passes the filters. Remove or widen a filter.")
    print_check_warnings(data_directory, ranking, destination.format == "table", sort_column)


@app.command()
def book(
    queries: Annotated[list[str], Argument(help="Titles, authors or ids, each in quotes.")],
    data_path: DataPathOption = DEFAULT_DATA_DIRECTORY,
    match_limit: RowLimitOption = 5,
    output_format: FormatOption = None,
    output_path: OutputPathOption = None,
) -> None:
    """Show the scores, ranks, topics and similar books of each book."""
    from bookdim_pipeline.cli.book_page import print_book_pages, write_books
    from bookdim_pipeline.cli.checks import print_check_warnings
    from bookdim_pipeline.queries.book_details import find_book_pages, find_books

    data_directory = DataDirectory.from_path(data_path)
    destination = resolve_destination(output_format, output_path, [data_directory])
    with show_warnings():
        if destination.format == "table":
            books = find_book_pages(data_directory, queries, match_limit)
            print_book_pages(books)
        else:
            books = find_books(data_directory, queries, match_limit, destination.format == "json")
            write_books(books, destination)
    if any(details["entropy_rank"] for details in books):
        print_check_warnings(data_directory, "entropy", with_summary=False)
    if any(details["appeal"] for details in books):
        print_check_warnings(data_directory, "gems", with_summary=False)


@app.command()
def reviews(
    query: Annotated[str, Argument(help="A title, an author or an id.")],
    topic: Annotated[int | None, Option(min=1, help="A topic number from `bookdim book`.")] = None,
    side: Annotated[
        Literal["lovers", "haters"] | None, Option(help="Keep only high or only low ratings.")
    ] = None,
    spoilers: Annotated[bool, Option("--spoilers", help="Include reviews with spoilers.")] = False,
    data_path: DataPathOption = DEFAULT_DATA_DIRECTORY,
    row_limit: RowLimitOption = DEFAULT_ROW_LIMIT,
    output_format: FormatOption = None,
    output_path: OutputPathOption = None,
) -> None:
    """List a book's sampled reviews, or those that mention one of its topics."""
    from bookdim_pipeline.cli.listings import print_reviews
    from bookdim_pipeline.queries.reviews import list_reviews

    data_directory = DataDirectory.from_path(data_path)
    destination = resolve_destination(output_format, output_path, [data_directory])
    with show_warnings():
        rows = list_reviews(data_directory, query, topic, side, spoilers)[:row_limit]
    if not rows:
        raise BookdimError(
            f"No sampled review of {query!r} passes the filters. Omit --topic or --side, "
            "or add --spoilers."
        )
    if destination.format == "table":
        print_reviews(rows)
    else:
        write_rows(rows, destination)


@app.command()
def contrast(
    books: Annotated[
        list[str] | None, Argument(help="Two books or more; with --by, any number.")
    ] = None,
    group_by: GroupByOption = None,
    split: SplitOption = None,
    measures: Annotated[
        list[str] | None,
        Option(
            "--measure",
            metavar="entropy|content|stars",
            help="What to compare; repeatable. Defaults to all three in a table, else to entropy.",
        ),
    ] = None,
    data_path: DataPathOption = DEFAULT_DATA_DIRECTORY,
    output_format: FormatOption = None,
    output_path: OutputPathOption = None,
) -> None:
    """Test whether books, or groups of reviews, differ in entropy, content or stars."""
    from bookdim_pipeline.cli.contrast_text import print_contrast
    from bookdim_pipeline.queries.contrast import MEASURES, compute_contrast

    data_directory = DataDirectory.from_path(data_path)
    destination = resolve_destination(output_format, output_path, [data_directory])
    is_table = destination.format == "table"
    measures = measures or (list(MEASURES) if is_table else ["entropy"])
    with show_warnings():
        rows = compute_contrast(data_directory, books or [], group_by, split, measures)
    if is_table:
        print_contrast(rows)
    else:
        write_rows(rows, destination)


@app.command()
def concept(
    text: Annotated[str, Argument(help='A word or a short phrase, such as "the translation".')],
    books: Annotated[
        list[str] | None, Argument(help="Titles or ids. Defaults to the most reviewed books.")
    ] = None,
    group_by: GroupByOption = None,
    split: SplitOption = None,
    list_sentences: Annotated[
        bool, Option("--sentences", help="List the matching sentences instead of the shares.")
    ] = False,
    spoilers: Annotated[bool, Option("--spoilers", help="Also quote spoilers.")] = False,
    max_books: Annotated[
        int, Option(min=1, max=MAX_ROW_LIMIT, help="The books to search if none is named.")
    ] = DEFAULT_CONCEPT_BOOKS,
    data_path: DataPathOption = DEFAULT_DATA_DIRECTORY,
    output_format: FormatOption = None,
    output_path: OutputPathOption = None,
) -> None:
    """Measure the share of each book's reviews that raise a concept."""
    from bookdim_pipeline.cli.concept_text import print_concept, print_sentences
    from bookdim_pipeline.queries.concept import ConceptRequest, measure_concept

    data_directory = DataDirectory.from_path(data_path)
    destination = resolve_destination(output_format, output_path, [data_directory])
    request = ConceptRequest(
        text, books or (), group_by, split, spoilers, max_books, list_sentences
    )
    with show_progress():
        result = measure_concept(data_directory, request)
    rows = result.select_sentences() if list_sentences else result.shares
    if not rows:
        raise BookdimError(f"No sentence matches {text!r}. Try a synonym, or add --spoilers.")
    if destination.format != "table":
        write_rows(rows, destination)
    elif list_sentences:
        print_sentences(rows)
    else:
        print_concept(text, rows)


@app.command()
def paper(
    books: Annotated[list[str] | None, Argument(help="Include only these books.")] = None,
    data_path: DataPathOption = DEFAULT_DATA_DIRECTORY,
    output_directory: Annotated[
        Path | None, Option("--to", metavar="DIR", help="Defaults to paper/ in the data directory.")
    ] = None,
    concepts: Annotated[
        list[str] | None, Option("--concept", metavar="TEXT", help="A concept to draw; repeatable.")
    ] = None,
) -> None:
    """Write figures as SVG and PDF, the methods, scores, topics, and reviews with vectors."""
    from bookdim_pipeline.paper.bundle import write_paper

    data_directory = DataDirectory.from_path(data_path)
    with show_progress():
        paths = write_paper(data_directory, books or [], output_directory, concepts or [])
    print(*paths, sep="\n")


@app.command()
def recommend(
    history_path: Annotated[
        Path | None, Argument(metavar="FILE", help="A library export, or any table of titles.")
    ] = None,
    liked_titles: Annotated[
        list[str] | None, Option("--like", metavar="TITLE", help="A book that you loved.")
    ] = None,
    disliked_titles: Annotated[
        list[str] | None, Option("--dislike", metavar="TITLE", help="A book to get less like.")
    ] = None,
    data_path: DataPathOption = DEFAULT_DATA_DIRECTORY,
    row_limit: RowLimitOption = DEFAULT_ROW_LIMIT,
    output_format: FormatOption = None,
    output_path: OutputPathOption = None,
    gems_only: Annotated[bool, Option("--gems", help="Recommend only hidden gems.")] = False,
    discover: Annotated[
        bool, Option("--discover", help="Recommend only new authors who are not household names.")
    ] = False,
    to_read_only: Annotated[bool, Option("--to-read", help="Rank the to-read shelf.")] = False,
    list_unmatched: Annotated[bool, Option("--unmatched", help="List unmatched books.")] = False,
    columns: ColumnsOption = None,
    encoding: EncodingOption = None,
    rating_scale: RatingScaleOption = None,
    genre: NameListOption = None,
    without_genre: NameListOption = None,
    language: NameListOption = None,
    author: str | None = None,
    min_ratings: int | None = None,
    max_ratings: int | None = None,
    min_year: int | None = None,
    max_year: int | None = None,
) -> None:
    """Recommend books from a reader's library export, or from a few titles."""
    from bookdim_pipeline.cli.checks import print_check_warnings
    from bookdim_pipeline.cli.picks import print_matches, write_picks
    from bookdim_pipeline.queries.filters import Filters
    from bookdim_pipeline.queries.missing_scores import require_scores
    from bookdim_pipeline.queries.recommend import RecommendationRequest, recommend_books

    data_directory = DataDirectory.from_path(data_path)
    destination = resolve_destination(output_format, output_path, [data_directory], history_path)
    config = parse_reading_options(columns, encoding, rating_scale)
    filters = Filters(
        genre, author, min_ratings, max_ratings, min_year, max_year, without_genre, language
    )
    request = RecommendationRequest(
        history_path,
        config,
        liked_titles or (),
        filters,
        gems_only,
        to_read_only,
        disliked_titles or (),
        discover,
    )
    require_scores(data_directory, "appeal")
    with show_warnings():
        result = recommend_books(data_directory, request, row_limit)
    print_matches(result, bool(history_path), list_unmatched)
    write_picks(result, request, destination)
    print_check_warnings(data_directory, "picks", destination.format == "table")


@app.command()
def search(
    text: Annotated[str, Argument(help="What the book is about, in quotes.")],
    data_path: DataPathOption = DEFAULT_DATA_DIRECTORY,
    row_limit: RowLimitOption = DEFAULT_ROW_LIMIT,
    output_format: FormatOption = None,
    output_path: OutputPathOption = None,
    genre: NameListOption = None,
    without_genre: NameListOption = None,
    language: NameListOption = None,
    author: str | None = None,
    min_ratings: int | None = None,
    max_ratings: int | None = None,
    min_year: int | None = None,
    max_year: int | None = None,
) -> None:
    """List books by what they are about, from their descriptions, tags or reviews."""
    from bookdim_pipeline.cli.listings import print_search_results
    from bookdim_pipeline.queries.filters import Filters
    from bookdim_pipeline.queries.search import search_books

    data_directory = DataDirectory.from_path(data_path)
    destination = resolve_destination(output_format, output_path, [data_directory])
    filters = Filters(
        genre, author, min_ratings, max_ratings, min_year, max_year, without_genre, language
    )
    with show_warnings():
        rows = search_books(data_directory, text, filters, row_limit)
    if not rows:
        raise BookdimError(
            f"No book matches {text!r} and the filters. Use other words, or widen a filter."
        )
    if destination.format == "table":
        print_search_results(rows)
    else:
        write_rows(rows, destination)


@app.command()
def checks(
    data_path: DataPathOption = DEFAULT_DATA_DIRECTORY,
    with_statistics: Annotated[
        bool, Option("--statistics", help="Also show each check's estimate, interval and source.")
    ] = False,
) -> None:
    """Show how far the rankings and picks can be trusted on this data."""
    from bookdim_pipeline.cli.checks import print_all_checks

    print_all_checks(DataDirectory.from_path(data_path), with_statistics)


@app.command()
def compare(
    other_path: Annotated[
        Path | None,
        Argument(metavar="OTHER", help="Another data directory. Defaults to the previous run."),
    ] = None,
    data_path: DataPathOption = DEFAULT_DATA_DIRECTORY,
    top_count: RowLimitOption = 10,
    changes_only: Annotated[
        bool, Option("--changes", help="List the changed books instead of the rank agreement.")
    ] = False,
    output_format: FormatOption = None,
    output_path: OutputPathOption = None,
) -> None:
    """Compare the gem and entropy rankings with those of another run."""
    from bookdim_pipeline.cli.comparison import write_comparison

    data_directory = DataDirectory.from_path(data_path)
    other_directory = DataDirectory.from_path(other_path) if other_path else None
    destination = resolve_destination(
        output_format, output_path, [data_directory, other_directory or data_directory]
    )
    write_comparison(data_directory, other_directory, top_count, changes_only, destination)
