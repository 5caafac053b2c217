-- Creates `edition_units`, with a row for each id or spelling of a book in the inputs, and `units`.
-- A unit is a group of editions that share a work id, or a title and author.
-- Reads catalogue_rows, detail_rows, book_variants, author_lookup, genre_lookup and work_lookup.

CREATE OR REPLACE TEMP TABLE catalogue_editions AS
SELECT make_edition_id(prefix, book_id, title, author) AS edition_id, prefix,
    book_id IS NULL AS by_name, author_id, goodreads_id, work_id, title, author, author_sorted,
    coalesce(isbn, CASE WHEN book_id LIKE '0_________' THEN parse_isbn(book_id) END) AS isbn,
    isbn13, year, genres, language, average_rating, ratings_count
FROM catalogue_rows
QUALIFY row_number() OVER (PARTITION BY edition_id ORDER BY rank DESC, line) = 1;

CREATE OR REPLACE TEMP TABLE interaction_variants AS
SELECT edition_id, prefix, rank, book_id, work_id, title, author, author_sorted, isbn, isbn13,
    year, genres, language, average_rating, ratings_count, sum(uses)::BIGINT AS uses
FROM book_variants
WHERE edition_id IS NOT NULL
GROUP BY ALL;

-- An id that is in no catalogue may be an ISBN without its leading zeros.
CREATE OR REPLACE TEMP VIEW uncatalogued_variants AS
SELECT * REPLACE (coalesce(isbn, CASE
    WHEN prefix || lpad(book_id, 10, '0') IN (SELECT edition_id FROM catalogue_editions) THEN parse_isbn(book_id) END) AS isbn)
FROM interaction_variants ANTI JOIN catalogue_editions USING (edition_id);

-- A book that is in no catalogue takes the most frequent value of each attribute.
CREATE OR REPLACE TEMP VIEW uncatalogued_editions AS
SELECT edition_id, min(prefix) AS prefix,
    bool_and(book_id IS NULL OR list_contains(getvariable('export_ranks')::INTEGER[], rank))
        AND count(title) > 0 AS by_name,
    min(book_id) FILTER (list_contains(getvariable('goodreads_ranks')::INTEGER[], rank)) AS goodreads_id,
    weighted_mode(work_id, uses) AS work_id, weighted_mode(title, uses) AS title,
    weighted_mode(author, uses) AS author, weighted_mode(author_sorted, uses) AS author_sorted,
    weighted_mode(isbn, uses) AS isbn, weighted_mode(isbn13, uses) AS isbn13, weighted_mode(year, uses) AS year,
    weighted_mode(genres, uses) AS genres, weighted_mode(language, uses) AS language,
    weighted_mode(average_rating, uses) AS average_rating, weighted_mode(ratings_count, uses) AS ratings_count
FROM uncatalogued_variants
WHERE title IS NOT NULL
    OR list_contains(getvariable('ranks_without_catalogue')::INTEGER[], rank)
    OR isbn IN (SELECT isbn FROM catalogue_editions UNION ALL SELECT isbn13 FROM catalogue_editions)
    OR work_id IN (SELECT work_id FROM catalogue_editions)
GROUP BY edition_id;

CREATE OR REPLACE TEMP MACRO deduplicate_list(items) AS
    list_filter(items, lambda item, index: list_position(items, item) = index);
-- Aggregate the lists of a group into one, in the order of `sort_key`.
CREATE OR REPLACE TEMP MACRO concatenate_lists(items, sort_key) AS
    flatten(list_transform(list_sort(list((sort_key, coalesce(items, [])))), lambda entry: entry[2]));

-- Details tables and older catalogues fill the cells that an edition's own row leaves empty.
CREATE OR REPLACE TEMP VIEW edition_details AS
SELECT edition_id, arg_max(author, position) AS author, arg_max(year, position) AS year,
    arg_max(language, position) AS language, arg_max(average_rating, position) AS average_rating,
    arg_max(ratings_count, position) AS ratings_count,
    concatenate_lists(genres, (-rank, line)) AS genres
FROM (SELECT *, make_row_position(rank, -line) AS position FROM detail_rows) GROUP BY edition_id;

CREATE OR REPLACE TEMP TABLE edition_attributes AS
SELECT e.* REPLACE (coalesce(e.author, authors.value, d.author) AS author,
        CASE WHEN d.genres IS NULL THEN coalesce(genre_votes.value, e.genres)
            ELSE deduplicate_list(list_concat(coalesce(genre_votes.value, e.genres), d.genres)) END AS genres,
        coalesce(e.year, d.year) AS year, coalesce(e.language, d.language) AS language,
        coalesce(e.average_rating, d.average_rating) AS average_rating,
        coalesce(e.ratings_count, d.ratings_count) AS ratings_count, e.prefix || e.work_id AS work_id),
    e.edition_id = e.prefix || works.value.book_id AS is_best,
    works.value.year AS work_year, works.value.ratings_count AS work_ratings_count,
    coalesce(uses, 0) AS uses
