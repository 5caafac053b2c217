import csv
import gzip
import io
import json
import lzma

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline_tests.helpers import (
    REVIEW,
    ingest_files,
    read_frame,
    read_row_counts,
    write_csv,
    write_file,
)

HEADER = ["title", "author", "user_id", "rating", "review_text"]
ROWS = [
    ["Café Noir", "Zoë Brûlé", "007", 4.5, f'{REVIEW} She said "no"; it’s – fine.'],
    ["Café Noir", "Zoë Brûlé", "8", 2, "Two\nlines"],
    ["1984", "Lee, Ann", "007", 5, "Short"],
]


def format_csv(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return stream.getvalue()


def build_frame(rows):
    return pd.DataFrame(rows[1:], columns=rows[0])


def build_workbook(rows):
    stream = io.BytesIO()
    with pd.ExcelWriter(stream) as writer:
        pd.DataFrame([["Notes"]]).to_excel(writer, sheet_name="About", header=False, index=False)
        build_frame(rows).to_excel(writer, startrow=2, startcol=1, index=False)
    return stream.getvalue()


def use_decimal_commas(rows):
    return [[str(c).replace(".", ",") if isinstance(c, float) else c for c in row] for row in rows]


ALIASES = dict(
    zip(HEADER, ["Book Title", "AUTHOR", "Reviewer_ID", "Stars", "Comments"], strict=True)
)
SERIALIZERS = {
    "tabs.tsv": lambda rows: format_csv(rows, delimiter="\t"),
    "pipes.txt": lambda rows: format_csv(rows, delimiter="|"),
    "semicolons-and-decimal-commas.csv": lambda rows: format_csv(
        use_decimal_commas(rows), delimiter=";"
    ),
    "bom.csv": lambda rows: format_csv(rows).encode("utf-8-sig"),
    "utf16.csv": lambda rows: format_csv(rows, delimiter="\t").encode("utf-16"),
    "utf16-big-endian.csv": lambda rows: ("\ufeff" + format_csv(rows)).encode("utf-16-be"),
    "windows.csv": lambda rows: format_csv(rows).encode("cp1252"),
    "crlf.csv": lambda rows: format_csv(rows).replace("\n", "\r\n"),
    "cr.csv": lambda rows: format_csv(rows).replace("\n", "\r"),
    "blank-rows.csv": lambda rows: format_csv([[], rows[0], [], rows[1], [""] * 5, *rows[2:], []]),
    "title.csv": lambda rows: 'Reviews\nExported "today", by me\n\n' + format_csv(rows),
    "bracketed-title.csv": lambda rows: "[Export]\n" + format_csv(rows),
    "sep-line.csv": lambda rows: "sep=;\n" + format_csv(rows, delimiter=";"),
    "padded.csv": lambda rows: format_csv([[f" {cell} " for cell in row] for row in rows]),
    "padded-outside-quotes.csv": lambda rows: format_csv(rows, quoting=csv.QUOTE_ALL).replace(
        '","', '" , "'
    ),
    "usual-names.csv": lambda rows: format_csv([[ALIASES[name] for name in rows[0]], *rows[1:]]),
    "header-again.csv": lambda rows: format_csv([*rows[:2], rows[0], *rows[2:]]),
    "trailing-separators.csv": lambda rows: format_csv([[*row, ""] for row in rows]),
    "no-last-newline.csv": lambda rows: format_csv(rows).rstrip(),
    "index.csv": lambda rows: build_frame(rows).to_csv(),
    "zipped.csv.gz": lambda rows: gzip.compress(format_csv(rows).encode()),
    "zipped.csv.xz": lambda rows: lzma.compress(format_csv(rows).encode()),
    "lines.jsonl": lambda rows: build_frame(rows).to_json(orient="records", lines=True),
    "array.json": lambda rows: build_frame(rows).to_json(orient="records", indent=2),
    "wrapped.json": lambda rows: json.dumps({"n": 3, "rows": build_frame(rows).to_dict("records")}),
    "table.parquet": lambda rows: build_frame(rows).to_parquet(),
    "sheet.xlsx": build_workbook,
}


def read_tables(data_directory):
    return [
        sorted(read_frame(data_directory, name)[columns].values.tolist())
        for name, columns in (
            ("books", ["book_id", "title", "author"]),
            ("ratings", ["book_id", "user_id", "rating"]),
            ("raw_reviews", ["book_id", "user_id", "rating", "review_text"]),
            ("rejected_rows", ["reason"]),
        )
    ]


@pytest.fixture(scope="module", params=[5, 4], ids=["reviews", "ratings"])
def reference(request, tmp_path_factory):
    rows = [row[: request.param] for row in [HEADER, *ROWS]]
    path = tmp_path_factory.mktemp("reference")
    tables = read_tables(ingest_files(path, write_file(path / "clean.csv", format_csv(rows))))
    assert [len(part) for part in tables] == [2, 3, 3 * (request.param == 5), 0]
    return rows, tables


@pytest.mark.parametrize("name", SERIALIZERS)
def test_file_format_variants_match_the_reference_csv(tmp_path, reference, name):
    rows, expected = reference
    assert (
        read_tables(ingest_files(tmp_path, write_file(tmp_path / name, SERIALIZERS[name](rows))))
        == expected
    )


def test_windows_1252_byte_after_the_sample_is_decoded(tmp_path):
    csv_text = "title,review\n" + f"A,{'x' * 5000}\n" * 1000 + "Café,it’s\n"
    books = read_frame(
        ingest_files(tmp_path, write_file(tmp_path / "r.csv", csv_text.encode("cp1252"))), "books"
    )
    assert sorted(books["title"]) == ["A", "Café"]


def ingest_ratings(tmp_path, values, **options):
    rows = [["title", "user_id", "rating"], *(["A", n, value] for n, value in enumerate(values))]
    data_directory = ingest_files(tmp_path, write_csv(tmp_path / "r.csv", rows), **options)
    return read_frame(data_directory, "ratings").sort_values("user_id")[
        "rating"
    ].tolist(), read_frame(data_directory, "rejected_rows")


def test_out_of_range_rating_is_rejected_with_its_line_number(tmp_path):
    valid_ratings, rejected_rows = ingest_ratings(tmp_path, [1, 1, 1, 660])
    assert (
        valid_ratings == [1, 1, 1]
        and rejected_rows["line"].tolist() == [5]
        and "660" in rejected_rows["reason"][0]
    )


def test_ratings_are_normalized_to_five_stars(tmp_path):
    assert ingest_ratings(tmp_path, [2, 4, 6, 8, 10])[0] == [1, 2, 3, 4, 5]
    assert ingest_ratings(tmp_path, [20, 100], rating_scale="0-100")[0] == [1, 5]


def test_textual_ratings_are_parsed(tmp_path):
    values = [
        "4 stars",
        "8/10",
        "4.0 out of 5 stars",
        "★★★★☆",
        "Really liked it",
        "4,0",
        "four",
        "n/a",
    ]
    assert ingest_ratings(tmp_path, values)[0] == [4] * 7


def test_rows_consumed_by_an_unclosed_quote_are_counted(tmp_path):
    csv_text = 'title,review\nA,"two\nlines"\nB,"never closed\nC,fine\nD,"quoted"\nE,too,many\n'
    data_directory = ingest_files(
        tmp_path, write_file(tmp_path / "r.csv", csv_text + "F,fine\n" * 5 + ",no book\n")
    )
    assert sorted(read_frame(data_directory, "books")["title"]) == ["A", "F"]
    assert read_frame(data_directory, "rejected_rows")["line"].tolist() == [3, 3, 3, 4, 10]


def test_invalid_json_lines_are_rejected_with_line_numbers(tmp_path):
    valid_line = '{"title": "A", "review": "cut emoji \\ud83d"}\n'
    jsonl_text = valid_line * 3 + "\n{oops}\n" + '{"a":' * 50 + "1" + "}" * 50 + "\n"
    rejected_rows = read_frame(
        ingest_files(tmp_path, write_file(tmp_path / "r.jsonl", jsonl_text)), "rejected_rows"
    )
    assert rejected_rows["line"].tolist() == [5, 6] and "nested" in rejected_rows["reason"][1]


def test_json_nan_and_nul_characters_are_accepted(tmp_path):
    rows = [{"title": "A", "review": 'It says "x": NaN', "rating": float("nan")}] * 3000
    reviews = read_frame(
        ingest_files(tmp_path, write_file(tmp_path / "r.json", json.dumps(rows))), "raw_reviews"
    )
    assert reviews["review_text"].tolist() == [rows[0]["review"]] * 3000
    data_directory = ingest_files(
        tmp_path, write_file(tmp_path / "r.csv", "title,review\nCafé\0,x\n")
    )
    assert read_frame(data_directory, "books")["title"].tolist() == ["Café"]


def test_column_option_overrides_ambiguous_names(tmp_path):
    path = write_file(tmp_path / "r.csv", "title,text,comments,Notes (mine)\nA,x,y,z\n")
    data_directory = ingest_files(tmp_path, path, columns={"review_text": "notes (MINE)"})
    assert read_frame(data_directory, "raw_reviews")["review_text"].tolist() == ["z"]


@pytest.mark.parametrize(
    "dates",
    [
        ("13/01/2024", "02/01/2024"),
        ("01/13/2024", "01/02/2024"),
        ("Jan 13, 2024", "2 January 2024"),
        ("2024-01-13", "1704153600"),
    ],
)
def test_latest_rating_is_kept_for_each_date_format(tmp_path, dates):
    rows = [["title", "user_id", "rating", "date"], ["A", 1, 2, dates[0]], ["A", 1, 5, dates[1]]]
    assert read_frame(ingest_files(tmp_path, write_csv(tmp_path / "r.csv", rows)), "ratings")[
        "rating"
    ].tolist() == [2]


RATINGS_HEADER = "title,user_id,rating\n"
LARGE_CSV = RATINGS_HEADER + "".join(f"A,{n},4\n" for n in range(2000))
INVALID_FILES = {
    "empty": ("", "is empty"),
    "header alone": (RATINGS_HEADER, "no rows"),
    "another table": ("city,rain\nOslo,3\n", "Found: city, rain.*needs title or book_id"),
    "a picture": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "not text|no known layout"),
    "two candidates": (
        "title,text,comments\nA,x,y\n",
        "text and comments could each be review_text",
    ),
    "no book": ("review,stars\nx,4\n", "no column names the book"),
    "truncated archive": (gzip.compress(LARGE_CSV.encode())[:-40], "truncated"),
    "truncated csv": (LARGE_CSV + "A,1", "truncated"),
    "truncated inside quotes": (LARGE_CSV + '"A', "truncated"),
    "a quote left open": (LARGE_CSV + 'A,"1,4\n' + "B,2\n" * 9, "line 2002 is never closed"),
    "a quote that consumes many rows": (
        LARGE_CSV + 'A,"1,4\n' + "B,2\n" * 9000 + 'C,"3",4\n',
        "row 2002",
    ),
    "truncated json lines": (
        '{"title": "A", "review": "x"}\n' * 9 + '{"title": "A", "rev',
        "truncated",
    ),
    "truncated json array": ('[{"title": "A", "review": "x"}, {"ti', "truncated"),
    "truncated parquet": (build_frame([HEADER, *ROWS]).to_parquet()[:-99], "truncated"),
    "over 1% bad": (LARGE_CSV + "A,1,bad\n" * 30, "30 of 2,030 rows are bad.*line 2002"),
    "unclear scale": (LARGE_CSV + "A,1,7\n" * 100, "--rating-scale"),
    "long line": ("title,review\nA," + "x" * 9_000_000, "longer than the limit"),
    "deep": ("[" * 100_000, "nested deeper"),
    "columns of json": (build_frame([HEADER, *ROWS]).to_json(), "orient"),
    "ambiguous date": (
        "title,user_id,rating,date\nA,1,2,01/02/2024\nA,1,5,02/01/2024\n",
        "day first",
    ),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_errors_name_the_file_and_the_cause(tmp_path, case):
    content, cause = INVALID_FILES[case]
    path = write_file(tmp_path / ("r.gz" if "archive" in case else "r.csv"), content)
    with pytest.raises(BookdimError, match=f"(?s){path.name}.*({cause})"):
        ingest_files(tmp_path, path)


CELLS = st.text(st.characters(codec="utf-8"), max_size=8) | st.sampled_from(
    ["4", "0", "", "9e99", "-1", '"', "nan"]
)


@settings(max_examples=25)
@given(st.lists(st.lists(CELLS, min_size=4, max_size=6), max_size=6), st.booleans())
def test_row_counts_sum_to_the_input_row_count(tmp_path_factory, rows, as_json):
    tmp_path = tmp_path_factory.mktemp("any")
    rows = [["Title", "Author", str(n), 3, "Text"] for n in range(8)] + [
        ["B", *row[1:]] for row in rows
    ]
    if as_json:
        path = write_file(
            tmp_path / "r.jsonl", [dict(zip(HEADER, row, strict=False)) for row in rows]
        )
    else:
        path = write_csv(tmp_path / "r.csv", [HEADER, *rows])
    data_directory = ingest_files(tmp_path, path, rating_scale="1-5")
    valid_count = len(rows) - sum(
        "is kept" not in reason for reason in read_frame(data_directory, "rejected_rows")["reason"]
    )
    for name in ("raw_reviews", "ratings"):
        row_counts = read_row_counts(data_directory, name)
        assert row_counts.pop("in") == sum(row_counts.values()) == valid_count
        assert row_counts["kept"] == len(read_frame(data_directory, name))


@settings(max_examples=40)
@given(
    st.sampled_from(list(SERIALIZERS)), st.integers(0, 10_000), st.binary(max_size=4), st.booleans()
)
def test_corrupt_file_is_read_or_raises_bookdim_error(
    tmp_path_factory, name, offset, inserted_bytes, truncate
):
    tmp_path = tmp_path_factory.mktemp("damaged")
    path = write_file(tmp_path / name, SERIALIZERS[name]([HEADER, *ROWS]))
    content = path.read_bytes()
    offset %= len(content)
    write_file(path, content[:offset] + inserted_bytes + (b"" if truncate else content[offset:]))
    try:
        assert len(read_frame(ingest_files(tmp_path, path), "books"))
    except BookdimError as error:
        assert name in str(error)
