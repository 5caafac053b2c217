-- Cardinality of titles and authors. `candidate_rows` has the valid rows of one schema group.
-- Of the `later_rows` that follow each book's first row, `new_values` introduce a new value.

CREATE OR REPLACE TEMP VIEW titles_within_books AS
SELECT coalesce(sum(n - 1), 0) AS later_rows, coalesce(sum(titles - 1), 0) AS new_values
FROM (SELECT count(*) AS n, count(DISTINCT title) AS titles
      FROM candidate_rows WHERE title IS NOT NULL AND book_id IS NOT NULL GROUP BY book_id);

CREATE OR REPLACE TEMP VIEW authors_within_books AS
SELECT coalesce(sum(n - 1), 0) AS later_rows, coalesce(sum(authors - 1), 0) AS new_values
FROM (SELECT count(*) AS n, count(DISTINCT author) AS authors
      FROM candidate_rows WHERE author IS NOT NULL GROUP BY coalesce(book_id, title));

CREATE OR REPLACE TEMP VIEW titles_within_files AS
SELECT count(*) AS rows,
    count(DISTINCT (rank, title)) AS titles,
    count(*) FILTER (uses = 1) AS unique_titles,
    count(*) FILTER (regexp_full_match(lower(title), '(one|two|three|four|five) stars?')) AS default_headlines,
    count(characters) AS reviews,
    count(author) AS authored_rows,
    count(DISTINCT author) AS authors,
    count(DISTINCT (isbn, genres)) AS book_attributes,
    count(DISTINCT (rank, user_id)) FILTER (user_id IS NOT NULL) AS readers
FROM (SELECT rank, title, author, user_id, isbn, genres, characters,
        count(*) OVER (PARTITION BY title) AS uses
      FROM candidate_rows);
