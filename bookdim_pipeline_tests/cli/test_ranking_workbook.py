import io
import json

import pandas as pd

from bookdim_pipeline.cli.spreadsheets import Sheet, encode_workbook
from bookdim_pipeline_tests.cli.runner import invoke_cli
from bookdim_pipeline_tests.helpers import read_frame, write_csv


def read_sheets(content):
    return pd.read_excel(io.BytesIO(content), sheet_name=None, engine="openpyxl")


def test_workbook_has_genre_sheets_reasons_notes_and_every_unranked_row(completed_run, tmp_path):
    books = read_frame(completed_run, "book_appeal").dropna(subset="genre").drop_duplicates("genre")
    titles = books[["title", "author"]].to_numpy().tolist()[:3]
    rows = [["Title", "Author"], *titles, titles[0], ["Unheard Of", "Nobody"]]
    options = ("--books", write_csv(tmp_path / "list.csv", rows), "-n", 2, "--format", "xlsx")
    sheets = read_sheets(
        invoke_cli("top", "gems", *options, "--out", completed_run.root, text=False).stdout
    )
    ranked_rows = sheets.pop("All books")
    assert (
        ranked_rows["Reasons"]
        .str.match(r"An estimated \d+% .* of its [\d,]+ raters here did")
        .all()
    )
    assert "Rank among all books" in [*sheets.pop("Notes")["Term"]]
    causes = sheets.pop("Not ranked")["Cause"]
    assert len(causes) + len(ranked_rows) == 5
    assert {"not in the catalogue", "excluded by a filter or a row limit"} <= {*causes}
    assert [[*sheet["Genre"]] for sheet in sheets.values()] == [
        [g] for g in sorted(ranked_rows["Genre"])
    ]


def test_invalid_reserved_and_duplicate_sheet_names_are_replaced():
    names = ["History", "a/b: c?", "x" * 40, "X" * 40]
    sheets = read_sheets(encode_workbook([Sheet(name, [{"rank": 1}]) for name in names]))
    assert [*sheets] == ["History (2)", "a b  c", "x" * 31, "X" * 27 + " (2)"]


def test_picks_workbook_has_reasons_notes_and_every_unmatched_row(completed_run, tmp_path):
    books = read_frame(completed_run, "book_appeal").nlargest(3, "n_ratings")
    liked_rows = [[title, author, 5] for title, author in books[["title", "author"]].to_numpy()]
    rows = [["Title", "Author", "Rating"], *liked_rows, ["Unheard Of", "Nobody", 4]]
    command = ("recommend", write_csv(tmp_path / "mine.csv", rows), "--out", completed_run.root)
    picks = json.loads(invoke_cli(*command, "--format", "json").stdout)
    sheets = read_sheets(invoke_cli(*command, "--format", "xlsx", text=False).stdout)
    assert not [header for sheet in sheets.values() for header in sheet if "_" in header]
    pick_rows = sheets.pop("All books")
    assert [*pick_rows["Title"]] == [pick["title"] for pick in picks]
    for sentence, pick in zip(pick_rows["Reasons"], picks, strict=True):
        title = pick["because_you_liked"][0].partition(" (")[0]
        assert sentence.startswith(f"Because you liked {title}") and pick["evidence"][0] in sentence
    unmatched_rows = sheets.pop("Not matched")[["In your list as", "Cause"]]
    assert unmatched_rows.to_numpy().tolist() == [["Unheard Of", "not in the catalogue"]]
    assert [*sheets.pop("Based on")["Matched to"]] == [*books["title"]]
    assert "Stars you might give" in [*sheets.pop("Notes")["Term"]]
    sheets.pop("New authors", None)
    genre_rows = pd.concat(sheets.values()).sort_values("Rank")
    assert [*genre_rows["Title"]] == [*pick_rows.dropna(subset="Genre")["Title"]]
