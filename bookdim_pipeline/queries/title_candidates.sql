-- Finds the editions whose titles may match the rows of `title_queries`, in one scan of `editions`.
-- An edition is compared only with the queries that list a prefix of its key. `prefix_lengths` has
-- the lengths of those prefixes, and `popularities` a row for each scored book.

CREATE OR REPLACE TEMP TABLE prefix_matches AS
WITH folded AS (
    SELECT book_id, edition_id, title, author, year, language, ratings_count,
        CASE WHEN strlen(title_key) = length(title_key) THEN title_key
            ELSE translate(title_key, getvariable('homoglyphs'), getvariable('latin_letters')) END AS folded_key
    FROM editions),
keyed AS (
    SELECT *, CASE WHEN folded_key ^@ 'the' AND substring(title, 4, 1) = ' ' THEN substring(folded_key, 4)
        WHEN NOT folded_key ^@ 'a' THEN folded_key
        WHEN substring(title, 2, 1) = ' ' THEN substring(folded_key, 2)
        WHEN folded_key ^@ 'an' AND substring(title, 3, 1) = ' ' THEN substring(folded_key, 3)
        ELSE folded_key END AS edition_key
    FROM folded),
prefixes AS (SELECT query_index, key, max_distance, unnest(string_split(prefixes, ' ')) AS prefix FROM title_queries),
-- The shortest prefix discards most editions before each is repeated for every length.
shortlist AS MATERIALIZED (
    FROM keyed WHERE substring(edition_key, 1, getvariable('prefix_lengths')[1])
        IN (SELECT substring(prefix, 1, getvariable('prefix_lengths')[1]) FROM prefixes))
SELECT DISTINCT query_index, book_id, edition_id, title, author, year, language, ratings_count
FROM (SELECT *, substring(edition_key, 1, unnest(getvariable('prefix_lengths'))) AS prefix FROM shortlist)
JOIN prefixes USING (prefix)
-- A much longer title can match only if the excess is a subtitle.
WHERE CASE WHEN damerau_levenshtein(key, left(edition_key, length(key))) > max_distance THEN false
    WHEN length(edition_key) <= length(key) + 3 THEN true
    ELSE length(regexp_replace(regexp_extract(title, '^(.*?)(?:[:;(\[]|, or| [-–—] |$)', 1), '[^\pL\pN]+', '', 'g'))
        <= length(key) + 6 END;

-- Edition ids are looked up too, because they are the book ids when `join_editions` is false.
CREATE OR REPLACE TEMP VIEW title_candidates AS
WITH scores AS (
    SELECT book_id, sum(popularity) AS popularity FROM popularities
    WHERE book_id IN (SELECT unnest([book_id, edition_id]) FROM prefix_matches) GROUP BY book_id)
SELECT query_index,
    CASE WHEN work.book_id IS NULL AND edition.book_id IS NOT NULL THEN edition_id ELSE m.book_id END AS book_id,
    title, author, year, language, coalesce(work.popularity, edition.popularity) AS popularity, ratings_count
FROM prefix_matches m
LEFT JOIN scores work USING (book_id)
LEFT JOIN scores edition ON edition.book_id = m.edition_id;
