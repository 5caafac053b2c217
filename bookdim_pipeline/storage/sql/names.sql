-- Normalized keys, which are equal for two spellings of one title or author.
CREATE MACRO title_key(x) AS lower(replace(x, '’', ''''));
CREATE MACRO strip_series_suffix(x) AS regexp_replace(title_key(x), ' \([^()]*(#|book )\d[^()]*\)$', '');
CREATE MACRO bare_title_key(x) AS regexp_replace(
    strip_accents(strip_series_suffix(x)).replace('&', 'and'),
    '[^\pL\pN+#]+', '', 'g');
CREATE MACRO author_key(x) AS array_to_string(
    list_sort(regexp_extract_all(lower(strip_accents(coalesce(x, ''))), '[\pL\pN]+')), ' ');

-- Remove the series suffix and the edition notes from a title, and keep its volume number.
-- A title whose note marks a different book, such as a graphic novel or a part, is unchanged.
CREATE MACRO strip_edition_notes(x) AS CASE WHEN NOT regexp_matches(x, '[(\[:;,–—]| - ') THEN x
    WHEN regexp_matches(x, '[(\[][^)\]]*\b(graphic|manga|in-1|omnibus|part \d|abridged|adapt\w+|young readers?)\b') THEN x
    ELSE x
    .regexp_replace('\s*[(\[][^()\[\]]*(#|book )(\d|one|two|three|four|five|six)[^()\[\]]*[)\]]', '', 'g')
    .regexp_replace('\s*[(\[][^()\[\]]*\b(editions?|classics|unabridged|illustrated|annotated|paperback|hardcover|hardback|kindle|audio\w*|large print|library|tie-in|reprint|revised|translat\w+|book club|a novel|vintage|mass market)\b[^()\[\]]*[)\]]', '', 'g')
    .regexp_replace('\s*([:;,–—]| - )\s*(an? (novel|memoir|thriller|novella|biography|mystery|play|romance)|novel|roman|(the |an? )?([\w'']+ ){0,2}(anniversary|revised|updated|expanded|deluxe|special|collector.?s|definitive|illustrated|annotated|unabridged|tie-in|international|\d+(st|nd|rd|th)) edition)$', '')
    END;
CREATE MACRO strip_punctuation(x) AS regexp_replace(strip_accents(x).replace('&', 'and'), '[^\pL\pN+#]+', '', 'g');
CREATE MACRO normalize_work_title(x) AS coalesce(nullif(strip_edition_notes(title_key(x)), ''), title_key(x));
CREATE MACRO work_title_key(x) AS strip_punctuation(normalize_work_title(x));
-- "Sapiens: A Brief History of Humankind" describes Sapiens. "Mistborn: Secret History" is another book.
CREATE MACRO split_subtitle(x) AS regexp_extract(x, '^(.+?)(?:: |; |, or,? | - )(.+)$', ['main', 'sub']);
CREATE MACRO is_descriptive_subtitle(x) AS regexp_matches(x, '^(an?|or|how|why|what|my|on|being|stories|poems|essays)\b|(\S+ ){4}')
    AND NOT regexp_matches(x, '\b(graphic|companion|movie|film|cookbook|journal|workbook|study|guide|sequel|prequel|novella|short story|screenplay|script|adapt\w+|young readers?|coloring|collection|manga|comic|part|volume|vol|book|continues|returns?|trilogy|omnibus)\b|\d$| [-/] ');
CREATE MACRO main_title_key(x) AS CASE WHEN is_descriptive_subtitle(split_subtitle(normalize_work_title(x)).sub)
    THEN strip_punctuation(split_subtitle(normalize_work_title(x)).main) END;
CREATE MACRO strip_article(x) AS regexp_replace(x, '^(the|an?) |, (the|an?)$', '', 'g');

-- Remove a role, a degree, an honorific, and the asterisk that Goodreads appends to its members.
CREATE MACRO normalize_author(x) AS trim(regexp_replace(lower(strip_accents(coalesce(x, ''))),
    '\([^()]*\)|\*|,? \b(jr|sr|ii|iii|ph\.? ?d|m\.?d)\b\.?|^(sir|dr|lord|by)\b\.? ', ' ', 'g'), ' ,');
-- surname_key is the first initial and the surname, with one spelling for Dostoevsky and Dostoyevski.
CREATE MACRO extract_surname(x) AS regexp_extract(regexp_replace(split_part(x, ',', 1), '[''’]', '', 'g'), '(\pL+)\PL*$', 1);
CREATE MACRO extract_initial(x) AS CASE
    WHEN contains(x, ',') AND regexp_full_match(split_part(x, ',', 1), '((de|le|la|du|van|von|der|di) )*\S+')
    THEN trim(split_part(x, ',', 2))[1] ELSE x[1] END;
CREATE MACRO normalize_transliteration(x) AS regexp_replace(translate(x, 'yjw', 'iiv'), '([aeiou])[aeiou]+', '\1', 'g');
CREATE MACRO surname_key(x) AS extract_initial(x) || ' ' || normalize_transliteration(extract_surname(x));
CREATE MACRO is_same_author(a, b) AS author_key(normalize_author(a)) = author_key(normalize_author(b))
    OR surname_key(normalize_author(a)) = surname_key(normalize_author(b));

-- volume_of returns the volume number in a title, in digits: '2', '0.5', or '1-3' for a box set.
CREATE MACRO normalize_volume_number(x) AS coalesce(
    list_position(['one', 'two', 'three', 'four', 'five', 'six', 'seven', 'eight', 'nine', 'ten'], x)::VARCHAR,
    list_position(['i', 'ii', 'iii', 'iv', 'v', 'vi', 'vii', 'viii', 'ix', 'x'], x)::VARCHAR,
    nullif(regexp_replace(x, '^0+(\d)| ', '\1', 'g'), ''));
CREATE MACRO extract_series_key(x) AS nullif(strip_punctuation(strip_article(
    regexp_extract(lower(x), '\(([^()#]*?),? *(?:#|book )\d[^()]*\)$', 1))), '');
CREATE MACRO volume_of(x) AS normalize_volume_number(regexp_extract(lower(x),
    '(?:#|\b(?:vol\.?|volume|book|part|tome|band) ?)(\d+(?:\.\d+)?(?: ?[-–] ?\d+)?|(?:one|two|three|four|five|six|seven|eight|nine|ten|i{1,3}|iv|vi{0,3}|ix|x)\b)', 1));

CREATE MACRO make_edition_id(prefix, book_id, title, author) AS coalesce(prefix || book_id,
    CASE WHEN title IS NOT NULL THEN 'title_' || md5(title_key(title) || '|'
        || CASE WHEN author IS NULL THEN '' ELSE author_key(author) END) END); -- The CASE is for speed.
-- A row's position across all files. No file has 2^40 lines.
CREATE MACRO make_row_position(rank, line) AS (rank::BIGINT << 40) + line;
CREATE MACRO weighted_mode(x, uses) AS arg_min(x, (-uses, x));
-- The key that distinguishes books whose titles differ only in their suffixes.
CREATE MACRO make_volume_key(x) AS coalesce(extract_series_key(x) || ' ' || volume_of(x), volume_of(x));

-- The series in the title suffix, or else the text before the volume number.
CREATE MACRO series_key(x) AS CASE WHEN regexp_matches(x, '(?i)#|\b(vol|volume|book|part|tome|band)\b')
    THEN coalesce(extract_series_key(x), nullif(strip_punctuation(regexp_extract(lower(x),
        '^(.+?)\W+(?:#|\b(?:vol\.?|volume|book|part|tome|band) ?)(?:\d|(?:one|two|three|four|five|[ivx]+)\b)', 1)), '')) END;
-- Books with one key share their fans. Without an author the key is the series, or else the
-- opening words of a long title, as in "Harry Potter and the ...".
CREATE MACRO writer_key(author, title, book_id) AS coalesce(
    nullif(author_key(normalize_author(author)), ''), 'series ' || series_key(title),
    'opening ' || nullif(regexp_extract(lower(title), '^(\pL{4,} \pL{4,}) (?:and the|&|in the) ', 1), ''),
    '#' || book_id);

-- Whether a reader's id reveals no name: a number after an optional letter or generic word, a
-- hexadecimal id, an Amazon customer id, or a pseudonym.
CREATE MACRO is_opaque_id(x) AS regexp_full_match(x,
    '[\da-fA-F-]{16,}|\pL|(\pL|(?i:user|reader|customer|member|reviewer|id))?[-_ ]?\d+|A[A-Z]*\d[A-Z\d]{8,}|A[A-Z\d]{8,}\d[A-Z]*|A[A-Z2-7]{27}|anon_[\da-f]{16}');
-- A Goodreads profile URL is reduced to its number, because the name in it can change.
CREATE MACRO normalize_reader_name(x) AS CASE WHEN contains(x, '/user/show/') THEN regexp_replace(x, '.*(/user/show/\d+).*', '\1')
    WHEN contains(x, '@') THEN lower(x) ELSE x END;
-- Replace anything but an opaque id with a hash that is keyed by the variable `reader_key`.
CREATE MACRO pseudonymize(x) AS CASE WHEN is_opaque_id(x) THEN x
    ELSE 'anon_' || sha256(concat(getvariable('reader_key'), ':') || normalize_reader_name(x))[:16] END;
-- The commonest ids take a fast path, since a ratings file has hundreds of millions of rows.
CREATE MACRO parse_reader_id(x) AS
    CASE WHEN regexp_full_match(x, '[\da-f]{16,}|u?\d+') THEN x ELSE pseudonymize(parse_reader(x)) END;
