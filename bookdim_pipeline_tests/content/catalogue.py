"""A synthetic catalogue with four subjects, whose books have tags, descriptions and few ratings."""

import re

import numpy as np

from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.settings.file import save_options
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.synthetic import words
from bookdim_pipeline_tests.helpers import write_file

SUBJECTS = ("sea", "space", "garden", "crime")
BOOKS_PER_SUBJECT = 16
UNRATED_TITLE = "Forthcoming"
ISOLATED_TITLE = "Isolated"
# The vocabulary of the `tiny_model` fixture, divided among the subjects.
_VOCABULARY = sorted(set(re.findall("[a-z]{4,}", str(words.TOPICS).lower())))
WORDS_BY_SUBJECT = {subject: _VOCABULARY[n::4][:8] for n, subject in enumerate(SUBJECTS)}


def build_book(rng, title, author, subject, year=2000):
    tag_counts = {
        "to-read": 900,
        "favorites": 80,
        "fiction": 50,
        subject: 40,
        f"{subject}-stories": 9,
    }
    tag_counts[f"{subject}-{rng.choice(['old', 'new'])}"] = 5
    description = " ".join(rng.choice(WORDS_BY_SUBJECT[subject], 20))
    shelves = [{"name": name, "count": count} for name, count in tag_counts.items()]
    return dict(
        title=title,
        authors=author,
        publication_year=year,
        popular_shelves=shelves,
        description=description,
        subject=subject,
    )


def run_on_catalogue(directory, model):
    """Run the pipeline. Reader r reads mostly subject r % 4, and nobody co-reads ISOLATED_TITLE."""
    rng = np.random.default_rng(0)
    books = [
        build_book(
            rng,
            f"{subject.title()} {letter.upper()}{letter * 3}",
            f"Ann {subject}{letter}",
            subject,
            1990 + n,
        )
        for subject in SUBJECTS
        for n, letter in enumerate("bcdfghjkmnpqrstw"[:BOOKS_PER_SUBJECT])
    ]
    books += [
        build_book(rng, f"{title} (Tides, #{n})", "Bo Marin", "sea")
        for n, title in enumerate(["Ebb", "Flow", "Surge"], 1)
    ]
    books += [
        build_book(rng, title, "Bo Marin", "sea") for title in ("Tides", "Ebb / Flow", "Harbour")
    ]
    ratings = [
        dict(user_id=f"u{reader}", book_id=str(n), rating=int(rng.integers(4, 6)))
        for reader in range(88)
        for n, book in enumerate(books)
        if rng.random() < (0.5 if book["subject"] == SUBJECTS[reader % 4] else 0.01)
    ]
    ratings += [dict(user_id=f"u{100 + n}", book_id=str(len(books)), rating=5) for n in range(6)]
    books += [
        build_book(rng, title, f"Cy {title}", "garden") for title in (ISOLATED_TITLE, UNRATED_TITLE)
    ]
    rows = [
        {"book_id": str(n), "work_id": str(n)}
        | {key: value for key, value in book.items() if key != "subject"}
        for n, book in enumerate(books)
    ]
    write_file(directory / "in/books.json", rows)
    write_file(directory / "in/ratings.json", ratings)
    data_directory = DataDirectory.from_path(directory / "out")
    options = {
        "inputs": [str(directory / "in")],
        "model": model,
        "device": "cpu",
        "precision": "exact",
    }
    save_options(data_directory, options)
    run_locally(data_directory)