FROM (FROM catalogue_editions UNION ALL BY NAME FROM uncatalogued_editions) e
LEFT JOIN author_lookup authors USING (author_id)
LEFT JOIN edition_details d USING (edition_id)
LEFT JOIN genre_lookup genre_votes USING (edition_id)
LEFT JOIN work_lookup works ON works.work_id = e.work_id AND works.prefix = e.prefix
LEFT JOIN (SELECT edition_id, sum(uses) AS uses FROM interaction_variants GROUP BY 1) USING (edition_id);

CREATE OR REPLACE TEMP TABLE keyed_editions AS
SELECT *, bare_title_key(title) AS title_key, author_key(author) AS author_key,
    CASE WHEN NOT by_name THEN coalesce(work_id, CASE
        -- Work ids and edition ids are separate sequences, so one number can be both.
        WHEN edition_id IN (SELECT work_id FROM edition_attributes) THEN 'edition:' || edition_id
        ELSE edition_id END) END AS source_id
FROM edition_attributes;

-- "Dune" matches "Dune (Dune, #1)", unless the suffix is all that distinguishes two volumes.
CREATE OR REPLACE TEMP TABLE hashed_ids AS
SELECT edition_id, title_key, author_key,
    first('hash_' || md5(coalesce(author_sorted, author, '') || ' || ' || title)) OVER (
        PARTITION BY author_key, CASE WHEN volume_count > 1 OR is_set THEN title_key(title) ELSE stem END
        ORDER BY author_sorted NULLS LAST, title, author) AS book_id
FROM (SELECT *, count(DISTINCT make_volume_key(title)) OVER (PARTITION BY stem, author_key) AS volume_count,
            regexp_matches(title, getvariable('box_set')) AS is_set
      FROM (SELECT *, strip_series_suffix(title) AS stem FROM keyed_editions WHERE by_name));

-- The catalogue id for each title and author, provided that they identify a single volume.
CREATE OR REPLACE TEMP TABLE catalogue_matches AS
SELECT title_key, author_key, arg_max(source_id, (coalesce(ratings_count, 0), source_id)) AS book_id
FROM keyed_editions SEMI JOIN hashed_ids USING (title_key)
WHERE NOT by_name
GROUP BY ALL HAVING count(DISTINCT make_volume_key(title)) < 2;

CREATE OR REPLACE TEMP VIEW unique_titles AS
SELECT title_key, min(book_id) AS book_id
FROM (SELECT title_key, author_key, book_id FROM catalogue_matches
      UNION SELECT title_key, author_key, book_id FROM hashed_ids ANTI JOIN catalogue_matches USING (title_key)
      WHERE author_key <> '')
GROUP BY title_key HAVING count(DISTINCT book_id) = 1;

-- An edition's unit is its work id, else its own id, else the id of a book with its title, else a hash.
CREATE OR REPLACE TEMP TABLE edition_units AS
SELECT k.* REPLACE (coalesce(genres, []) AS genres), genres[1] AS genre,
    coalesce(source_id, catalogue_matches.book_id, CASE WHEN k.author_key = '' THEN unique_match.book_id END,
        authorless.book_id, hashed_ids.book_id) AS book_id
FROM keyed_editions k
LEFT JOIN hashed_ids USING (edition_id)
LEFT JOIN catalogue_matches ON catalogue_matches.title_key = k.title_key AND catalogue_matches.author_key = k.author_key
LEFT JOIN catalogue_matches authorless ON authorless.title_key = k.title_key AND authorless.author_key = ''
LEFT JOIN unique_titles unique_match ON unique_match.title_key = k.title_key;

DROP TABLE keyed_editions;

-- A unit takes its attributes from its best edition. edition_matches.sql compares units.
CREATE OR REPLACE TEMP TABLE units AS
SELECT book_id, arg_min(edition_id, position) AS best_edition, arg_min(title, position) AS title,
    arg_min(author, position) AS author, min(work_year) AS work_year,
    coalesce(min(work_year), min(year)) AS year, arg_min(language, position) AS language,
    coalesce(arg_min(genres, position) FILTER (genre IS NOT NULL), []) AS genres,
    arg_min(average_rating, position) AS average_rating,
    coalesce(max(work_ratings_count), sum(ratings_count)) AS ratings_count,
    sum(uses) AS uses, bool_and(by_name) AS by_name
FROM (SELECT *, row_number() OVER (PARTITION BY book_id ORDER BY title IS NULL,
        is_best DESC NULLS LAST, by_name, ratings_count DESC NULLS LAST, uses DESC, edition_id) AS position
      FROM edition_units)
GROUP BY book_id;
