-- Finds the exports in `export_rows` that belong to one reader: most books of the smaller export are
-- in the other with the same date added, and most of those have the same stars.

CREATE OR REPLACE TEMP VIEW same_reader_exports AS
WITH entries AS MATERIALIZED (SELECT rank, edition_id, date, max(stars) AS stars FROM export_rows GROUP BY ALL),
    -- Modification times change when files are copied, so the latest date added decides which is newer.
    exports AS (
        SELECT rank, count(*) AS entry_count, (coalesce(max(date), 0), count(*), rank) AS recency
        FROM entries GROUP BY rank),
    -- A book that many readers added on one day, as a club does, is no evidence.
    rare_entries AS (FROM entries WHERE date IS NOT NULL QUALIFY count(*) OVER (PARTITION BY edition_id, date) <= 4),
    pairs AS (
        SELECT a.rank AS older_rank, b.rank AS newer_rank, count(*) AS shared_count,
            count(DISTINCT date) AS date_count, avg((a.stars = b.stars)::INTEGER) AS agreement
        FROM rare_entries a JOIN rare_entries b USING (edition_id, date)
        WHERE a.rank <> b.rank GROUP BY ALL)
SELECT older_rank, arg_max(newer_rank, newer.recency) AS newer_rank
FROM pairs
JOIN exports older ON older.rank = older_rank
JOIN exports newer ON newer.rank = newer_rank
WHERE older.recency < newer.recency
    AND shared_count >= greatest(2, least(older.entry_count, newer.entry_count) / 2)
    AND CASE WHEN date_count >= 3 THEN coalesce(agreement, 1) >= 0.6 ELSE agreement >= 0.8 END
GROUP BY older_rank;
