"""Selection and weighting of the tags that describe a book's subject."""

from bookdim_pipeline.storage.duckdb_utils import quote_literal

# Tags of opinion would leak ratings into the models that are evaluated on those ratings.
_OPINION_WORDS = (
    r"favou?rit\w*|favoris|faves?|favs?|lieblings\w*|preferiti|loved|liked|disliked|hated?|best|worst"
    r"|\d[ .]*(\d )?stars?|(one|two|three|four|five) stars?|starred|rated|top \d+|recommend\w*|must"
    r"|abandon\w*|dnf|unfinished|finish\w*|gave up|give up|quit|partially|on hold|re ?reads?|keepers?"
    r"|meh|boring|overrated|disappoint\w*|amazing|awesome|great books|hilarious|cry|cover love"
    r"|boyfriends?|guilty pleasures?|not for me|not interested|never|nope|all time|life changing"
)
_OWNERSHIP_WORDS = (
    r"reads?|reading|unread|tbr|currently|done|want\w*|wish\w*|maybe|buy|bought|purchased|own|owned"
    r"|have|my|mine|borrowed|librar(y|ies)|\w*shel(f|ves)|shelfari|default|reviewed|to review|challenge"
    r"|arcs?|netgalley|giveaways?|free|freebies?|signed|releases|20[0-3]\d|leidos|lidos|gelesen|\S*مكتبتي"
)
_FORMAT_WORDS = (
    r"audio\w*|audible|listened|e ?books?|kindle|nook|kobo|calibre|epub|pdf|overdrive|paperbacks?"
    r"|hardcovers?|hardbacks?"
)
_UNINFORMATIVE_TAGS = r"\d{1,3}|books?|other|general|english|s[eé]ries|trilogy|stand ?alones?|(first in|part of a) series"
# It applies to a tag in which spaces replace the punctuation.
EXCLUDED_TAG_PATTERN = (
    rf"(^| )({_OPINION_WORDS}|{_OWNERSHIP_WORDS}|{_FORMAT_WORDS})( |$)|^({_UNINFORMATIVE_TAGS})?$"
)


def build_subject_tag_query(books_sql: str) -> str:
    """Return SQL for the (book_id, tag, frequency) of each genre and subject tag in `books_sql`.

    A tag's frequency is the square root of its count over that of the book's most used subject
    tag. A genre has no count, so its frequency is 1 / sqrt(rank).
    """
    return f"""
        WITH subject_tags AS (
            SELECT tag FROM (SELECT DISTINCT unnest(tags) AS tag FROM {books_sql})
            WHERE NOT regexp_matches(trim(regexp_replace(tag, '[^\\pL\\pN]+', ' ', 'g')),
                {quote_literal(EXCLUDED_TAG_PATTERN)})),
        frequencies AS (
            SELECT book_id, tag, sqrt(count / max(count) OVER (PARTITION BY book_id)) AS frequency
            FROM (SELECT book_id, unnest(tags) AS tag, greatest(unnest(tag_counts), 1) AS count FROM {books_sql})
            SEMI JOIN subject_tags USING (tag)
            UNION ALL
            SELECT book_id, unnest(genres), 1 / sqrt(generate_subscripts(genres, 1)) FROM {books_sql})
        SELECT book_id, tag, max(frequency) AS frequency FROM frequencies GROUP BY ALL"""
