-- The histogram of each file's numeric ratings, rounded up. Values over 100 share one bin.

CREATE OR REPLACE TEMP VIEW rating_histograms AS
SELECT rank, value, rating_count,
    min(first_book) OVER file <> max(last_book) OVER file AS has_many_books
FROM (SELECT rank, ceil(least(rating, 101))::INTEGER AS value, count(*) AS rating_count,
        min(coalesce(book_id, title)) AS first_book, max(coalesce(book_id, title)) AS last_book
      FROM candidate_rows
      WHERE out_of IS NULL AND isfinite(rating) AND rating >= -1 AND coalesce(book_id, title) IS NOT NULL
      GROUP BY ALL)
WINDOW file AS (PARTITION BY rank);
