-- Defines the editions and books tables. `cluster_members` has a row for each unit that was merged
-- with another: the `lead` unit, whose title the work takes, and the `reason` for the merge.

CREATE OR REPLACE TEMP VIEW all_editions AS
SELECT g.* REPLACE (coalesce(lead, book_id) AS book_id, coalesce(g.title, edition_id) AS title,
        CASE WHEN regexp_matches(g.title, '[(\[:;,–—]| - ') THEN work_title_key(g.title) ELSE title_key END AS title_key),
    coalesce(g.title_key, bare_title_key(edition_id)) AS search_title,
    bare_title_key(coalesce(author, '')) AS search_author,
    CASE WHEN reason IS NOT NULL THEN reason
        WHEN edition_id = best_edition THEN NULL
        WHEN work_id IS NOT NULL THEN 'work id' ELSE 'title and author' END AS joined_by
FROM edition_units g
JOIN (SELECT book_id, best_edition FROM units) USING (book_id)
LEFT JOIN cluster_members USING (book_id);

-- A work prefers the values of the edition with the lowest `priority`.
CREATE OR REPLACE TEMP TABLE work_editions AS
SELECT edition_id, coalesce(lead, book_id) AS book_id, title, genres,
    row_number() OVER (PARTITION BY coalesce(lead, book_id) ORDER BY coalesce(member_rank, 0),
        edition_id <> best_edition, ratings_count DESC NULLS LAST, uses DESC, edition_id) AS priority
FROM edition_units
JOIN (SELECT book_id, best_edition FROM units) USING (book_id)
LEFT JOIN cluster_members USING (book_id);

-- The genres of all editions, for the works whose editions differ in them.
CREATE OR REPLACE TEMP VIEW merged_genres AS
SELECT book_id, concatenate_lists(genres, priority) AS edition_genres
FROM work_editions SEMI JOIN (
    SELECT book_id FROM work_editions WHERE len(genres) > 0
    GROUP BY book_id HAVING min(hash(genres)) <> max(hash(genres))) USING (book_id)
GROUP BY book_id;

-- A work takes its title from its lead unit, and its year from its earliest edition.
CREATE OR REPLACE TEMP VIEW work_attributes AS
SELECT coalesce(lead, book_id) AS book_id,
    coalesce(arg_min(title, position), arg_min(best_edition, position)) AS title,
    arg_min(author, position) AS author,
    coalesce(arg_min(genres, position) FILTER (len(genres) > 0), []) AS genres,
    arg_min(genres[1], position) AS genre,
    coalesce(min(work_year), min(year)) AS year,
    arg_min(language, position) AS language,
    arg_min(average_rating, position) AS average_rating,
    max(ratings_count) AS ratings_count, -- each duplicate carries the whole work's count
    sum(n) AS n_editions
FROM (SELECT *, coalesce(member_rank, 0) AS position FROM units LEFT JOIN cluster_members USING (book_id))
JOIN (SELECT book_id, count(*) AS n FROM edition_units GROUP BY book_id) USING (book_id)
GROUP BY 1;

CREATE OR REPLACE TEMP TABLE all_books AS
SELECT w.* REPLACE (CASE WHEN edition_genres IS NULL THEN genres
    ELSE deduplicate_list(list_concat(genres, edition_genres)) END AS genres)
FROM work_attributes w LEFT JOIN merged_genres USING (book_id);
