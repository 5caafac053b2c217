"""Measures the split-half stability of topics on goodreads-mini, which docs/topics.md reports."""

import numpy as np

from benchmarks.measuring import load_entropy_run, print_result
from bookdim_pipeline.embedding.encoder_table import load_encoder_spec, open_sentence_cache
from bookdim_pipeline.embedding.texts import embed_texts
from bookdim_pipeline.topics.candidates import BookSentences
from bookdim_pipeline.topics.extraction import find_topics
from bookdim_pipeline.topics.reactions import REACTION_BY_TERM

MIN_REVIEWS = 100
BOOK_STRIDE = 2


def extract_half_topics(data_directory):
    """Return, for each book and each half of its reviews, the keyword lists of its topics."""
    spec = load_encoder_spec(data_directory.require_table("encoder"))
    cache = open_sentence_cache(data_directory, spec)
    books = data_directory.require_table("book_entropy").read_frame()
    books = books[books["n_used"] >= MIN_REVIEWS].sort_values("book_id")[::BOOK_STRIDE]
    reviews = data_directory.require_table("selected_reviews").read_frame().groupby("book_id")
    halves = [
        BookSentences(
            reviews.get_group(book.book_id)[start::2].assign(book_id=2 * index + start),
            book.title,
            book.author,
        )
        for index, book in enumerate(books.itertuples())
        for start in (0, 1)
    ]
    keyword_lists = [[] for _ in halves]
    for topic in find_topics(halves, lambda texts: embed_texts(texts, spec, cache).vectors).topics:
        keyword_lists[topic["book_id"]].append(topic["keywords"])
    return list(zip(keyword_lists[::2], keyword_lists[1::2], strict=True))


def list_stems(keywords):
    return {word[:5].lower() for word in " ".join(keywords).split()}


def match_topics(half, other_half, is_reaction):
    """Return whether each reaction, or each cluster, shares a keyword stem with `other_half`."""
    other_stems = set().union(*map(list_stems, other_half))
    return [
        bool(list_stems(keywords) & other_stems)
        for keywords in half
        if (keywords[0] in REACTION_BY_TERM) == is_reaction
    ]


def run_benchmark(data_directory):
    books = extract_half_topics(data_directory)
    for label, is_reaction in (("clusters", False), ("reactions", True)):
        matches = []
        control_matches = []
        for (first, second), (control, _) in zip(books, [*books[1:], books[0]], strict=True):
            for half, other_half in ((first, second), (second, first)):
                matches += match_topics(half, other_half, is_reaction)
                control_matches += match_topics(half, control, is_reaction)
        print_result(
            f"{len(books)} books, {len(matches)} {label}: matched in the other half",
            f"{np.mean(matches):.0%}; in another book, {np.mean(control_matches):.0%}",
        )


if __name__ == "__main__":
    run_benchmark(load_entropy_run())
