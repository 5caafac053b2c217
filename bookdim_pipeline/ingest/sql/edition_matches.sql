-- Creates `matched_pairs`: the pairs of units that the inputs show to be one work.
-- Reads units and edition_units (editions.sql), review_rows and rating_rows.

CREATE OR REPLACE TEMP TABLE unit_keys AS
SELECT book_id, title, name, strip_punctuation(strip_article(name)) AS title_key, volume_of(title) AS volume,
    extract_series_key(title) AS series,
    coalesce(regexp_matches(title, getvariable('box_set')), false) AS is_set,
    author_key(author_variant) AS author_key, CASE WHEN author_variant <> '' THEN surname_key(author_variant) END AS surname_key,
    year, average_rating, ratings_count, uses
FROM (SELECT *, normalize_work_title(title) AS name, normalize_author(author) AS author_variant FROM units);

-- Match on ISBN, unless both title and author differ: publishers reuse ISBNs, and sites use placeholders.
CREATE OR REPLACE TEMP VIEW isbn_pairs AS
WITH isbns AS (
        SELECT DISTINCT book_id, unnest([isbn, isbn13]) AS isbn FROM edition_units
        WHERE coalesce(isbn, isbn13) IS NOT NULL),
    shared AS (
        SELECT * FROM isbns WHERE isbn IS NOT NULL
        QUALIFY count(*) OVER (PARTITION BY isbn) BETWEEN 2 AND 8)
SELECT x.book_id AS a, y.book_id AS b
FROM (FROM shared JOIN unit_keys USING (book_id)) x
JOIN (FROM shared JOIN unit_keys USING (book_id)) y ON x.isbn = y.isbn AND x.book_id < y.book_id
WHERE x.title IS NULL OR y.title IS NULL OR x.surname_key = y.surname_key
    OR starts_with(x.title_key, y.title_key) OR starts_with(y.title_key, x.title_key);

-- Each title with both keys of its author. "Various" and "Unknown" do not identify an author.
CREATE OR REPLACE TEMP VIEW author_variants AS
SELECT *, unnest([author_key, '~' || surname_key]) AS author_variant FROM unit_keys
WHERE title_key <> '' AND author_key NOT IN ('', 'various', 'unknown', 'authors various');

-- Match on title and author. Volumes that share a title are kept apart by series and number.
CREATE OR REPLACE TEMP VIEW title_pairs AS
WITH same_title_units AS (
    FROM author_variants SEMI JOIN (
        SELECT title_key FROM unit_keys GROUP BY title_key HAVING count(*) > 1) USING (title_key))
SELECT DISTINCT a, b FROM (
    SELECT min(book_id) OVER (PARTITION BY title_key, author_variant, is_set,
        CASE WHEN volume_count > 1 THEN volume END, CASE WHEN series_count > 1 THEN series END) AS a,
        book_id AS b
    FROM (SELECT *, count(DISTINCT volume) OVER same_name AS volume_count, count(DISTINCT series) OVER same_name AS series_count
          FROM same_title_units WINDOW same_name AS (PARTITION BY title_key, author_variant)))
WHERE a <> b;

-- "Sapiens" matches "Sapiens: A Brief History of Humankind" if the author has no other such title.
CREATE OR REPLACE TEMP VIEW subtitle_pairs AS
WITH split AS (
        SELECT book_id, surname_key, year, title_key,
            split_subtitle(name) AS parts
        FROM unit_keys WHERE surname_key IS NOT NULL AND regexp_matches(name, ': |; |, or,? | - ')),
    subtitled AS (
        SELECT *, strip_punctuation(strip_article(parts.main)) AS main_key FROM split
        QUALIFY count(DISTINCT title_key) OVER (PARTITION BY main_key, surname_key) = 1)
SELECT plain.book_id AS a, s.book_id AS b
FROM subtitled s JOIN unit_keys plain ON plain.title_key = s.main_key AND plain.surname_key = s.surname_key
WHERE is_descriptive_subtitle(s.parts.sub)
    AND coalesce(abs(s.year - plain.year) <= 1, true);

-- Match on identical reviews, which Amazon shows under every edition.
CREATE OR REPLACE TEMP VIEW review_pairs AS
WITH texts AS MATERIALIZED (
        SELECT DISTINCT g.book_id, text_key FROM review_rows JOIN edition_units g USING (edition_id)
        WHERE text_key IS NOT NULL),
    sizes AS (SELECT book_id, count(*) AS n FROM texts GROUP BY book_id),
    copies AS (
        FROM texts SEMI JOIN (
            SELECT text_key FROM texts GROUP BY text_key HAVING count(*) BETWEEN 2 AND 60) USING (text_key)),
    shared AS (
        SELECT x.book_id AS a, y.book_id AS b, count(*) AS n
        FROM copies x JOIN copies y ON x.text_key = y.text_key AND x.book_id < y.book_id GROUP BY ALL)
SELECT a, b FROM shared
JOIN (FROM sizes JOIN unit_keys USING (book_id)) x ON x.book_id = a
JOIN (FROM sizes JOIN unit_keys USING (book_id)) y ON y.book_id = b
-- A fan may paste one review under each book of a series, so different titles need more matches.
WHERE shared.n >= least(x.n, y.n) / 2 AND shared.n >= CASE WHEN x.title_key = y.title_key THEN 2 ELSE 5 END
    AND (x.title_key = y.title_key OR coalesce(x.surname_key = y.surname_key, true));

