"""Small fixture tables that cover the report's edge cases."""

import numpy as np
import pyarrow as pa

from bookdim_pipeline.report.page import RunContext, render_report
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import TableMetadata
from bookdim_pipeline.settings.model import ListedConfig
from bookdim_pipeline.storage.table_writer import write_table
from bookdim_pipeline.storage.tables import Table

XSS_TEXT = "</script><img src=x onerror=window.hacked=1>"
FILLER_COUNT = 4000
SCORED_COUNT = 40
STANDARD_ERROR = 0.01
SCORE_STEP = 0.01  # between adjacent ranks; a difference of two ranks is not significant, nor of six among all pairs
DEFINITION = "Little-read means rated at most 2,000 times."
FAILED_CHECK_MESSAGE = "The score still follows naming here."
BUDGET_REASON = "The run's time ran out before its reviews were read. The next run continues."
REVIEW_COUNT = 30  # per scored book
DESCRIPTION = "A barbarian, a torturer and a swordsman meet a wizard."
SPOILER_SENTENCE = "The gardener was the thief all along, of course."
TAGS_BY_ID = {
    "blade": ["to-read", "grimdark", "favorites", "sword-and-sorcery"],
    "cold": ["revenge", "grimdark"],
    "f2": ["grimdark"],
    "attack": [XSS_TEXT],
}

# id, title, author, genre, times rated. Popular books contain other books' search terms.
EXPLICIT_BOOKS = [
    ("us", "It Ends with Us", "Colleen Hoover", "romance", 900_000),
    ("trip", "The Road Trip", "Beth O'Leary", "romance", 800_000),
    ("guide", "Rowling and Nesbo: A Study Guide", "Anon", "fiction", 700_000),
    ("pride", "Pride and Prejudice", "Jane Austen", "fiction", 600_000),
    ("hp1", "Harry Potter and the Stone (Harry Potter, #1)", "J.K. Rowling", "children", 500_000),
    ("hp2", "Harry Potter and the Chamber (Harry Potter, #2)", "J.K. Rowling", "children", 400_000),
    ("film", "Harry Potter: Film Wizardry", "Brian Sibley", "fiction", 350_000),
    ("bird", "To Kill a Mockingbird", "Harper Lee", "fiction", 340_000),
    ("bird2", "Mockingbird", "Kathryn Erskine", "fiction", 335_000),
    ("earthsea", "A Wizard of Earthsea (Earthsea, #1)", "Ursula K. Le Guin", "fantasy", 330_000),
    ("it", "It", "Stephen King", "fiction", 300_000),
    ("road", "The Road", "Cormac McCarthy", "fiction", 200_000),
    ("web", "Charlotte’s Web", "E.B. White", "children", 100_000),
    ("snow", "The Snowman", "Jo Nesbø", "crime", 90_000),
    ("blade", "The Blade Itself", "Joe Abercrombie", "fantasy", 80_000),
    ("cold", "Best Served Cold", "Joe Abercrombie", "fantasy", 70_000),
    *(
        (f"woolf{n}", f"The Waves, draft {n}", "Virginia Woolf", "fiction", 60_000)
        for n in range(4)
    ),
    ("attack", XSS_TEXT, XSS_TEXT, "fiction", 50_000),
    ("formula", "=1+1", "@SUM(1)", "fiction", 40_000),
    ("cats", 'Если "все" кошки, 猫の本', "Гэнки Кавамура", "fiction", 30_000),
]
# Each book's picks, best first.
PICK_IDS = {
    "web": ["woolf0", "woolf1", "woolf2", "road", "f7"],
    "it": ["road", "snow"],
}


def _get_first_factor(book_id, genre, times_rated):
    """Return factor_1: highest for Woolf, then a few crime novels. "children" has the top mean."""
    if "woolf" in book_id:
        return 3
    if genre == "crime":
        return 2 if times_rated > FILLER_COUNT - 10 else 0
    return 0.5 if genre == "children" else -2 if book_id == "attack" else -1


def build_rated_books():
    """Every other little-read filler is a gem. The most-rated books have the highest appeal."""
    rng = np.random.default_rng(0)
    fillers = [
        (f"f{n}", f"Filler {n}", f"Writer {n}", ("children", "crime")[n % 3 > 0], 5 + n)
        for n in range(FILLER_COUNT)
    ]
    books = []
    for index, (book_id, title, author, genre, rating_count) in enumerate(
        [*EXPLICIT_BOOKS, *fillers]
    ):
        appeal = round(0.92 - index / 10_000, 4)
        books.append(
            dict(
                book_id=book_id,
                title=title,
                author=author,
                genre=genre,
                language=None if book_id == "cats" else "fr" if index % 5 == 4 else "en",
                times_rated=rating_count,
                n_ratings=min(rating_count, 3000),
                appeal=appeal,
                appeal_low=appeal - 0.05,
                appeal_high=appeal + 0.05,
                audience_appeal=appeal,
                like_count=min(rating_count, 3000) * 4 // 5,
                mean_stars=4.2,
                tags=TAGS_BY_ID.get(book_id, []),
                tag_counts=[50, 40, 30, 20][: len(TAGS_BY_ID.get(book_id, []))],
                description={"blade": DESCRIPTION, "attack": XSS_TEXT}.get(book_id),
                appeal_curve=np.round(appeal * np.linspace(1, 0.4, 9) - rng.random() / 50, 4),
                mean=rng.uniform(3, 5),
                stdev=rng.uniform(0.2, 0.5),
                factor_1=_get_first_factor(book_id, genre, rating_count),
                factor_2=rng.normal(),
            )
        )
    return books


