"""A seeded dump with a long tail, and planted ground truth for the pipeline to recover."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, permutations, product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip

from bookdim_pipeline.synthetic import words

SYNTHETIC_MARKER_FILE = "INVENTED.md"
FEATURED_COUNT = 24  # the first works, which are guaranteed to have enough reviews
FEATURED_REVIEWS = 60
LOW_ENTROPY_WORKS = range(1, FEATURED_COUNT, 6)
HIGH_ENTROPY_WORKS = range(4, FEATURED_COUNT, 6)
GEM_COUNT = 6
GEM_RATINGS = 16
CHUNK_ROWS = 200_000
FIRST_EDITION_ID = 10_000_000
FIRST_WORK_ID = 1000


@dataclass(frozen=True)
class Size:
    """The row counts of a synthetic dump."""

    works: int = 600
    editions: int = 800
    readers: int = 1500
    reviews: int = 800
    interactions: int = 45_000
    rated_fraction: float = 0.85

    def scale(self, factor: float) -> "Size":
        """Multiply the counts by `factor`, keeping enough works and readers for the planted books."""
        row_counts = (self.works, self.editions, self.readers, self.reviews, self.interactions)
        work_count, edition_count, reader_count, review_count, interaction_count = (
            round(n * factor) for n in row_counts
        )
        work_count = max(work_count, 2 * FEATURED_COUNT)
        return Size(
            work_count,
            max(edition_count, work_count),
            max(reader_count, 200),
            review_count,
            interaction_count,
            self.rated_fraction,
        )


FULL_UCSD = Size(1_521_962, 2_360_655, 876_145, 15_739_967, 228_648_342, 0.457)


def get_planted_books(size: Size) -> dict[str, list[str]]:
    """Return the ids of the low-entropy books, the high-entropy books and the hidden gems."""
    indices_by_kind = {
        "narrow": LOW_ENTROPY_WORKS,
        "many_sided": HIGH_ENTROPY_WORKS,
        "gems": range(size.works - GEM_COUNT, size.works),
    }
    return {
        kind: [str(FIRST_WORK_ID + work) for work in indices]
        for kind, indices in indices_by_kind.items()
    }


def write_dump(directory: Path, size: Size, seed: int = 0) -> None:
    """Write a synthetic dump to `directory`, overwriting files of the same names."""
    directory.mkdir(parents=True, exist_ok=True)
    write_dump_files(directory.joinpath, size, seed)


def write_dump_files(get_path: Callable[[str], Path], size: Size, seed: int) -> None:
    """Write each file of a synthetic dump to the path that `get_path` returns for its name."""
    dataset = SyntheticDataset(size, np.random.default_rng(seed))
    get_path(SYNTHETIC_MARKER_FILE).write_text(
        "Every book, author, reader, review and rating here is invented.\n\n"
        f"Planted, by book_id: {json.dumps(get_planted_books(size))}\n",
        "utf-8",
    )
    files = {
        "goodreads_books.json": map(json.dumps, dataset.iter_editions()),
        "goodreads_book_works.json": map(json.dumps, dataset.iter_works()),
        "goodreads_book_authors.json": (
            json.dumps({"author_id": str(n), "name": f"Invented Author {n + 1}"})
            for n in range(size.works // 3 + 1)
        ),
        "goodreads_book_genres_initial.json": map(json.dumps, dataset.iter_genres()),
        "book_id_map.csv": [
            "book_id_csv,book_id",
            *(f"{n},{FIRST_EDITION_ID + n}" for n in range(size.editions)),
        ],
        "user_id_map.csv": ["user_id_csv,user_id", *(f"{n},{n:032x}" for n in range(size.readers))],
        "goodreads_reviews_dedup.json": dataset.iter_reviews(),
        "goodreads_interactions.csv": dataset.iter_interactions(),
    }
    for name, lines in files.items():
        _write_lines(get_path(f"{name}.gz"), lines)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("wb") as raw_stream, igzip.IGzipFile("", "wb", 1, raw_stream, mtime=0) as stream:
        for line in lines:
            stream.write(f"{line}\n".encode())


def _format_rows(*parts: Any) -> str:
    """Concatenate the columns and constants in `parts` row by row, and join the rows by newlines."""
    columns = [p if isinstance(p, str) else pa.array(p).cast(pa.string()) for p in parts]
    lines = pc.binary_join_element_wise(*columns, "")
    return str(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_py())


def _build_title(work_index: int) -> str:
    adjectives = words.TITLE_ADJECTIVES
    nouns = words.TITLE_NOUNS
    repeat_count = work_index // (len(adjectives) * len(nouns))
    title = f"The {adjectives[work_index % len(adjectives)]} {nouns[work_index % len(nouns)]}"
    return f"{title} {repeat_count + 1}" if repeat_count else title


class SyntheticDataset:
    """Latent traits of works and readers, from which the dump's rows are sampled."""

    def __init__(self, size: Size, rng: np.random.Generator) -> None:
        self.size = size
        self.rng = rng
        self.gems = np.arange(size.works - GEM_COUNT, size.works)
        popularity = 1 / (np.arange(size.works - GEM_COUNT) + 8 + size.works / 3000)
        self.popularity_cdf = np.cumsum(popularity) / popularity.sum()
        probabilities = np.append(popularity / popularity.sum(), np.zeros(GEM_COUNT))
        self.site_counts = 40 + (probabilities * size.interactions * 20).astype(int)
        self.authors = rng.integers(size.works // 3 + 1, size=size.works)
        self.quality = (
            rng.normal(0, 0.25, size.works) + rng.normal(0, 0.2, size.works)[self.authors]
        )
        self.quality = self.quality.clip(-1, 0.6)
        self.quality[self.gems] = 1.6
        genre_count = len(words.GENRES)
        genre_factors = rng.normal(0, 0.3, (genre_count, 3))[np.arange(size.works) % genre_count]
        self.work_factors = genre_factors + rng.normal(0, 0.2, (size.works, 3))
        self.reader_factors = rng.normal(0, 0.8, (size.readers, 3))
        self.reader_biases = rng.normal(0, 0.35, size.readers)
        self.years = rng.integers(1950, 2020, size.works)
        self.topic_counts = rng.integers(3, 6, size.works)
        self.topic_counts[LOW_ENTROPY_WORKS] = 1
        self.topic_counts[HIGH_ENTROPY_WORKS] = len(words.TOPICS)

    def iter_works(self) -> Iterator[dict[str, Any]]:
        for work_index in range(self.size.works):
            yield {
                "work_id": str(FIRST_WORK_ID + work_index),
                "best_book_id": str(FIRST_EDITION_ID + work_index),
                "ratings_count": str(self.site_counts[work_index]),
                "original_publication_year": str(self.years[work_index]),
            }

    def iter_editions(self) -> Iterator[dict[str, Any]]:
        for edition_index in range(self.size.editions):
            work_index = edition_index % self.size.works
            yield {
                "book_id": str(FIRST_EDITION_ID + edition_index),
                "work_id": str(FIRST_WORK_ID + work_index),
                "title": f"{_build_title(work_index)} (invented)",
                "authors": [{"author_id": str(self.authors[work_index]), "role": ""}],
                "average_rating": f"{min(3.7 + 0.8 * self.quality[work_index], 4.9):.2f}",
                "publication_year": str(self.years[work_index]),
                "isbn": "",
            }

    def iter_genres(self) -> Iterator[dict[str, Any]]:
        for edition_index in range(self.size.editions):
            genre = words.GENRES[edition_index % self.size.works % len(words.GENRES)]
            yield {
                "book_id": str(FIRST_EDITION_ID + edition_index),
                "genres": {"young-adult": 3, genre: 40},
            }

    def _sample_pairs(self, pair_count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield `pair_count` (reader, work) pairs in chunks, with skew and a genre bias per reader."""
        genre_count = len(words.GENRES)
        for start in range(0, pair_count, CHUNK_ROWS):
            chunk_size = min(CHUNK_ROWS, pair_count - start)
            reader_indices = (self.rng.random(chunk_size) ** 2 * self.size.readers).astype(int)
            work_indices = np.searchsorted(self.popularity_cdf, self.rng.random(chunk_size))
            preferred_work_indices = np.minimum(
                work_indices - work_indices % genre_count + reader_indices % genre_count,
                len(self.popularity_cdf) - 1,
            )
            yield (
                reader_indices,
                np.where(self.rng.random(chunk_size) < 0.6, preferred_work_indices, work_indices),
            )

    def _sample_guaranteed_pairs(
        self, works: np.ndarray, reader_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pair each of `works` with `reader_count` distinct readers."""
        readers = [self.rng.choice(self.size.readers, reader_count, replace=False) for _ in works]
        return np.concatenate(readers), np.repeat(works, reader_count)

    def _sample_editions_and_stars(
        self, readers: np.ndarray, works: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        is_second_edition = (works + self.size.works < self.size.editions) & (
            self.rng.random(len(works)) < 0.1
        )
        affinity = np.einsum("nk,nk->n", self.reader_factors[readers], self.work_factors[works])
        stars = 3.7 + self.quality[works] + self.reader_biases[readers] + affinity
        noisy_stars = np.rint(stars + self.rng.normal(0, 0.65, len(works))).clip(1, 5)
        return works + is_second_edition * self.size.works, noisy_stars.astype(int)

    def iter_interactions(self) -> Iterator[str]:
        yield "user_id,book_id,is_read,rating,is_reviewed"
        guaranteed_pairs = self._sample_guaranteed_pairs(self.gems, GEM_RATINGS)
        for reader_indices, work_indices in chain(
            [guaranteed_pairs], self._sample_pairs(self.size.interactions)
        ):
            edition_indices, stars = self._sample_editions_and_stars(reader_indices, work_indices)
            is_read = (self.rng.random(len(work_indices)) < self.size.rated_fraction) | (
                work_indices >= self.gems[0]
            )
            yield _format_rows(
                reader_indices, ",", edition_indices, ",", is_read * 1, ",", stars * is_read, ",0"
            )

    def _sample_openings(self, works: np.ndarray, rng: np.random.Generator) -> list[str]:
        """Return review prefixes with the title or character names, at a rate that varies by work."""
        random_values = rng.random(len(works)) / (0.1 + works % 5 / 5)
        openings = []
        for work_index, random_value in zip(works.tolist(), random_values.tolist(), strict=True):
            first_character, second_character = (
                words.CHARACTERS[(2 * work_index + n) % len(words.CHARACTERS)] for n in (0, 1)
            )
            if random_value < 0.5:
                openings.append(f"{_build_title(work_index)} by Invented Author. ")
            else:
                openings.append(
                    f"So, {first_character} and {second_character}. " if random_value < 1 else ""
                )
        return openings

    def iter_reviews(self) -> Iterator[str]:
        sentence_texts = [
            f"{opener}{a} {connective} {b} {predicate}."
            for phrases, predicates in product(words.TOPICS, words.PREDICATES)
            for opener, (a, b), connective, predicate in product(
                words.OPENERS, permutations(phrases, 2), words.CONNECTIVES, predicates
            )
        ]
        sentences = pa.array(sentence_texts)
        group_size = len(sentence_texts) // (2 * len(words.TOPICS))
        guaranteed_pairs = self._sample_guaranteed_pairs(
            np.arange(FEATURED_COUNT), FEATURED_REVIEWS
        )
        written_count = 0
        (opening_rng,) = self.rng.spawn(1)
        for reader_indices, work_indices in chain(
            [guaranteed_pairs], self._sample_pairs(self.size.reviews)
        ):
            review_count = len(work_indices)
            edition_indices, stars = self._sample_editions_and_stars(reader_indices, work_indices)
            topic_indices = (
                work_indices * 5 + self.rng.integers(self.topic_counts[work_indices])
            ) % len(words.TOPICS)
            # Lengths are geometric, except that featured works have short reviews, to embed quickly.
            sentence_counts = np.where(
                work_indices < FEATURED_COUNT, 3, self.rng.geometric(0.12, review_count)
            )
            sentence_indices = (
                np.repeat(2 * topic_indices + (stars > 3), sentence_counts) * group_size
            )
            sentence_indices += self.rng.integers(group_size, size=len(sentence_indices))
            sentence_lists = pa.ListArray.from_arrays(
                np.append(0, sentence_counts.cumsum()), sentences.take(sentence_indices)
            )
            yield _format_rows(
                '{"user_id": "',
                [f"{reader:032x}" for reader in reader_indices.tolist()],
                '", "book_id": "',
                edition_indices + FIRST_EDITION_ID,
                '", "review_id": "',
                np.arange(review_count) + written_count,
                '", "rating": ',
                stars,
                ', "review_text": "',
                self._sample_openings(work_indices, opening_rng),
                pc.binary_join(sentence_lists, " "),
                '", "date_updated": "Thu Aug 17 15:15:35 -0700 2017", "n_votes": 0}',
            )
            written_count += review_count
