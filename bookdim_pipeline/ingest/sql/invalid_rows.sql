-- `unparsed_rows` has the rows that the CSV parser rejected, and `parsed_rows` the parsed rows.

-- Parsed rows are numbered consecutively, so each is offset by the unparsed rows above it.
CREATE OR REPLACE TEMP VIEW unparsed_rows_above AS
SELECT rank, line - n + 1 AS line, max(n) AS n
FROM (SELECT DISTINCT rank, line, dense_rank() OVER (PARTITION BY rank ORDER BY line) AS n FROM unparsed_rows)
GROUP BY ALL;

CREATE OR REPLACE TEMP TABLE flaws AS
SELECT rank, line, problem AS reason FROM unparsed_rows
UNION ALL
SELECT a.rank, a.line + coalesce(n, 0), coalesce(problem, rating_problem || '; the review is kept')
FROM (FROM parsed_rows WHERE coalesce(problem, rating_problem) IS NOT NULL) a
ASOF LEFT JOIN unparsed_rows_above r ON a.rank = r.rank AND a.line >= r.line;