-- A site gives all editions of a work one rating count, which grows slightly during a scrape.
CREATE OR REPLACE TEMP MACRO is_same_count(a, b) AS abs(a - b) <= 0.01 * greatest(a, b);

-- Candidates for the comparison of ratings: units by one author whose rating counts do not differ.
CREATE OR REPLACE TEMP TABLE duplicate_candidates AS
SELECT book_id, hash(blocking_key) AS blocking_key, ratings_count
FROM (
    -- A surname on over 1,000 books belongs to several authors, and gives quadratically many pairs.
    -- In a catalogue with authors, the few anonymous books that have site counts are compared too.
    SELECT *, CASE WHEN surname_key IS NULL AND ratings_count IS NOT NULL
            AND count(*) OVER (PARTITION BY surname_key) <= least(1000, count(surname_key) OVER ()) THEN ''
        WHEN surname_key IS NULL THEN title_key
        WHEN count(*) OVER (PARTITION BY surname_key) > 1000 THEN author_key ELSE surname_key END AS blocking_key
    FROM unit_keys WHERE uses >= 10)
WINDOW by_count AS (PARTITION BY blocking_key ORDER BY ratings_count)
QUALIFY blocking_key IS NOT NULL AND count(*) OVER (PARTITION BY blocking_key) > 1 AND (
    count(*) FILTER (ratings_count IS NULL) OVER (PARTITION BY blocking_key) > 0
    OR is_same_count(ratings_count, lag(ratings_count) OVER by_count)
    OR is_same_count(ratings_count, lead(ratings_count) OVER by_count));

-- Match on identical ratings by the same readers. Fans also give every sequel one rating, so the
-- site counts must agree. Without site counts, more ratings must agree, and the stars must vary.
CREATE OR REPLACE TEMP VIEW rating_pairs AS
WITH candidate_ratings AS MATERIALIZED (
        SELECT s.book_id, blocking_key, s.ratings_count, hash(reader) AS reader, max(stars) AS stars
        FROM rating_rows JOIN (SELECT edition_id, book_id, blocking_key, duplicate_candidates.ratings_count FROM edition_units JOIN duplicate_candidates USING (book_id)) s
            USING (edition_id)
        WHERE stars IS NOT NULL AND reader IS NOT NULL GROUP BY ALL),
    sizes AS (SELECT book_id, count(*) AS n FROM candidate_ratings GROUP BY book_id),
    multi_book_ratings AS MATERIALIZED (
        FROM candidate_ratings SEMI JOIN (
            SELECT blocking_key, reader FROM candidate_ratings GROUP BY ALL HAVING count(*) BETWEEN 2 AND 200) USING (blocking_key, reader)),
    shared AS (
        SELECT x.book_id AS a, y.book_id AS b, count(*) AS n, avg((x.stars = y.stars)::INTEGER) AS agreement,
            var_pop(x.stars) AS star_variance
        FROM multi_book_ratings x JOIN multi_book_ratings y ON x.blocking_key = y.blocking_key AND x.reader = y.reader AND x.book_id < y.book_id
        -- Filter before grouping, because a common surname gives more pairs than fit in memory.
        WHERE coalesce(is_same_count(x.ratings_count, y.ratings_count), true)
        GROUP BY ALL HAVING n >= 5)
SELECT a, b, x.ratings_count IS NOT NULL AND y.ratings_count IS NOT NULL AS shares_site_counts FROM shared
JOIN (FROM sizes JOIN unit_keys USING (book_id)) x ON x.book_id = a
JOIN (FROM sizes JOIN unit_keys USING (book_id)) y ON y.book_id = b
WHERE shared.n >= least(x.n, y.n) / 2 AND CASE
    WHEN shares_site_counts THEN is_same_count(x.ratings_count, y.ratings_count) AND shared.n >= 10
        AND coalesce(abs(x.average_rating - y.average_rating) <= 0.011, true)
        AND (star_variance > 0 OR x.ratings_count = y.ratings_count)
        -- Readers change their stars between scrapes, so nearly equal counts lower the threshold.
        AND agreement >= CASE WHEN abs(x.ratings_count - y.ratings_count) < x.ratings_count / 5000 THEN 0.85 ELSE 0.98 END
    ELSE shared.n >= 25 AND agreement >= 0.98 AND star_variance >= 0.5 END;

-- The most reliable evidence has the lowest `priority`.
CREATE OR REPLACE TEMP TABLE matched_pairs AS
SELECT 1 AS priority, a, b, 'ISBN' AS reason, false AS shares_site_counts FROM isbn_pairs
UNION ALL SELECT 2, a, b, 'title and author', false FROM title_pairs
UNION ALL SELECT 3, a, b, 'same reviews', false FROM review_pairs
UNION ALL SELECT 4, a, b, 'same ratings', shares_site_counts FROM rating_pairs
UNION ALL SELECT 5, a, b, 'title without its subtitle, and author', false FROM subtitle_pairs;
