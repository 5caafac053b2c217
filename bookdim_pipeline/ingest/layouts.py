"""The supported file layouts. A file has the first layout whose required columns it contains.

A field maps to a column name, or to SQL in which {name} is a placeholder for a column's text.
"""

from dataclasses import dataclass, field
from typing import Literal

# A "details" table adds columns to books that another file names. It joins them by id.
Role = Literal[
    "opinions", "books", "details", "works", "authors", "genres", "series", "tag_names", "book_map", "user_map"
]  # fmt: skip


@dataclass(frozen=True)
class Layout:
    name: str
    site: str  # layouts of one site share their ids; "" for a plain table
    role: Role
    required_columns: str  # the columns that identify it, separated by commas
    fields: dict[str, str] = field(hash=False)
    scale: str = "1-5"
    only_these_columns: bool = False
    mapped_ids: bool = False  # its ids are row numbers of the two id maps
    one_reader: bool = False  # the file is one reader's library
    display_names: bool = False  # readers are identified by names, which are not unique


def map_same_names(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


_GOODBOOKS_FIELDS = {
    **map_same_names("title isbn average_rating description genres"),
    "author": "split_part({authors}, ',', 1)",
    "year": "original_publication_year",
    "ratings_count": "work_ratings_count",
    "language": "language_code",
}

LAYOUTS = [
    Layout("UCSD interactions CSV", "goodreads", "opinions",
           "user_id,book_id,is_read,rating,is_reviewed",
           map_same_names("user_id book_id rating"), mapped_ids=True),
    Layout("UCSD interactions", "goodreads", "opinions", "user_id,book_id,review_id,is_read,rating",
           {**map_same_names("user_id book_id rating"), "date": "date_updated"}),
    Layout("UCSD spoiler reviews", "goodreads", "opinions", "user_id,book_id,review_sentences",
           {**map_same_names("user_id book_id review_id rating"), "date": "timestamp",
            "review_text": "join_sentences({review_sentences})",
            "spoiler": "CAST(has_flagged_sentence({review_sentences}) AS VARCHAR)"}),
    Layout("UCSD reviews", "goodreads", "opinions", "user_id,book_id,review_id,review_text,n_votes",
           {**map_same_names("user_id book_id review_id rating review_text"), "date": "date_updated"}),
    Layout("UCSD book id map", "goodreads", "book_map", "book_id_csv,book_id",
           {"row_id": "book_id_csv", "book_id": "book_id"}),
    Layout("UCSD user id map", "goodreads", "user_map", "user_id_csv,user_id",
           {"row_id": "user_id_csv", "user_id": "user_id"}),
    Layout("goodbooks-10k books", "goodbooks", "books", "book_id,goodreads_book_id,best_book_id",
           {**_GOODBOOKS_FIELDS, "book_id": "book_id", "goodreads_id": "goodreads_book_id"}),
    Layout("goodbooks-10k books, earlier edition", "goodbooks", "books", "id,book_id,best_book_id",
           {**_GOODBOOKS_FIELDS, "book_id": "id", "goodreads_id": "book_id"}),
    Layout("UCSD works", "goodreads", "works", "work_id,best_book_id",
           {**map_same_names("work_id ratings_count"), "book_id": "best_book_id",
            "year": "original_publication_year"}),
    Layout("UCSD books", "goodreads", "books", "book_id,work_id,title,authors",
           {**map_same_names("book_id work_id title isbn isbn13 average_rating ratings_count"),
            "goodreads_id": "book_id", "year": "publication_year", "language": "language_code",
            "description": "description", "tags": "popular_shelves",
            "series_id": r"""regexp_extract({series}, '^\[\W*(\d+)', 1)""",
            "series": "CASE WHEN NOT starts_with({series}, '[') THEN {series} END",
            "author_id": r"""regexp_extract({authors}, 'author_id\W+(\w+)', 1)""",
            "author": "CASE WHEN NOT starts_with({authors}, '[') THEN {authors} END"}),
    Layout("UCSD authors", "goodreads", "authors", "author_id,name",
           {"author_id": "author_id", "author": "name"}),
    Layout("UCSD genres", "goodreads", "genres", "book_id,genres", map_same_names("book_id genres"),
           only_these_columns=True),
    Layout("UCSD series", "goodreads", "series", "series_id,title,series_works_count",
           {"series_id": "series_id", "series": "title"}),
    Layout("goodbooks-10k book tags", "", "details", "goodreads_book_id,tag_id,count",
           {"book_id": "goodreads_book_id", "tag_id": "tag_id", "tag_count": "count"}),
    Layout("tag names", "tags", "tag_names", "tag_id,tag_name", map_same_names("tag_id tag_name"),
           only_these_columns=True),
    Layout("Goodreads scraper", "goodreads", "opinions", "book_id_title,book_id,text",
           {**map_same_names("book_id review_id rating date"), "title": "book_title", "review_text": "text",
            "user_id": "user_url"}),
    Layout("Goodreads export", "goodreads", "opinions", "Book Id,Title,My Rating,Exclusive Shelf",
           {"book_id": "Book Id", "title": "Title", "author": "Author", "rating": "My Rating",
            "author_sorted": "Author l-f", "review_text": "My Review", "spoiler": "Spoiler",
            "isbn": "ISBN", "isbn13": "ISBN13", "shelf": "Exclusive Shelf", "date": "Date Added",
            "other_shelves": "Bookshelves", "times_read": "Read Count",
            "year": "Original Publication Year"}, one_reader=True),
    Layout("StoryGraph export", "goodreads", "opinions", "Title,Authors,Read Status,Star Rating",
           {"title": "Title", "author": "split_part({Authors}, ',', 1)", "rating": "Star Rating",
            "review_text": "Review", "isbn": "ISBN/UID", "shelf": "Read Status",
            "times_read": "Read Count", "date": "Date Added"}, scale="0.25-5", one_reader=True),
    Layout("Amazon 2014 or 2018 reviews", "amazon", "opinions", "reviewerID,asin,overall",
           {"user_id": "reviewerID", "book_id": "asin", "rating": "overall",
            "review_text": "unescape_html({reviewText})", "date": "unixReviewTime"}),
    Layout("Amazon 2023 reviews", "amazon", "opinions", "user_id,parent_asin,rating",
           {**map_same_names("user_id rating"), "book_id": "parent_asin", "date": "timestamp",
            "review_text": "unescape_html({text})"}),
    Layout("Amazon 2023 books", "amazon", "books", "parent_asin,title,rating_number",
           {**map_same_names("title average_rating"), "book_id": "parent_asin", "isbn": "parent_asin",
            "ratings_count": "rating_number", "genres": "parse_amazon_genres({categories})",
            "description": "concat_ws(chr(10) || chr(10), join_description_list({features}), "
                           "join_description_list({description}))",
            "author": "coalesce(try({author} ->> 'name'), parse_amazon_author({store}))",
            "year": r"regexp_extract({details}, '(?:Publication date\W+[^\"]*?|Publisher\W+[^\"]*?\([^\"()]*?)(\d\d\d\d)', 1)"}),
    Layout("Amazon 2014 or 2018 books", "amazon", "books", "asin,title",
           {"book_id": "asin", "isbn": "asin", "author": "parse_amazon_author({brand})",
            "description": "description",
            "title": "CASE WHEN NOT contains({title}, 'getTime()') THEN unescape_html({title}) END",
            "genres": "parse_amazon_genres(coalesce({category}, {categories}))"}),
    Layout("Amazon reviews from Kaggle", "amazon", "opinions", "Id,Title,review/score,review/text",
           {"book_id": "Id", "title": "unescape_html({Title})", "user_id": "User_id", "isbn": "Id",
            "rating": "review/score", "date": "review/time",
            "review_text": "unescape_html({review/text})"}),
    Layout("Amazon books from Kaggle", "amazon", "books", "Title,authors,previewLink,categories",
           {"title": "unescape_html({Title})", "author": "split_list({authors})[1]", "genres": "categories",
            "year": "publishedDate", "description": "description"}),
    Layout("Book-Crossing ratings", "bookcrossing", "opinions", "User-ID,ISBN,Book-Rating",
           {"user_id": "User-ID", "book_id": "parse_isbn_id({ISBN})", "rating": "Book-Rating"},
           scale="1-10", only_these_columns=True),
    Layout("Book-Crossing books", "bookcrossing", "books", "ISBN,Book-Title,Book-Author",
           {"book_id": "parse_isbn_id({ISBN})", "isbn": "ISBN", "title": "unescape_html({Book-Title})",
            "author": "unescape_html({Book-Author})", "year": "Year-Of-Publication"}),
    Layout("worded ratings", "worded", "opinions", "ID,Name,Rating",
           {"user_id": "ID", "title": "Name", "rating": "Rating"}, scale="auto",
           only_these_columns=True),
]  # fmt: skip

PLAIN_LAYOUT = "plain table"
