-- Selects each work's description, tags and series from `content_rows`, which have an `edition_id`.
-- Rows are ranked on narrow columns and then fetched from `staged_rows` by position, so that no text is
-- sorted. Also reads edition_priorities, unnumbered_books, tag_lookup and series_lookup.

CREATE OR REPLACE TEMP VIEW ranked_content AS
FROM content_rows JOIN edition_priorities USING (edition_id);

-- A list of {name, count} objects, a {name: count} object, or a list of names without counts.
CREATE OR REPLACE TEMP MACRO parse_tags(x) AS CASE
    WHEN regexp_matches(x, '^\[\s*\{') THEN coalesce(
        try(from_json(x, '[{"name": "VARCHAR", "count": "BIGINT"}]')),
        TRY_CAST(x AS STRUCT(name VARCHAR, count BIGINT)[]))
    WHEN starts_with(x, '{') THEN list_transform(
        map_entries(try(from_json(replace(x, '''', '"'), '"MAP(VARCHAR, BIGINT)"'))),
        lambda entry: {name: entry.key, count: entry.value})
    ELSE list_transform(split_list(x), lambda name: {name: name, count: NULL::BIGINT}) END;

-- Other tables than catalogues can have many rows for a book. A tag without a count scores 1 a row.
-- A site repeats a work's counts under each edition, so given counts are never added.
CREATE OR REPLACE TEMP TABLE aggregated_tags AS
WITH cells AS (
        SELECT book_id, tags, value AS tag_name, max(tag_count) AS tag_count, count(*) AS row_count,
            min(make_row_position(rank, line)) AS position
        FROM ranked_content LEFT JOIN tag_lookup USING (tag_id)
        WHERE NOT is_catalogue AND coalesce(tags, value) IS NOT NULL GROUP BY ALL),
    entries AS (
        SELECT *, unnest(row_tags) AS tag, generate_subscripts(row_tags, 1) AS tag_index
        FROM (SELECT * EXCLUDE (tags), CASE WHEN tags IS NULL THEN [{name: tag_name, count: tag_count}]
            ELSE parse_tags(tags) END AS row_tags FROM cells))
SELECT book_id, lower(trim(tag.name)) AS name,
    coalesce(max(coalesce(tag.count, tag_count)), sum(row_count))::BIGINT AS count,
    min((position, tag_index)) AS first_position
FROM entries WHERE tag.name <> '' GROUP BY ALL HAVING count > 0;

-- A series cell may end in the position: "Dune #2", "Dune, Book 2", "(Dune #2)" or "Dune [2]".
CREATE OR REPLACE TEMP MACRO split_series(x) AS regexp_extract(x,
    '^\(?(.+?)[ ,;:(]*(?:# ?|\[|\b(?i:book|vol\.?|volume) )(\d+(?:\.\d+)?)( ?[-–] ?#?\d)?', ['name', 'position', 'range']);

-- A series column outranks a title suffix, which outranks a series id.
CREATE OR REPLACE TEMP TABLE book_series AS
WITH cells AS (
        SELECT book_id, 0 AS evidence, priority, rank, line, series AS text, series_position, NULL AS series_id
        FROM ranked_content WHERE series IS NOT NULL
        UNION ALL
        SELECT book_id, 1, priority, 0, 0, suffix, NULL, NULL
        FROM (SELECT *, regexp_extract(title, '\(((?:[^()]|\([^()]*\))+)\)$', 1) AS suffix FROM edition_priorities WHERE ends_with(title, ')'))
        WHERE split_series(suffix).name <> ''
        UNION ALL
        SELECT book_id, 2, priority, rank, line, NULL, series_position, series_id
        FROM ranked_content WHERE series_id IS NOT NULL),
    parsed AS MATERIALIZED (
        SELECT book_id, (evidence, priority, -rank, line) AS sort_key, series_id, coalesce(nullif(parts.name, ''), text) AS series,
            coalesce(series_position, CASE WHEN parts.range = '' THEN TRY_CAST(parts.position AS DOUBLE) END) AS series_position
        FROM (SELECT *, split_series(text) AS parts FROM cells))
SELECT book_id, arg_min(series, sort_key) AS series, arg_min(series_position, sort_key) AS series_position,
    arg_min(series_id, sort_key) AS series_id
FROM parsed GROUP BY book_id;

-- A series id takes its name from the series file, else from its other volumes, else it is the name.
CREATE OR REPLACE TEMP TABLE numbered_books AS
SELECT b.*, coalesce(series, series_lookup.value, sibling_name, series_id) AS series, series_position,
    row_number() OVER (ORDER BY book_id) - 1 AS book_index
FROM unnumbered_books b
LEFT JOIN book_series USING (book_id)
LEFT JOIN series_lookup USING (series_id)
LEFT JOIN (SELECT series_id, min(series) AS sibling_name FROM book_series GROUP BY series_id) USING (series_id)
ORDER BY book_index;

CREATE OR REPLACE TEMP TABLE content_positions AS
SELECT book_index, rank, line, description_order = 1 AND has_description AS gives_description,
    tags_order = 1 AND has_tags AS gives_tags
FROM (SELECT *,
            row_number() OVER (PARTITION BY book_id ORDER BY has_description DESC, priority, rank DESC, line) AS description_order,
            row_number() OVER (PARTITION BY book_id ORDER BY has_tags DESC, priority, rank DESC, line) AS tags_order
      FROM (SELECT book_id, priority, rank, line, description IS NOT NULL AS has_description,
                  is_catalogue AND tags IS NOT NULL AND is_aggregated IS NULL AS has_tags
            FROM ranked_content
            LEFT JOIN (SELECT DISTINCT book_id, true AS is_aggregated FROM aggregated_tags) USING (book_id))
      WHERE has_description OR has_tags)
JOIN numbered_books USING (book_id)
WHERE gives_description OR gives_tags;

-- A book has two rows if its description and its tags come from different rows.
CREATE OR REPLACE TEMP VIEW book_content AS
WITH selected AS (
    SELECT book_index, CASE WHEN gives_description THEN description END AS description,
        CASE WHEN gives_tags THEN parse_tags(tags) END AS entries
    FROM staged_rows JOIN content_positions USING (rank, line)
    UNION ALL
    SELECT book_index, NULL, list({name: name, count: count} ORDER BY first_position)
    FROM aggregated_tags JOIN numbered_books USING (book_id) GROUP BY book_index)
SELECT book_index, description, list_transform(top_entries, lambda tag: lower(trim(tag.name))) AS tags,
    list_transform(top_entries, lambda tag: coalesce(tag.count, 1)) AS tag_counts
FROM (SELECT book_index, description, list_filter(list_select(entries, list_grade_up(
            list_transform(entries, lambda tag: -coalesce(tag.count, 1)))[:getvariable('max_tags')]),
        lambda tag: tag.name <> '') AS top_entries FROM selected);
