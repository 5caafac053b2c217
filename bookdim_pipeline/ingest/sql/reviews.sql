-- Deduplicates `review_rows`. It uses hashes and lengths, so that no review text passes through a sort.

-- Display names are not unique, so two reviews under one name in one file are not duplicates.
CREATE OR REPLACE TEMP VIEW review_keys AS
SELECT rank, line, edition_id, book_id, date, characters, text_hash,
    md5_number_lower(coalesce('reader ' || reader, 'review ' || review_id)) AS identity,
    identity IS NOT NULL AND NOT list_contains(getvariable('display_name_ranks')::INTEGER[], rank) AS has_unique_id
FROM (SELECT * EXCLUDE (book_id) FROM review_rows) LEFT JOIN edition_books USING (edition_id);

CREATE OR REPLACE TEMP TABLE review_statuses AS
SELECT rank, line, edition_id, book_id, date, text_hash, characters, identity, has_unique_id, CASE
    WHEN characters IS NULL THEN 'no text'
    WHEN book_id IS NULL THEN getvariable('no_book')
    ELSE 'kept' END AS filter_status
FROM review_keys;

-- Few reviews have a copy, so only those are sorted.
UPDATE review_statuses f SET filter_status = 'a newer copy stands'
FROM (SELECT rank, line
      FROM (SELECT *, coalesce(identity, text_hash) AS copy_key FROM review_statuses WHERE filter_status = 'kept')
      SEMI JOIN (
          SELECT edition_id, coalesce(identity, text_hash) AS copy_key FROM review_statuses
          WHERE filter_status = 'kept' GROUP BY ALL HAVING count(*) > 1) USING (edition_id, copy_key)
      QUALIFY rank() OVER (PARTITION BY edition_id, copy_key
          ORDER BY CASE WHEN has_unique_id THEN date END DESC NULLS LAST, rank DESC,
              CASE WHEN has_unique_id THEN (text_hash, line) END) > 1) outdated
WHERE f.rank = outdated.rank AND f.line = outdated.line;

-- Two readers can write the same short text, so under 60 characters the reader must match too.
UPDATE review_statuses f SET filter_status = 'it stands under another edition too'
FROM (SELECT book_id, text_hash, CASE WHEN characters < 60 THEN identity END AS short_text_writer,
            min(edition_id) AS first_edition
      FROM review_statuses WHERE filter_status = 'kept' AND getvariable('join_editions')
      GROUP BY ALL HAVING first_edition <> max(edition_id)) duplicates
WHERE f.book_id = duplicates.book_id AND f.text_hash = duplicates.text_hash AND f.filter_status = 'kept'
    AND f.edition_id <> first_edition AND (f.characters >= 60 OR f.identity IS NOT DISTINCT FROM short_text_writer);

-- A display name with several reviews of one book does not identify a reader.
CREATE OR REPLACE TEMP VIEW unique_reviews AS
SELECT rank, line, book_id, edition_id, text_count IS NOT NULL AS is_ambiguous_name
FROM review_statuses LEFT JOIN (
    SELECT book_id, identity, count(DISTINCT text_hash) AS text_count FROM review_statuses
    WHERE filter_status = 'kept' AND NOT has_unique_id AND identity IS NOT NULL
    GROUP BY ALL HAVING text_count > 1) USING (book_id, identity)
WHERE filter_status = 'kept';
