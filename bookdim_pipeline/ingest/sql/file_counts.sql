-- Counts of rows, invalid rows and date orders per file. `all_rows` has every file's parsed rows.

CREATE OR REPLACE TEMP VIEW file_counts AS
SELECT rank, count(*) AS rows, count(problem) AS bad_rows,
    count(coalesce(problem, rating_problem)) AS invalid_rows,
    count(*) FILTER (date_month_first = -1) AS day_first_rows,
    count(*) FILTER (date_month_first > 0 AND date IS NULL) AS month_first_rows,
    count(*) FILTER (date_month_first > 0 AND date_month_first <> date) AS ambiguous_date_rows
FROM all_rows
GROUP BY rank;
