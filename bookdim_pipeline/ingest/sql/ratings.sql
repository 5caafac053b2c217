-- Deduplicates `rating_rows`. Of a reader's ratings of one book, one from a ratings file outranks one
-- from a review file in `supplementary_ranks`. Then the latest is kept. Ties go to the newer file,
-- then to the higher rating.

-- Packs the sort key into one integer. From the lowest bit: 13 bits for thousandths of a star, 16
-- for the file rank, 33 for the date in seconds, and 1 that is set unless the file is supplementary.
CREATE OR REPLACE TEMP MACRO pack_sort_key(is_supplementary, date, rank, stars) AS
    ((NOT is_supplementary)::BIGINT << 62) + (greatest(coalesce(date, 0), 0) % (1::BIGINT << 33) << 29)
    + (rank::BIGINT << 13) + round(stars * 1000)::BIGINT;

CREATE OR REPLACE TEMP TABLE unique_ratings AS
SELECT book_id, reader, copies, supplementary_copies, (sort_key % (1 << 13) / 1000)::FLOAT AS rating,
    sort_key >> 62 = 1 AS is_primary,
    list_contains(getvariable('unmatchable_ranks')::INTEGER[], (sort_key >> 13) % (1 << 16)) AS is_unmatchable
FROM (SELECT book_id, reader, count(*)::INTEGER AS copies,
            count(CASE WHEN is_supplementary THEN 1 END)::INTEGER AS supplementary_copies,
            max(pack_sort_key(is_supplementary, date, rank, stars)) AS sort_key
      FROM (SELECT edition_id, reader, date, rank, stars,
                  list_contains(getvariable('supplementary_ranks')::INTEGER[], rank) AS is_supplementary
            FROM rating_rows WHERE stars IS NOT NULL)
      LEFT JOIN edition_books USING (edition_id)
      GROUP BY book_id, reader);

-- A reviewer's display name cannot be matched with a reader id of the ratings file. To avoid counting
-- one reader twice, such a review counts only for a book that the ratings file lacks.
CREATE OR REPLACE TEMP TABLE books_with_primary_ratings AS
SELECT DISTINCT book_id, true AS has_primary_ratings FROM unique_ratings
WHERE len(getvariable('unmatchable_ranks')::INTEGER[]) > 0 AND is_primary;

CREATE OR REPLACE TEMP VIEW rating_statuses AS
SELECT *, CASE WHEN book_id IS NULL THEN getvariable('no_book') WHEN reader IS NULL THEN 'no reader'
    WHEN is_unmatchable AND has_primary_ratings THEN 'in a review, where a ratings file stands'
    ELSE 'kept' END AS filter_status
FROM unique_ratings LEFT JOIN books_with_primary_ratings USING (book_id);

CREATE OR REPLACE TEMP VIEW kept_ratings AS
SELECT reader AS user_id, book_id, rating FROM rating_statuses WHERE filter_status = 'kept';

CREATE OR REPLACE TEMP VIEW rating_status_counts AS
WITH totals AS MATERIALIZED (
    SELECT filter_status, count(*) AS pair_count, sum(copies) AS row_count,
        coalesce(sum(supplementary_copies) FILTER (is_primary), 0) AS outranked_count
    FROM rating_statuses GROUP BY ALL)
SELECT filter_status, sum(row_count) FROM (
    SELECT filter_status, row_count FROM totals WHERE filter_status <> 'kept'
    UNION ALL
    SELECT unnest(['kept', 'in a review, where a ratings file stands', 'the reader rated the book again']),
        unnest([pair_count, outranked_count, row_count - pair_count - outranked_count])
    FROM totals WHERE filter_status = 'kept')
GROUP BY ALL;
