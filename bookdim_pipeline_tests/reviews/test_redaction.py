"""Readers' names and addresses are redacted from topics, the report and the paper files."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bookdim_pipeline import api
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.reviews.redaction import redact_personal_details
from bookdim_pipeline.settings.file import save_options
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline_tests.helpers import read_frame, write_small_csv
from bookdim_pipeline_tests.topics.test_topics import BREAD, NAVY, extract_topics

SIGNATURE = "Reviewed by Z. Quillfeather for the Harbour Road book club."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"Fine. {SIGNATURE} Read it.", "Fine. […]. Read it."),
        ("Review by: Mrs. Zoë van Dam", "[…]"),
        ("Reviewed by ann lee, age 12", "[…]"),
        ("Buddy read with Ann, Bo and Cy! We loved it.", "[…]! We loved it."),
        ("My name is Ann Lee, and I read a lot.", "My name is […], and I read a lot."),
        ("I loved it. -Ann B. Lee", "I loved it. […]"),
        ("I loved it! Cheers, Ann", "I loved it! […]"),
        ("Write to ann.lee+x@example.org or @annreads.", "Write to […] or […]."),
        ("Or ann (at) example (dot) com.", "Or […]."),
        ("See annreads.example.com/2020/salt and http://example.de/ann.", "See […] and […]."),
    ],
)
def test_personal_details_are_replaced(text, expected):
    assert redact_personal_details(pa.array([text])).to_pylist() == [expected]


def test_ordinary_text_is_unchanged():
    texts = [
        "Written by Ann Lee, it is well reviewed by critics.",
        "Slow - Very slow. DNF @50%",
        None,
    ]
    assert redact_personal_details(pa.array(texts)).to_pylist() == texts


def test_topics_contain_no_signature_or_address():
    texts = [f"{NAVY} The naval charts are at quillfeather@example.org today. {SIGNATURE}"] * 20
    topics, mentions = extract_topics(texts + [BREAD] * 20, np.nan)
    assert {topic["quote"] for topic in topics} == {NAVY, BREAD}
    output = json.dumps([topics, mentions]).lower()
    assert not [word for word in ("quillfeather", "example", "harbour") if word in output]


def test_report_and_paper_contain_no_file_name_or_signature(tmp_path, tiny_model):
    path = write_small_csv(tmp_path / "Zed Quillfeather.csv", "Salt")
    rows = pd.read_csv(path).dropna(subset="review_text")
    rows.assign(review_text=rows["review_text"] + f". {SIGNATURE}").to_csv(path, index=False)
    data_directory = DataDirectory.from_path(tmp_path / "out")
    options = {"model": tiny_model, "only": "entropy", "shards": 1, "device": "cpu"}
    save_options(data_directory, {"inputs": [str(path)], **options})
    run_locally(data_directory)
    assert (
        read_frame(data_directory, "selected_reviews")["review_text"].str.endswith(SIGNATURE).all()
    )
    paths = api.write_paper(folder=data_directory.root, to=tmp_path / "paper")
    texts = [
        p.read_text()
        for p in (data_directory.report, *paths)
        if p.suffix in (".html", ".md", ".svg")
    ]
    reviews = pd.read_parquet(tmp_path / "paper" / "reviews.parquet").drop(columns="vector")
    assert reviews["review_text"].str.endswith("[…].").all()
    assert not [text[:40] for text in (*texts, reviews.to_csv()) if "quillfeather" in text.lower()]
