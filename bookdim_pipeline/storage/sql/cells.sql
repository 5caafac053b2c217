-- Macros that parse the text of a cell into a typed value.

-- Trim only padded cells, and each end separately: a single pattern would scan a whole review.
CREATE MACRO trim_cell(x) AS CASE
    WHEN x >= '!' AND NOT (starts_with(x, chr(160)) OR ends_with(x, ' ') OR ends_with(x, chr(10))
        OR ends_with(x, chr(13)) OR ends_with(x, chr(9)) OR ends_with(x, chr(160))) THEN x
    WHEN x <> '' THEN nullif(x.regexp_replace('^[\s\x{A0}]+', '').regexp_replace('[\s\x{A0}]+$', ''), '') END;

-- What programs, spreadsheets and people write for a missing value.
CREATE MACRO is_placeholder(x) AS CASE WHEN strlen(x) <= 9 THEN lower(x) IN (
    'nan', 'null', 'none', 'n/a', 'na', '<na>', '\n', 'undefined', 'unknown', '-', '--', '–', '—', '?',
    '[]', '#n/a', '#div/0!', '#value!', '#ref!', '#name?') ELSE false END;

-- The strings of a JSON or Python list; NULL if `x` is anything else.
CREATE MACRO parse_string_list(x) AS coalesce(
    try(from_json(x, '["VARCHAR"]')),
    CASE WHEN regexp_full_match(x, '\[(\s*(''([^''\\]|\\.)*''|"([^"\\]|\\.)*")\s*,?)+\s*\]')
        THEN list_transform(regexp_extract_all(x, '''([^''\\]|\\.)*''|"([^"\\]|\\.)*"'),
            lambda item: item[2:-2].replace('\n', chr(10)).regexp_replace('\\(xa0|[rt])', ' ', 'g')
                .regexp_replace('\\([''"\\])', '\1', 'g')) END);

-- A list of paragraphs is joined.
CREATE MACRO parse_review_text(x) AS CASE
    WHEN ascii(x) = 91 AND regexp_matches(x, '^\[\s*["'']')
        THEN trim_cell(coalesce(array_to_string(parse_string_list(x), chr(10) || chr(10)), x))
    WHEN strlen(x) > 24 THEN x
    WHEN NOT is_placeholder(x) AND NOT regexp_full_match(lower(x),
        'no (review|text|comment)( text)?( found| available| provided)?\.?|\[(deleted|removed)\]') THEN x END;

-- Spreadsheets write the id 7 as 7.0, and escape 007 as ="007".
CREATE MACRO parse_id(x) AS CASE
    WHEN ends_with(x, '.0') THEN regexp_replace(x, '^(\d+)\.0$', '\1')
    WHEN starts_with(x, '="') THEN nullif(trim(x, '="'), '')
    WHEN ascii(x) BETWEEN 48 AND 57 OR NOT is_placeholder(x) THEN x END;

CREATE MACRO parse_reader(x) AS CASE
    WHEN strlen(x) < 7 OR lower(x) NOT IN ('anonymous', 'unknown', 'amazon customer', 'a customer',
        'kindle customer', 'deleted user', '[deleted]') THEN parse_id(x) END;

CREATE MACRO normalize_whitespace(x) AS CASE WHEN NOT regexp_matches(x, '[^ -~]|  ') THEN x
    ELSE nullif(trim(regexp_replace(nfc_normalize(x), '[\s\pZ\p{Cc}]+', ' ', 'g')), '') END;
CREATE MACRO parse_name(x) AS CASE WHEN NOT is_placeholder(x) THEN normalize_whitespace(x) END;
-- Books by "Anonymous" or "Various" do not share an author. The test of the first letter is for speed.
CREATE MACRO parse_author(x) AS CASE WHEN strlen(x) > 9 AND (ascii(x) | 32) NOT IN (ascii('a'), ascii('n'), ascii('u'), ascii('v'))
    THEN normalize_whitespace(x) WHEN NOT regexp_full_match(x,
    '(?i)(\W*(unknown|anonymous|anon|various|no author|not available)\b(\W+authors?)?)+\W*|authors?\W+(unknown|various)')
    THEN parse_name(x) END;
-- A book may be called Null or Nan; programs write a missing value in another letter case.
CREATE MACRO parse_title(x) AS CASE WHEN x NOT IN ('nan', 'NaN', 'NULL', '<NA>') THEN normalize_whitespace(x) END;

-- Identifies a review duplicated under two editions. Short texts can be equal by chance.
CREATE MACRO hash_long_text(x) AS CASE WHEN strlen(x) >= 60 THEN hash(x) END;

CREATE MACRO parse_number(x) AS TRY_CAST(replace(x, ',', '.') AS DOUBLE);

CREATE MACRO parse_count(x) AS TRY_CAST(regexp_replace(x, '\.0$|[,. \x{A0}]', '', 'g') AS BIGINT);

CREATE MACRO parse_year(x) AS TRY_CAST(regexp_extract(x, '-?[1-9]\d{2,3}') AS INTEGER);

CREATE MACRO parse_flag(x) AS lower(x) IN ('true', '1', '1.0', 'yes', 'y');

-- NULL is no rating, and NaN one that cannot be read. A like is 5 out of 5, and a dislike 1.
CREATE MACRO parse_rating_text(x) AS coalesce(
    parse_number(regexp_extract(x,
        '^(?:rat(?:ed|ing):? )?(\d+(?:[.,]\d+)?) ?(?:(?:/|out of|of|von|sur|de) ?[1-9]\d*(?:[.,]0)?)? ?(?:stars?|sternen?|étoiles?|estrellas?|[★⭐🌟]\x{FE0F}?)?$', 1)),
    (list_position(['did not like it', 'it was ok', 'liked it', 'really liked it', 'it was amazing',
        'one', 'two', 'three', 'four', 'five', '很差', '较差', '还行', '推荐', '力荐'],
        regexp_replace(x, ' stars?$', '')) - 1) % 5 + 1,
    CASE WHEN regexp_full_match(x, 'liked?|(thumbs? )?up|yes|true|recommended|positive|👍') THEN 5
        WHEN regexp_full_match(x, 'disliked?|(thumbs? )?down|no|false|not recommended|negative|👎') THEN 1 END,
    CASE WHEN regexp_full_match(x, '([★⭐🌟*]\x{FE0F}? ?)+½?[☆ ]*|\d ?½')
        THEN coalesce(TRY_CAST(x[1] AS INTEGER), len(regexp_extract_all(x, '[★⭐🌟*]')))
            + 0.5 * contains(x, '½')::INTEGER END);
CREATE MACRO parse_rating(x) AS CASE
    WHEN isfinite(TRY_CAST(x AS DOUBLE)) THEN TRY_CAST(x AS DOUBLE)
    WHEN x IS NULL OR is_placeholder(x) OR regexp_full_match(lower(x),
        '.*have any rating|(invalid|no) rating|(not |un)(rated|read)|dnf|(did not|didn.t) (finish|read)|absent|x|☆+') THEN NULL
    ELSE coalesce(parse_rating_text(translate(lower(x), '０１２３４５６７８９．', '0123456789.')), 'nan'::DOUBLE) END;

-- The text of a non-numeric rating, for error messages.
CREATE MACRO extract_non_numeric_text(x) AS CASE WHEN NOT coalesce(isfinite(TRY_CAST(x AS DOUBLE)), false) THEN x[:40] END;

-- The 10 of "8/10", and the 5 that words and ★ imply.
CREATE MACRO parse_rating_maximum(x) AS CASE WHEN strlen(x) > 1 AND parse_number(x) IS NULL THEN coalesce(
    parse_number(regexp_extract(lower(x), '(?:/|of|von|sur|de) ?(\d+)', 1)),
    CASE WHEN NOT regexp_matches(x, '[\d０-９]') THEN 5 END) END;

-- Seconds since 1970. `numeric_formats` lists the formats of a date such as 01/02/2024.
CREATE MACRO parse_timestamp(x, numeric_formats) AS CASE WHEN x IS NOT NULL THEN CAST(coalesce(
    CASE WHEN regexp_full_match(x, '\d{9,13}(\.\d+)?')
        THEN x::DOUBLE / CASE WHEN x::DOUBLE > 1e11 THEN 1000 ELSE 1 END END,
    CASE WHEN regexp_full_match(x, '[2-6]\d{4}(\.\d+)?') THEN (x::DOUBLE - 25569) * 86400 END,
    epoch(try_strptime(x, '%a %b %d %H:%M:%S %z %Y')),
    epoch(try_strptime(regexp_extract(x, '^\d\d?[-/.]\d\d?[-/.]\d{2,4}'), numeric_formats)),
    epoch(TRY_CAST(x AS TIMESTAMP)),
    epoch(try_strptime(x, ['%b %d, %Y', '%B %d, %Y', '%d %b %Y', '%d %B %Y', '%d-%b-%y',
        '%d-%b-%Y', '%Y%m%d', '%Y.%m.%d', '%Y-%m-%d %H:%M']))) AS BIGINT) END;
CREATE MACRO parse_day_first(x) AS
    parse_timestamp(x, ['%d/%m/%y', '%d/%m/%Y', '%d.%m.%y', '%d.%m.%Y', '%d-%m-%y', '%d-%m-%Y']);
CREATE MACRO parse_month_first(x) AS CASE WHEN regexp_matches(x, '^\d\d?[-/]\d\d?[-/]') THEN
    coalesce(parse_timestamp(x, ['%m/%d/%y', '%m/%d/%Y', '%m-%d-%y', '%m-%d-%Y']), -1) END;

-- ISBN-13 digits 4 to 12, which an ISBN-10 shares. Lost leading zeros are restored.
CREATE MACRO extract_isbn_core(digits) AS CASE
    WHEN regexp_full_match(digits, '978\d{10}') THEN digits[4:12]
    WHEN regexp_full_match(digits, '979\d{10}') THEN digits
    WHEN regexp_full_match(digits, '\d{6,9}[\dX]') THEN lpad(digits, 10, '0')[1:9] END;
CREATE MACRO parse_isbn(x) AS extract_isbn_core(upper(regexp_replace(parse_id(x), '[- \[\]]', '', 'g')));
-- An ISBN as a book's id: the same in ten digits, in thirteen, or with its zeros lost.
CREATE MACRO append_check_digit(core) AS CASE WHEN length(core) = 9 THEN core || '0123456789X'[
    list_sum(list_transform(range(1, 10), lambda n: n * core[n]::INTEGER))::INTEGER % 11 + 1] ELSE core END;
CREATE MACRO parse_isbn_id(x) AS CASE
    WHEN regexp_full_match(x, '\d{9}[\dX]') THEN x
    WHEN regexp_full_match(parse_id(x), '\d{6,9}[\dXx]') THEN lpad(upper(parse_id(x)), 10, '0')
    ELSE coalesce(append_check_digit(parse_isbn(x)), upper(x)) END;

-- A JSON list, a Python list, or names between separators.
CREATE MACRO split_list(x) AS list_filter(
    list_transform(coalesce(CASE WHEN starts_with(x, '["') THEN try(from_json(x, '["VARCHAR"]')) END::VARCHAR[],
        CASE WHEN starts_with(x, '[''') OR starts_with(x, '["') THEN regexp_extract_all(x, '''[^'']*''|"[^"]*"') END,
        string_split_regex(x, '[,;|]')), lambda name: trim(name, '[]''" ')),
    lambda name: name <> '');

-- Most votes first; a tie goes to the first key.
CREATE MACRO parse_genres(x) AS list_transform(CASE WHEN starts_with(x, '{')
    THEN list_transform(list_sort(list_transform(
        map_entries(try(from_json(x, '"MAP(VARCHAR, DOUBLE)"'))),
        lambda entry, ordinal: (-entry.value, ordinal, entry.key))), lambda ranked: ranked[3])
    ELSE split_list(x) END, lambda name: lower(parse_name(name))).list_filter(lambda name: name IS NOT NULL);
-- The genres of several cells as one JSON list, in order and without duplicates.
CREATE MACRO remove_duplicates(items) AS list_filter(items, lambda item, ordinal: list_position(items, item) = ordinal);
CREATE MACRO merge_genres(cells) AS
    to_json(remove_duplicates(flatten(list_transform(cells, lambda text: parse_genres(trim_cell(text))))))::VARCHAR;

CREATE MACRO unescape_html(x) AS CASE WHEN contains(x, '&') THEN
    x.replace('&quot;', '"').replace('&#34;', '"').replace('&#39;', '''').replace('&apos;', '''')
     .replace('&lt;', '<').replace('&gt;', '>').replace('&amp;', '&') ELSE x END;

CREATE MACRO join_sentences(x) AS coalesce(
    try(array_to_string(json_extract_string(x, '$[*][1]'), ' ')),
    regexp_replace(x, '^\[\[[01], [''"]|[''"]\], \[[01], [''"]|[''"]\]\]$', ' ', 'g'));
CREATE MACRO has_flagged_sentence(x) AS regexp_matches(x, '\[\s*(1|true)\s*,\s*[''"]');

-- A whole cell in quotes, in a file whose quotes are otherwise text.
CREATE MACRO remove_quotes(x) AS CASE WHEN starts_with(x, '"') AND regexp_full_match(x, '"([^"]|"")*"')
    THEN replace(x[2:-2], '""', '"') ELSE x END;

-- DuckDB's parser would run out of stack on a record that opens thousands of levels.
CREATE MACRO is_too_deep(x) AS CASE WHEN contains(x, ']]') OR contains(x, '}}') OR contains(x, '}]')
    THEN regexp_matches(x, '((\[|\{\s*"[^"]*"\s*:)\s*){33}') ELSE false END;
CREATE MACRO extract_json_cells(x, paths) AS CASE WHEN NOT is_too_deep(x) AND CASE WHEN starts_with(x, '{') THEN true ELSE regexp_matches(x, '^\s*\{') END
    THEN coalesce(try(json_extract_string(x, paths)),
        -- Remove lone surrogates, which a truncated emoji leaves, to keep the review.
        try(json_extract_string(regexp_replace(x, '\\u[dD][89a-fA-F]\w\w', '', 'g'), paths))) END;
CREATE MACRO describe_json_error(x) AS CASE WHEN is_too_deep(x) THEN 'it is nested deeper than 32 levels'
    ELSE 'it is not a JSON object' END;

-- Amazon's lists of categories, flat or nested, without the store names common to all books.
CREATE MACRO parse_amazon_genres(x) AS try(to_json(list_filter(
    list_transform(coalesce(nullif(json_extract_string(x, '$[*][*]'), []), json_extract_string(x, '$[*]')),
        lambda name: unescape_html(name)),
    lambda name: name NOT IN ('Books', 'Kindle Store', 'Kindle eBooks', 'Kindle Short Reads', 'Audible Books & Originals', '[]')))::VARCHAR);
-- "by Ann Lee (Author), Bo Ray (Illustrator)  Format: Kindle Edition"
CREATE MACRO parse_amazon_author(x) AS
    unescape_html(regexp_replace(x, '^(Visit Amazon.s|by)\s+|(?s:\s*(\(|,|Format:).*| Page)$', '', 'g'));

CREATE MACRO convert_to_timestamp(seconds) AS CASE WHEN abs(seconds) < 1e11 THEN epoch_ms(seconds * 1000) END;

CREATE MACRO normalize_line_endings(x) AS
    CASE WHEN contains(x, chr(13)) THEN regexp_replace(x, '\r\n?', chr(10), 'g') ELSE x END;