BOOKS = build_rated_books()
BOOKS_BY_ID = {book["book_id"]: book for book in BOOKS}
GEMS = [book for book in BOOKS if book["times_rated"] <= 2000][::2]


def build_scored_books(book_count):
    """Abercrombie is 4th and 39th. The raw score has the opposite order."""
    ids = ["pride", "attack", "f0", "blade", *(f"f{n}" for n in range(101, 135)), "cold", "it"]
    books = []
    for index, book_id in enumerate(ids[:book_count]):
        book = BOOKS_BY_ID[book_id] | dict(
            work_id=book_id, n_reviews=300, n_used=200, polarisation=0.25
        )
        for name, value in (
            ("entropy_adjusted", 3.8 - SCORE_STEP * index),
            ("entropy", 3 + SCORE_STEP * index),
        ):
            book |= {name: value, f"{name}_error": STANDARD_ERROR}
            book |= {
                f"{name}_low": value - 2 * STANDARD_ERROR,
                f"{name}_high": value + 2 * STANDARD_ERROR,
            }
        books.append(book | dict(average_rating=3 + index % 7 / 4))
    return books


def _build_topics():
    common_fields = dict(book_id="blade", share=0.3, n_readers=60, mean_stars=4.5, stars_gap=0.4)
    lover_fields = dict(keywords=["torturer", "wit"], lovers_share=0.4, haters_share=0.1)
    hater_fields = dict(
        keywords=["plot", "slow"], lovers_share=0.1, haters_share=0.6, stars_gap=-0.9
    )
    common_fields |= dict(n_lovers=120, n_haters=40, side_q=0.001, stars_gap_significant=True)
    shared_fields = dict(shared_topic_id=1, shared_topic_label="pacing")
    lover_fields |= dict(significant_side="lovers")
    hater_fields |= shared_fields | dict(significant_side="haters", share_low=0.24, share_high=0.37)
    quotes = dict(quote="A torturer to root for.", lover_quote="Such wit.", hater_quote="Too glib.")
    return [
        common_fields | lover_fields | quotes | dict(topic=1),
        common_fields
        | hater_fields
        | dict(topic=2, lover_quote="Worth the wait.", hater_quote="Nothing happens."),
        common_fields
        | quotes
        | lover_fields
        | dict(topic=3, keywords=["maps"], significant_side=None, stars_gap_significant=False),
        common_fields | dict(book_id="attack", topic=1, keywords=[XSS_TEXT], quote=XSS_TEXT),
        common_fields
        | shared_fields
        | dict(book_id="pride", topic=1, keywords=["dull"])
        | dict(share=0.5, share_low=0.43, share_high=0.57),
    ]


