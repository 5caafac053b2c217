-- Parsers for the cells that say what a book is about.

-- Tags are staged as text. content.sql parses only those of the row that it selects for a work.
CREATE OR REPLACE TEMP MACRO discard_empty_list(x) AS CASE WHEN NOT is_placeholder(x) AND x NOT IN ('[]', '{}') THEN x END;

-- Amazon stores a description as a list of paragraphs.
CREATE OR REPLACE TEMP MACRO join_description_list(x) AS CASE WHEN regexp_matches(x, '^\[\s*["''\]]')
    THEN nullif(coalesce(array_to_string(coalesce(
        try(from_json(x, '["VARCHAR"]')), TRY_CAST(x AS VARCHAR[]), [x]), chr(10) || chr(10)), ''), '')
    ELSE x END;
CREATE OR REPLACE TEMP MACRO parse_description(x) AS CASE WHEN NOT is_placeholder(x) THEN join_description_list(x) END;

CREATE OR REPLACE TEMP MACRO parse_series_name(x) AS parse_name(discard_empty_list(x));
