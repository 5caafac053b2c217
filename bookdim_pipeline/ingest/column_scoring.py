"""Scores of each column for each field, from the column's name and its sample values.

A column that scores `CERTAIN` or more is assigned to the field. A lower score only leads to a
proposed `--column` option or a warning.
"""

import re
import shlex
import unicodedata
from collections.abc import Collection, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from bookdim_pipeline.ingest import column_inference as inference
from bookdim_pipeline.ingest.fields import ATTRIBUTE_WORDS, FIELDS
from bookdim_pipeline.ingest.records import PARENT_PREFIX
from bookdim_pipeline.ingest.table_structure import TableStructure

# Values alone score below PLAUSIBLE, and add less than 1 to a name's score.
PLAUSIBLE = 1  # The name contains a keyword of the field.
CERTAIN = 2  # The name matches the field's compound pattern.
SYNONYM = 3  # The name is in the last tier of the field's synonyms; earlier tiers score more.
MIN_FIT = 0.8
MIN_EVIDENCE = 0.5
_ATTRIBUTE_NAME = re.compile(rf"\b({ATTRIBUTE_WORDS})\b")


class Candidate(NamedTuple):
    """A column that may hold a field, with one of its values."""

    field: str
    column: str
    score: float
    example: str

    @property
    def option(self) -> str:
        return format_column_option(self.field, self.column)

    def format_description(self) -> str:
        return f'{self.column} (for example "{self.example}")'


@lru_cache(maxsize=1 << 14)
def normalize_name(name: str) -> str:
    """Normalize a column name, so that reviewText, Review Text and review_text are equal."""
    return re.sub(r"[\W_]+", "", name).lower() or name


def split_words(name: str) -> str:
    """Return the words of a column name in lower case, without accents, joined by spaces."""
    unaccented_name = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name))
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", unaccented_name)
    return " ".join(re.findall(r"[^\W_]+", spaced_name.lower()))


def format_column_option(field: str, column: str) -> str:
    is_shell_safe = re.fullmatch(r"[\w.#/:-]*", column)
    return f"--column {field}={column if is_shell_safe else shlex.quote(column)}"


@cache
def _build_synonym_scores(field: str) -> dict[str, int]:
    tiers = reversed(FIELDS[field].synonyms.split("|"))
    return {normalize_name(n): s for s, tier in enumerate(tiers, SYNONYM) for n in tier.split()}


@lru_cache(maxsize=1 << 14)
def _score_name(column: str) -> dict[str, int]:
    """Return the score of the name `column` for each field that it indicates."""
    words = split_words(column[:80])
    scores = {}
    for field, spec in FIELDS.items():
        if score := _build_synonym_scores(field).get(normalize_name(column)):
            scores[field] = score
        elif spec.compound and re.fullmatch(spec.compound, words):
            scores[field] = CERTAIN
        elif spec.keywords and re.search(rf"\b({spec.keywords})\b", words):
            scores[field] = 0 if _ATTRIBUTE_NAME.search(words) else PLAUSIBLE
    return scores


def score_column(structure: TableStructure, column: str, field: str) -> float:
    """Return how strongly the name and the sample values of `column` indicate `field`."""
    name_score = _score_name(column).get(field, 0)
    spec = FIELDS[field]
    if name_score >= SYNONYM and not spec.compound:
        return name_score
    cells = inference.drop_placeholders(structure.get_values(column))
    if name_score >= SYNONYM:
        return _discount_synonym(name_score, field, cells)
    if spec.measure_fit(cells) < MIN_FIT:
        return 0
    if name_score == CERTAIN:  # An id identifies a reader better than a name does.
        return name_score + 0.5 * ("id" in split_words(column).split())
    value_score = 0.9 * spec.measure_evidence(cells) if spec.measure_evidence else 0
    if field == "rating" and inference.are_averages(cells, min_decimals=2):
        return 0
    is_in_rating_range = inference.measure_ratings(cells) == 1
    if is_in_rating_range and (
        field != "rating" and not name_score or any(c[0] == "-" for c in cells)
    ):
        return 0  # Small integers alone suggest no id, and negative ones are class labels.
    if name_score:
        return name_score + value_score
    if _ATTRIBUTE_NAME.search(split_words(column)) or inference.is_row_number(cells):
        return 0
    # A constant column scores 0.
    return value_score if value_score >= 0.9 * MIN_EVIDENCE and len(set(cells)) > 1 else 0