def _build_review_tables(books):
    """Each book's reviews are spread in proportion to its raw entropy. The second is a spoiler."""
    rng = np.random.default_rng(0)
    reviews = []
    for book in books:
        noise = rng.normal(size=(REVIEW_COUNT, 200)) * (book["entropy"] - 2) / 15
        vectors = noise + np.eye(1, 200)
        for index, vector in enumerate(vectors / np.linalg.norm(vectors, axis=1, keepdims=True)):
            text = f"Reviewer number {index} has an opinion about {book['book_id']} here."
            reviews.append(
                dict(book_id=book["book_id"], rating=5 - index % 5, vector=vector, characters=200)
                | dict(review_text=SPOILER_SENTENCE if index == 1 else text, spoiler=index == 1)
            )
    mentions = [
        dict(book_id="blade", topic=1 + index // 5, review=index, closeness=0.5)
        | dict(sentence=reviews[3 * REVIEW_COUNT + index]["review_text"])
        for index in range(12 if len(books) > 3 else 0)
    ]
    return {
        "raw_reviews": ([*reviews, dict(book_id="late", characters=200)], {}),
        "selected_reviews": (reviews, {}),
        "review_embeddings": (reviews, {}),
        "review_topics": (mentions, {}),
    }


def _build_entropy_tables(scored_count):
    books = build_scored_books(scored_count)
    deferred_book = dict(
        book_id="late", work_id="late", title="The Latecomer", reason="the budget ran out"
    )
    check = dict(
        spearman=0.5, low=0.2, high=0.7, n_books=scored_count, passed=True, verdict="It holds."
    )
    diagnostics = [
        check | dict(score=score, against=against)
        for score in ("entropy", "entropy_adjusted")
        for against in ("its other half", "rating")
    ]
    failed_check = dict(
        score="entropy_adjusted", against="naming", passed=False, verdict=FAILED_CHECK_MESSAGE
    )
    return {
        **_build_review_tables(books),
        "book_entropy": (books, {"headline": "entropy_adjusted", "draw_size": 20}),
        "book_topics": (_build_topics(), {}),
        "genre_books": ([*books, deferred_book], {}),
        "unscored_books": ([deferred_book], {}),
        "entropy_diagnostics": ([*diagnostics, check | failed_check], {}),
        "encoder": ([dict(model="a/model", revision="0", token_limit=128, backend="any")], {}),
    }


def _build_appeal_tables(gems):
    row_indices = {book_id: row for row, book_id in enumerate(BOOKS_BY_ID)}
    author_indices = {book["author"]: row for row, book in enumerate(BOOKS)}
    neighbours = [
        dict(book_id=book_id, author_number=author_indices[book["author"]])
        for book_id, book in BOOKS_BY_ID.items()
    ]
    pick_links = [
        dict(
            book_id=book_id,
            books=[row_indices[other] for other in pick_ids],
            scores=[100 - n for n in range(len(pick_ids))],
            shared=[20 - n for n in range(len(pick_ids))],
            agreement=["both tagged grimdark" if book_id == "it" else None] * len(pick_ids),
        )
        for book_id in BOOKS_BY_ID
        for pick_ids in [PICK_IDS.get(book_id, [])]
    ]
    common_fields = dict(test="newcomers", n_books=50, low=0.5, high=0.7, mae=0.1)
    backtest = [
        common_fields | dict(ranking="appeal_low, which ranks gems", spearman=0.6),
        common_fields | dict(ranking="appeal", spearman=0.6, coverage=0.7),
        common_fields | dict(ranking="mean of the shown ratings", spearman=0.2, low=0.1, high=0.3),
    ]
    errors = [dict(engine="bayes", rmse=0.8, mae=0.6), dict(engine="biases", rmse=0.9, mae=0.7)] * 2
    ranked_gems = [book | dict(rank=rank) for rank, book in enumerate(gems, 1)]
    return {
        "book_appeal": (BOOKS, {"bar": "give it 4 stars or more", "percentile": 32, "axes": 2}),
        "hidden_gems": (ranked_gems, {"definition": DEFINITION}),
        "rating_model": ([dict(stars=[0, 4, 0, 8, 0, 20, 0, 30, 0, 38])], {}),
        "book_neighbours": (neighbours, {}),
        "pick_links": (pick_links, {}),
        "model_evaluation": (errors, {}),
        "backtest": (backtest, {}),
        "backtest_calibration": ([], {}),
        "recommendation_evaluation": ([], {}),
    }


def write_tables(path, scored=SCORED_COUNT, gems=GEMS):
    """Write the fixture tables to `path`. A branch is omitted if `scored` or `gems` is empty."""
    steps = ("raw_reviews", "ratings", "selected_reviews", "rating_model")
    similar_books = [
        dict(book_id="blade", basis="reviews", rank=1, similar_id="pride"),
        dict(book_id="blade", basis="readers", rank=1, similar_id="cold", shared_readers=20),
        dict(book_id="blade", basis="content", rank=2, similar_id="f2", shared_readers=1),
    ]
    rare_book = dict(book_id="rare", title="The Rarity")
    table_outputs = {
        "dump_files": ([], {"invented": True}),
        "row_counts": ([dict(step=step, reason="kept", rows=100) for step in steps], {}),
        "books": ([*BOOKS, rare_book] if gems else [], {}),
        "raw_reviews": ([], {}),
        "ratings": ([dict(user_id=reader, book_id="rare", rating=4) for reader in "ab"], {}),
        "similar_books": (similar_books, {}),
        **(_build_entropy_tables(scored) if scored else {}),
        **(_build_appeal_tables(gems) if gems else {}),
    }
    path.mkdir(exist_ok=True)
    tables = {name: Table(name, path / f"{name}.parquet") for name in table_outputs}
    for name, (rows, attributes) in table_outputs.items():
        arrow_table = pa.Table.from_pylist(rows, SCHEMAS[name].arrow)
        write_table(
            tables[name].path,
            SCHEMAS[name],
            arrow_table,
            TableMetadata(encoded_attributes=attributes),
        )
    return tables


def write_baseline_tables(path, tables):
    """Write a previous run in which f0 had no appeal, f2 a low one, and f4 was no gem."""
    appeal = tables["book_appeal"].read_frame().query("book_id != 'f0'")
    appeal.loc[appeal["book_id"] == "f2", ["appeal", "appeal_low", "appeal_high"]] -= 0.4
    gems = tables["hidden_gems"].read_frame().query("book_id not in ('f0', 'f4')")
    baseline_tables = {"book_entropy": tables["book_entropy"]}
    for name, rows in (("book_appeal", appeal), ("hidden_gems", gems)):
        baseline_tables[name] = Table(name, path / f"baseline-{name}.parquet")
        write_table(baseline_tables[name].path, SCHEMAS[name], rows, TableMetadata())
    return baseline_tables


def write_report(path, tables, baseline_tables=None, **settings):
    report_path = path / "report.html"
    run = RunContext(baseline_tables=baseline_tables or {})
    report_path.write_text(render_report(tables, ListedConfig(**settings), run), "utf-8")
    return report_path
