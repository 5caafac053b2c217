-- Assigns each review the filter status that its metadata implies, without reading its text.
-- `reviews` has position, book_id (the unit that is scored), work_id, text_hash and characters.
-- `included_books` has the books that pass the genre filter. Only the reviews of `shards` get a status.

CREATE OR REPLACE TEMP TABLE reviewed_books AS
SELECT book_id, md5_number_lower(book_id) % getvariable('shard_count') AS shard,
    count(*) FILTER (characters >= getvariable('min_characters')) AS long_review_count,
    book_id IN (SELECT book_id FROM included_books) AS is_included
FROM reviews
GROUP BY book_id;

DELETE FROM reviewed_books WHERE NOT list_contains(getvariable('shards'), shard);

-- Counting distinct books is slow, so it is done only for the texts that occur often enough.
CREATE OR REPLACE TEMP VIEW repeated_texts AS
SELECT text_hash, true AS is_repeated
FROM reviews SEMI JOIN (
    SELECT text_hash FROM reviews
    WHERE characters >= getvariable('min_characters') AND getvariable('clean_reviews')
    GROUP BY text_hash HAVING count(*) >= 3) USING (text_hash)
GROUP BY text_hash
HAVING count(DISTINCT work_id) >= 3;

CREATE OR REPLACE TEMP TABLE prefilter_status AS
SELECT position, book_id, shard, text_hash, CASE
    WHEN NOT is_included THEN 'its book is outside the genres'
    WHEN characters < getvariable('min_characters') THEN getvariable('too_short')
    WHEN long_review_count < getvariable('min_reviews') THEN getvariable('too_few')
    WHEN is_repeated THEN 'pasted under several books'
    ELSE 'kept' END AS filter_status
FROM reviews JOIN reviewed_books USING (book_id) LEFT JOIN repeated_texts USING (text_hash);
