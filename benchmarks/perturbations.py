"""Measures how planted changes move entropy: python -m benchmarks.perturbations DATA [DIRECTORY]

DIRECTORY is a data directory of a default run on goodreads-mini. Its vector cache is used and
extended. Without it, the reviews are embedded first.
"""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.measuring import MINI, build_data_directory, get_unpublished_table, print_result
from bookdim_pipeline.core import spectrum
from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.embedding.encoder_table import load_encoder_spec, open_vector_cache
from bookdim_pipeline.embedding.texts import embed_texts
from bookdim_pipeline.entropy import adjustment
from bookdim_pipeline.entropy.book_table import compare_books, measure_books, stack_matrices
from bookdim_pipeline.entropy.config import ScoringConfig
from bookdim_pipeline.reviews.cleaning import clean_texts
from bookdim_pipeline.reviews.name_masking import NameMasker
from bookdim_pipeline.reviews.shop_sentences import classify_sentences, split_sentences
from bookdim_pipeline.storage.data_directory import DataDirectory

# Model-labelled, independently of the code under test.
CHARACTERS = {
    "The Dinner": "Paul Claire Serge Babette Michel Rick Beau Lohman Lohmans",
    "The Girl on the Train": "Rachel Megan Anna Tom Scott Jess Jason Kamal Cathy",
    "On the Jellicoe Road": "Taylor Markham Jonah Griggs Hannah Santangelo Chaz Raffy Narnie Webb Tate Jude Fitz Ben",
    "Mockingjay": "Katniss Everdeen Peeta Gale Prim Finnick Haymitch Snow Coin",
    "The Name of the Wind": "Kvothe Kote Denna Bast Ambrose Chronicler Elodin Auri",
    "The Blade Itself": "Logen Ninefingers Glokta Jezal Luthar Bayaz Ferro Ardee",
    "Graceling": "Katsa Po Leck Bitterblue Randa Raffin Giddon",
    "Fool's Errand": "Fitz FitzChivalry Nighteyes Dutiful Chade Kettricken Hap Badgerlock",
    "The Princess Bride": "Buttercup Westley Inigo Montoya Fezzik Vizzini Humperdinck",
    "Howl’s Moving Castle": "Sophie Howl Calcifer Michael Hatter Lettie Martha",
    "Magic's Pawn": "Vanyel Tylendel Savil Yfandes Ashkevron",
}
NEW_NAMES = (
    "Maria Brevik John Ysolt Emma Dathrin Peter Orlaveen Susan Marrick David Vesna Laura Tavish"
)
CONTROL_BOOK_COUNT = 3  # each review that a control changes must be embedded
STEPS = "dump_files books raw_reviews genre_books selected_reviews encoder review_embeddings entropy_shards book_entropy"

data_directory = (
    DataDirectory.from_path(sys.argv[2])
    if sys.argv[2:]
    else build_data_directory(MINI, STEPS.split())
)
rng = np.random.default_rng(0)


def read_table(name):
    return get_unpublished_table(data_directory, name).read_frame()


spec = load_encoder_spec(get_unpublished_table(data_directory, "encoder"))
books = read_table("book_entropy")
reviews = read_table("selected_reviews").join(
    books.set_index("book_id")[["title", "author"]], on="book_id"
)
slopes = adjustment.fit_slopes(stack_matrices(read_table("entropy_shards")["products"]))


def embed_with_cache(texts):
    return embed_texts(texts, spec, open_vector_cache(data_directory, spec)).vectors


def score_texts(texts, vectors):
    """Return the adjusted entropy up to an additive constant, with the same draws on every call."""
    gram = spectrum.compute_gram_matrix(vectors)
    entropy = spectrum.estimate_mean_entropy(gram, 50, np.random.default_rng(0))
    covariates = adjustment.build_covariates(list(map(len, texts)), np.zeros(len(texts)))
    return entropy - covariates.mean(axis=0) @ slopes.values


def measure_change(label, perturb, book_count=None, keep_shop_sentences=False, remove_names=True):
    """Print the change in score when `perturb(texts, title, author)` edits a book's reviews."""
    differences = []
    for title in list(CHARACTERS)[:book_count]:
        book_reviews = reviews[reviews["title"] == title]
        texts = book_reviews["review_text"].tolist()
        author = book_reviews["author"].iloc[0]
        scores = []
        for variant in (texts, perturb(texts, title, author)):
            cleaned_texts = clean_texts(pa.array(variant), keep_shop_sentences).to_pylist()
            masker = NameMasker(cleaned_texts, title, author)
            masked_texts = masker.mask_texts(cleaned_texts) if remove_names else cleaned_texts
            scores.append(score_texts(masked_texts, embed_with_cache(masked_texts)))
        differences.append(scores[1] - scores[0])
    print_result(
        f"{label}, {len(differences)} books",
        f"mean {np.mean(differences):.4f}, largest {np.abs(differences).max():.4f}",
    )


