-- Ranks the view `candidates` by `rank_score`, and defines `gem_list` with the rows that pass the filters,
-- in the order of `score`. Ranks are computed before filtering. The variables are `row_limit` and `per_genre`, which may be NULL.

-- Only a few columns are sorted, because sorting a million wide rows takes seconds.
CREATE TEMP TABLE selected_ranks AS
FROM (SELECT book_id, genre, passes_filters, score,
        row_number() OVER (ORDER BY rank_score DESC, book_id) AS overall_rank,
        CASE WHEN genre IS NOT NULL
            THEN row_number() OVER (PARTITION BY genre ORDER BY rank_score DESC, book_id) END AS genre_rank
      FROM candidates)
WHERE passes_filters
QUALIFY row_number() OVER (PARTITION BY genre ORDER BY score DESC, book_id)
    <= coalesce(getvariable('per_genre'), getvariable('row_limit'))
ORDER BY CASE WHEN getvariable('per_genre') IS NOT NULL THEN genre END, score DESC, book_id
LIMIT getvariable('row_limit');

CREATE TEMP TABLE selected_books AS
SELECT candidates.*, overall_rank, genre_rank FROM candidates JOIN selected_ranks USING (book_id);

CREATE TEMP VIEW comparables AS
SELECT s.book_id, list(a.title ORDER BY s.rank)[:3] AS comparable_titles
FROM similar_books s SEMI JOIN selected_books USING (book_id) JOIN book_appeal a ON a.book_id = s.similar_id
WHERE basis <> 'reviews'
GROUP BY s.book_id;

CREATE TEMP VIEW gem_list AS
SELECT overall_rank AS rank, book_id, title, author, year, genre, genre_rank, times_rated, n_ratings, appeal,
    appeal_low, appeal_high, like_count, mean_stars, audience_appeal,
    coalesce(audience_loves, []) AS audience_loves,
    coalesce(comparable_titles, []) AS comparable_titles
FROM selected_books LEFT JOIN comparables USING (book_id)
ORDER BY CASE WHEN getvariable('per_genre') IS NOT NULL THEN genre END, score DESC, book_id;