def _discount_synonym(score: int, field: str, cells: list[str]) -> float:
    """Lower the score of a synonym whose values are not those of `field`."""
    if field == "review_text" and inference.measure_counts(cells) >= 0.9:
        return 0
    if field != "genres" and inference.measure_objects(cells) >= 0.9:
        return 0
    return score - 0.5 * (field == "rating" and inference.are_averages(cells))


def _list_unassigned_columns(
    structure: TableStructure, assigned_columns: Collection[str]
) -> list[str]:
    return [
        c
        for c in structure.columns
        if c and c not in assigned_columns and not c.startswith(PARENT_PREFIX)
    ]


def find_certain_columns(
    structure: TableStructure, explicit: Mapping[str, str]
) -> dict[str, list[str]]:
    """Return the highest-scoring columns of each field that is certain and not in `explicit`.

    A field has several columns only if their names are synonyms of the same tier.
    """
    scores: dict[str, list[tuple[float, str]]] = {}
    for column in _list_unassigned_columns(structure, explicit.values()):
        for field, name_score in _score_name(column).items():
            if name_score >= CERTAIN and field not in explicit:
                score = score_column(structure, column, field)
                scores.setdefault(field, []).append((score, column))
    columns_by_field = {}
    for field in filter(scores.__contains__, FIELDS):
        best_score = max(scores[field])[0]
        columns = [column for score, column in scores[field] if score == best_score]
        if best_score >= SYNONYM or best_score >= CERTAIN and len(columns) == 1:
            columns_by_field[field] = columns
    return columns_by_field


def build_candidate(structure: TableStructure, column: str, field: str, score: float) -> Candidate:
    cells = inference.drop_placeholders(structure.get_values(column))
    example = "".join(filter(str.isprintable, " ".join(cells[0].split()))) if cells else ""
    return Candidate(field, column, score, example[:40] + "..." * (len(example) > 40))


def propose_columns(
    structure: TableStructure, mapping: Mapping[str, str], fields: Collection[str]
) -> dict[str, Candidate]:
    """Choose at most one column outside `mapping` for each of `fields`, highest score first."""
    book_column = mapping.get("book_id") or mapping.get("title")
    scored_columns = []
    for column in _list_unassigned_columns(structure, mapping.values()):
        # Another field's name, such as "isbn13" or "user_name", disables inference from values.
        is_reserved = max(_score_name(column).values(), default=0) >= CERTAIN
        for field in fields:
            score = score_column(structure, column, field)
            if score < PLAUSIBLE and is_reserved and field != "review_text":
                continue
            if score and not _describes_book(structure, column, field, book_column):
                scored_columns.append((score, field, column))
    proposals: dict[str, Candidate] = {}
    for score, field, column in sorted(scored_columns, key=lambda entry: -entry[0]):
        if field not in proposals and all(c.column != column for c in proposals.values()):
            proposals[field] = build_candidate(structure, column, field, score)
    return {field: proposals[field] for field in FIELDS if field in proposals}


def _describes_book(
    structure: TableStructure, column: str, field: str, book_column: str | None
) -> bool:
    """Return whether `column` is constant within each book, unlike a reader, rating or review."""
    if not book_column or field not in ("user_id", "rating", "review_text"):
        return False
    books = structure.get_values(book_column)
    has_repeats = len(set(books)) <= len(books) - 2
    return has_repeats and inference.is_constant_per_key(structure.get_values(column), books)
