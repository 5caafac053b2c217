"""The fields of a plain table, with the column names and the values that indicate each."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bookdim_pipeline.ingest import column_inference as inference

Measure = Callable[[Sequence[str]], float]


class FieldSpec(NamedTuple):
    """The evidence for one field, strongest first.

    Patterns match a column name in lower case, with its words separated by spaces.
    """

    synonyms: str  # Exact names. "|" separates tiers of descending priority.
    compound: str = ""  # A full-match pattern that identifies the field unambiguously.
    keywords: str = ""  # A pattern for a word that only suggests the field.
    measure_fit: Measure = inference.measure_text  # Whether the values permit the field.
    measure_evidence: Measure | None = None  # Whether the values alone suggest the field.


_PERSON = "(user|reader|reviewer|customer|member|rater|respondent|participant|person|profile)"
_BOOK = "(book|novel|item|product)"
_OWNER = f"((my|your|personal|full|overall|star|book|review|{_PERSON})( s)? )*"

FIELDS = {
    "review_text": FieldSpec(
        "review_text review reviews review_body review_content review_comment review_description "
        "my_review | text comments comment body content",
        rf"{_OWNER}(review|comment|opinion|feedback)s?( (text|body|content|full|original))*"
        r"|text (of )?review",
        "reviews?|comments?|opinions?|feedback|thoughts|critique|avis|rezension|resena|resenha"
        "|recen[sz]\\w+|commentaire|comentario|отзыв|рецензия|评论|短评",
        measure_evidence=inference.measure_prose,
    ),
    "rating": FieldSpec(
        "my_rating | rating stars score star star_rating user_rating review_rating review_score "
        "book_rating reviewer_rating overall | ratings | liked like thumbs vote",
        rf"{_OWNER}(rating|stars?|score)( value| given| (out )?of \d+| [01] (to )?\d+| 5| 10)?|note",
        "rat(ing|ed?)|stars?|score|grade|mark|ocena|bewertung|sterne|nota|voto|valoracion"
        "|puntuacion|calificacion|cijfer|оценка|评分",
        inference.measure_ratings,
        inference.measure_ratings,
    ),
    "title": FieldSpec(
        "book_title book_name product_name product_title | title | book | original_title titre",
        rf"({_BOOK}|work) (title|name)|(title|name) of (the )?book|novel|titles"
        r"|title (without series|complete)",
        "titles?|books?|novel|^name$|titel|titulo|titolo|tytuł|livre|libro|livro|buch|boek"
        "|название|книга|书名",
        inference.measure_names,
        inference.measure_titles,
    ),
    "user_id": FieldSpec(
        "user_id reviewer_id reader_id customer_id | user | reviewer reader user_name "
        "reviewer_name reader_name profile_name",
        rf"({_PERSON}|(review|comment) (writer|author|{_PERSON}))"
        r"( id( text)?| name| key| number| no| url| link)?|(reviewed|rated|posted) by|uid",
        f"{_PERSON}|^name$|^who$|e ?mail|nick(name)?|handle|account|login|lecteur|leser|lector"
        "|usuario|utilisateur|пользователь|用户名?",
        inference.measure_keys,
        inference.measure_readers,
    ),
    "book_id": FieldSpec(
        "book_id item_id product_id asin | item",
        rf"(goodreads |gr |amazon )?({_BOOK}|title) (id|key|code)( text)?|goodreads id",
        rf"({_BOOK}|title|work|edition)\b.*\b(id|key|code|no|number|url|link)|isbn|ean|sku",
        inference.measure_keys,
        inference.measure_ids,
    ),
    "author": FieldSpec(
        "book_author primary_author | author authors author_name writer auteur",
        r"(book )?author( s)?( names?)?|book authors|written by",
        "autor(es|e|in)?|автор|作者",
    ),
    "work_id": FieldSpec("work_id"),
    "author_id": FieldSpec("author_id"),
    "review_id": FieldSpec("review_id"),
    "date": FieldSpec(
        "date_updated updated_at | review_date | date | timestamp | date_added | created_at"
    ),
    "genres": FieldSpec("genres | genre | category | categories", r"(book |main )?genres?( 1)?"),
    "year": FieldSpec(
        "original_publication_year | publication_year | year_published | year_of_publication | year"
    ),
    "isbn": FieldSpec("isbn | isbn10 | isbn13"),
    "isbn13": FieldSpec("isbn13"),
    "language": FieldSpec("book_language | language_code"),
    "shelf": FieldSpec("exclusive_shelf | shelf | read_status | status statut"),
    "spoiler": FieldSpec("spoiler | has_spoiler | is_spoiler | review_contains_spoilers"),
    "review_source": FieldSpec("review_source | source | platform | site"),
    "average_rating": FieldSpec("average_rating | avg_rating | product_rating"),
    "ratings_count": FieldSpec("ratings_count | rating_count | num_ratings"),
    "description": FieldSpec(
        "book_description | description | synopsis | blurb",
        r"(book |plot )?summary|plot|desc|book (desc|details|synopsis)",
        measure_fit=inference.measure_prose,
    ),
    "tags": FieldSpec("tags | tag | tag_name | popular_shelves | subjects | keywords"),
    "tag_count": FieldSpec("tag_count | count"),
    "series": FieldSpec("series_name | series_title | book_series | series"),
    "series_position": FieldSpec(
        "series_position | series_index | series_number | number_in_series"
    ),
}
INTERACTION_FIELDS = {"review_text", "user_id", "rating"}
# The fields that a table without titles can add to a catalogue.
DETAIL_FIELDS = {
    *("description", "tags", "genres", "series", "author"),
    *("year", "language", "average_rating", "ratings_count"),
}

# Words of column names that hold statistics or attributes, and never a reader, a book or a review.
STATISTIC_WORDS = "avg|ave|average|mean|median|total|sum|count|std|stdev|stddev|deviation|variance"
ATTRIBUTE_WORDS = (
    f"{STATISTIC_WORDS}|num|rank(ing)?|index|position|order|pages?|length|words|price|cost|age"
    "|dates?|time|year|month|week|day|publisher|published|narrator|translator|illustrator|editor"
    "|format|binding|image|img|cover|country|state|region|location|city|language|gender|status|type|source"
    "|helpful(ness)?|likes|votes|followers|verified|headline|header|(review|job) title|awards?"
    "|series|volume|shel(f|ves)|bookshelves|genres?|moods?|host|pick(ed|er)?|chosen|suggest\\w+"
)
# Matches the name of a reader column that holds display names rather than ids.
DISPLAY_NAME_COLUMN = re.compile(r".*(user|reviewer|reader|author|writer|member|person|by|name)")
# Matches the further columns of a table that has several genre columns.
GENRE_COLUMN = re.compile(r"(sub|secondary)?genres?\d*")
# The fields that a nested review inherits from its parent book, and the parent's keys for each.
PARENT_BOOK_KEYS = {
    "book_id": "book_id asin id",
    "title": "book_title title name",
    "author": "author authors",
    "isbn": "isbn isbn13",
    "genres": "genres genre categories",
    "year": "year publication_year",
    "average_rating": "average_rating avg_rating rating",
    "ratings_count": "ratings_count",
    "description": "description synopsis",
    "tags": "tags",
    "series": "series",
}