def prefix_half(texts, prefixes):
    return [f"{prefixes[n // 2 % len(prefixes)]} " * (n % 2) + text for n, text in enumerate(texts)]


def open_with_title(texts, title, author):
    return prefix_half(texts, [f"{title} by {author}."])


def rename_characters(texts, title, _):
    replacement_by_name = dict(zip(CHARACTERS[title].split(), NEW_NAMES.split(), strict=False))
    pattern = re.compile(rf"\b({'|'.join(replacement_by_name)})\b(?!['’]s Moving)")
    return [pattern.sub(lambda match: replacement_by_name[match[0]], text) for text in texts]


def load_labelled_sentences():
    """Return the model-labelled sentences. They are from reviews that the rule was not tuned on."""
    labels = pd.read_csv(Path(__file__).with_name("shop_sentence_labels.csv"))
    raw_texts = read_table("raw_reviews").set_index("review_id")["review_text"][labels["review_id"]]
    texts = clean_texts(pa.array(raw_texts.tolist()), keep_shop_sentences=True).to_pylist()
    sentences = [
        split_sentences(t)[n].strip() for t, n in zip(texts, labels["sentence"], strict=True)
    ]
    return labels.assign(sentence=sentences, is_removed=classify_sentences(sentences))


def measure_shop_sentences():
    labels = load_labelled_sentences()
    removed_labels = labels.query("sample == 'removed' and is_removed")["label"]
    print_result("labels of removed sentences", removed_labels.value_counts().to_dict())
    for name, sentences in {
        "written": Path(__file__).with_name("shop_sentences.txt").read_text("utf-8").splitlines(),
        "real": labels.query("sample == 'nearest'")["sentence"].tolist(),
    }.items():
        print_result(
            f"{name} shop sentences removed",
            f"{sum(classify_sentences(sentences))} of {len(sentences)}",
        )
        prefixes = [sentence if sentence[-1] in ".!?" else f"{sentence}." for sentence in sentences]

        def open_with_shop_sentences(texts, *_, prefixes=prefixes):
            return prefix_half(texts, prefixes)

        measure_change("  half of the reviews open with one", open_with_shop_sentences)
        measure_change(
            "  the same with keep_shop_sentences",
            open_with_shop_sentences,
            CONTROL_BOOK_COUNT,
            True,
        )


def measure_mixtures(vectors):
    """Print the change in score when a share of 100 reviews comes from another random book."""
    texts = reviews["embedded_text"].to_numpy()
    samples = [rows for rows in reviews.groupby("book_id").indices.values() if len(rows) >= 100]
    differences = []
    for index in np.tile(np.arange(len(samples)), 2):
        other_index = (index + rng.integers(1, len(samples))) % len(samples)
        rows, other_rows = (rng.permutation(samples[n]) for n in (index, other_index))
        mixtures = (np.append(other_rows[:count], rows[count:100]) for count in (0, 10, 25, 50))
        baseline, *scores = (score_texts(texts[mixture], vectors[mixture]) for mixture in mixtures)
        differences.append(np.subtract(scores, baseline))
    print_result("10%, 25% and 50% from another book", np.mean(differences, axis=0).round(3))
    print_result("  standard deviation between books", f"{books['entropy_adjusted'].std():.3f}")
    margins = books["entropy_adjusted_high"] - books["entropy_adjusted"]
    print_result("  median half-width of an interval", f"{margins.median():.3f}")


def measure_source_adjustment(vectors):
    """Give 0%, 30%, 70% or 100% of each book's reviews a shared direction, as a site's style."""
    shares = reviews.groupby("book_id").ngroup().mod(4).map({0: 0, 1: 0.3, 2: 0.7, 3: 1})
    is_shop = rng.random(len(reviews)) < shares.to_numpy()
    style = normalize_rows(rng.standard_normal((1, vectors.shape[1])))
    styled_vectors = normalize_rows(vectors + 0.5 * is_shop[:, None] * style)

    def score_books(book_vectors, sources):
        frame = reviews.assign(truncated=False, review_source=sources)
        rows = pd.DataFrame(measure_books(frame, book_vectors, ScoringConfig()))
        return compare_books(rows, "entropy").set_index("book_id")["entropy_adjusted"]

    baseline = books.set_index("book_id")["entropy_adjusted"]
    for label, sources in (("unknown", None), ("known", np.where(is_shop, "shop", "forum"))):
        errors = score_books(styled_vectors, sources) - baseline
        print_result(
            f"a planted source, {label}: standard deviation of the change", f"{errors.std():.4f}"
        )


measure_change("half of the reviews open with the title and author", open_with_title)
measure_change(
    "  the same without masking", open_with_title, CONTROL_BOOK_COUNT, remove_names=False
)
measure_change("characters renamed", rename_characters)
measure_shop_sentences()
review_vectors = embed_with_cache(reviews["embedded_text"].tolist()).astype(float)
measure_mixtures(review_vectors)
measure_source_adjustment(review_vectors)
