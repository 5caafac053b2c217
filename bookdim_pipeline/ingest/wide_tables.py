"""Detection of wide tables, which have a column of ratings for each reader or for each book."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from bookdim_pipeline.ingest import column_inference as inference
from bookdim_pipeline.ingest.column_scoring import SYNONYM, score_column, split_words
from bookdim_pipeline.ingest.config import ReadingConfig
from bookdim_pipeline.ingest.fields import ATTRIBUTE_WORDS, DETAIL_FIELDS, STATISTIC_WORDS
from bookdim_pipeline.ingest.layouts import Layout
from bookdim_pipeline.ingest.plain_table import BOOK_FIELDS, PlainTable
from bookdim_pipeline.ingest.table_structure import SAMPLE_ROWS
from bookdim_pipeline.storage.duckdb_utils import quote_literal

Orientation = Literal["readers", "books"]  # What the rating columns are.
WIDE_LAYOUT = "wide table"
MIN_COLUMNS = 2
MIN_COLUMNS_TO_INFER = 3
MIN_RATING_FRACTION = 0.6

_GENERIC_WORDS = (
    "ratings?|scores?|stars?|reviews?|overall|club|group|final|our|all|of|per|by|book|reader|member"
)
_NON_RATING_WORDS = (
    f"{ATTRIBUTE_WORDS}|id|no|nr|number|meeting|round|season|session|attend\\w+|notes?|comments?"
    "|goodreads|gr|amazon|storygraph|range|spread|diff\\w*|hours|edition|unnamed|highest|lowest"
    "|plot|characters?|writing|style|pac(e|ing)|story|prose|ending|enjoyment|performance|spice"
)
# A reader's column has none of these words, but a title may have some of them.
_NON_READER_NAME = re.compile(rf".*\b({_NON_RATING_WORDS})\b.*|(({_GENERIC_WORDS}) ?)*")
_NON_BOOK_NAME = re.compile(rf"(({_NON_RATING_WORDS}|{_GENERIC_WORDS}|books|read|rated|0)\b ?)*")
# The labels of rows that hold no ratings. DuckDB evaluates these patterns too.
_SUMMARY = rf"(({_GENERIC_WORDS})\W+)*({STATISTIC_WORDS})s?(\W+({_GENERIC_WORDS}|books))*\W*"
_NON_RATING_ROW = {
    "readers": f"(?i){_SUMMARY}",
    "books": rf"(?i){_SUMMARY}|(authors?|dates?|month|year|genres?|pages|notes|\w+ by)\W*",
}
# Matches an identifier such as num_awards or avgScore, but not reader_1.
_VARIABLE_NAME = re.compile(r"[a-z].*_[a-z].*|[a-z]+[A-Z].*")


class WideTable(NamedTuple):
    """One interpretation of a table as wide. Indices are 0-based positions in the header."""

    table: PlainTable
    orientation: Orientation
    label_index: int  # The column that names each row's book or reader.
    rating_indices: list[int]
    is_certain: bool

    @property
    def rating_columns(self) -> list[str]:
        return [self.table.structure.columns[index] for index in self.rating_indices]

    def format_description(self) -> str:
        columns = self.rating_columns
        return f"{len(columns)} columns ({_format_names(columns)}) as {self.orientation}"

    def build_layout(self) -> Layout:
        """Return the layout of the book attributes, which `build_unpivot_fields` completes."""
        fields = (
            self.table.build_fields(is_catalogue=False) if self.orientation == "readers" else {}
        )
        book_attribute_fields = BOOK_FIELDS | DETAIL_FIELDS | {"isbn13", "series_position"}
        fields = {field: sql for field, sql in fields.items() if field in book_attribute_fields}
        return Layout(WIDE_LAYOUT, "", "opinions", "", fields, "auto", display_names=True)

    def build_unpivot_fields(self) -> dict[str, tuple[str, str]]:
        """Return the SQL and a description of the fields that produce a row per rating cell."""
        label_sql = f"c{self.label_index + 1}"
        cells_sql = ", ".join(f"c{index + 1}" for index in self.rating_indices)
        pattern_sql = quote_literal(_NON_RATING_ROW[self.orientation])
        has_ratings_sql = (
            f"coalesce(NOT regexp_full_match(trim_cell({label_sql}), {pattern_sql}), "
            f"trim_cell(concat({cells_sql})) IS NOT NULL)"
        )
        names = self.rating_columns
        if self.orientation == "readers":
            name_field = "user_id"
            label_field = None if self.table.mapping.keys() & BOOK_FIELDS else "title"
        else:
            name_field = "book_id" if all(map(str.isdecimal, names)) else "title"
            label_field = "user_id"
            # A form names its columns "Question [Title]".
            matches = [re.fullmatch(r".*\[(.+)\]", name) for name in names]
            names = [match[1] for match in matches if match] if all(matches) else names
            names = [name if " " in name else name.replace("_", " ") for name in names]
        names_sql = ", ".join(map(quote_literal, names))
        # The descriptions are stored in dump_files, so they must not contain readers' names.
        fields = {
            name_field: (f"unnest(if({has_ratings_sql}, [{names_sql}], []))", "(the column names)"),
            "rating": (
                f"unnest(if({has_ratings_sql}, [{cells_sql}], []))",
                f"({len(names)} columns)",
            ),
        }
        if label_field:
            fields[label_field] = (label_sql, f"column {self.label_index + 1}")
        return fields

    def build_warning(self, used_columns: Sequence[str]) -> str:
        unused_columns = [
            column
            for index, column in enumerate(self.table.structure.columns)
            if index not in (self.label_index, *self.rating_indices)
            and column not in ("", *used_columns)
        ]
        suffix = (
            f" These columns are not read: {_format_names(unused_columns, 20)}."
            if unused_columns
            else ""
        )
        return f"it is a wide table, with {self.format_description()}.{suffix}"


def _format_names(names: Sequence[str], limit: int = 5) -> str:
    printable_names = ["".join(filter(str.isprintable, name[:30])) for name in names[:limit]]
    return ", ".join(printable_names) + ", ..." * (len(names) > limit)


def find_wide_candidates(table: PlainTable, config: ReadingConfig) -> list[WideTable]:
    """Return the wide interpretations of `table`. `is_certain` implies a single candidate."""
    mapping = table.mapping
    if table.one_reader or "review_id" in mapping or len(table.structure.columns) <= MIN_COLUMNS:
        return []
    has_book = bool(mapping.keys() & BOOK_FIELDS)
    orientations: list[Orientation] = ["readers", "books"]
    if config.wide != "auto":
        orientations = [config.wide]
    elif has_book or "user_id" not in mapping and "author" in mapping:
        orientations = ["readers"]
    elif "user_id" in mapping:
        orientations = ["books"]
    max_rating = max(10, int(re.findall(r"\d+", f"10-{config.rating_scale}")[-1]))
    candidates = list(filter(None, (_find_candidate(table, o, max_rating) for o in orientations)))
    if len(candidates) == 2:
        candidates = _select_by_title_words(candidates)
    is_decided = len(candidates) == 1 and (config.wide != "auto" or _is_unambiguous(candidates[0]))
    return [candidate._replace(is_certain=is_decided) for candidate in candidates]


def format_wide_hint(candidates: Sequence[WideTable]) -> str:
    options = [
        f"--wide {candidate.orientation} to read {candidate.format_description()}"
        for candidate in candidates
    ]
    return f"If it is a wide table, add {', or '.join(options)}." if options else ""


def has_proper_names(candidate: WideTable) -> bool:
    """Return whether there are MIN_COLUMNS_TO_INFER rating columns, under 30% named as variables."""
    names = candidate.rating_columns
    is_proper = inference.compute_fraction(_VARIABLE_NAME.fullmatch, names) < 0.3
    return len(names) >= MIN_COLUMNS_TO_INFER and is_proper


def _is_unambiguous(candidate: WideTable) -> bool:
    """Return whether the table cannot be a catalogue or a long table with further numbers."""
    table = candidate.table
    mapping = table.mapping
    if (
        "book_id" in table.build_fields(is_catalogue="isbn" not in mapping)
        and candidate.orientation == "readers"
    ):
        return False
    if mapping.keys() >= {"user_id", "rating"} and mapping.keys() & BOOK_FIELDS:
        return False
    if "review_text" in mapping and "review" in mapping["review_text"].lower():
        reviews = table.structure.get_values(mapping["review_text"])
        if inference.measure_text(inference.drop_placeholders(reviews)):
            return False
    return has_proper_names(candidate)


def _select_by_title_words(candidates: list[WideTable]) -> list[WideTable]:
    """Select the candidate with title words in its book labels and not in its reader labels."""
    first_candidate = candidates[0]
    header_fraction = inference.measure_title_words(first_candidate.rating_columns)
    labels = first_candidate.table.structure.get_cells(first_candidate.label_index)
    label_fraction = inference.measure_title_words(inference.drop_placeholders(labels))
    if max(header_fraction, label_fraction) < 0.25 or min(header_fraction, label_fraction) > 0.05:
        return candidates
    return [candidates[header_fraction > label_fraction]]


def _find_label_index(table: PlainTable, orientation: Orientation) -> int | None:
    """Return the index of the column that names each row."""
    structure = table.structure
    label_fields = ("title", "book_id", "isbn") if orientation == "readers" else ("user_id",)
    for field in filter(table.mapping.__contains__, label_fields):
        return structure.columns.index(table.mapping[field])
    fallback_index = None
    for index, column in enumerate(structure.columns):
        cells = inference.drop_placeholders(structure.get_cells(index))
        if not cells or len(set(cells)) < 0.8 * len(cells):
            continue
        is_attribute = column and _NON_READER_NAME.fullmatch(split_words(column))
        is_unassigned = not is_attribute and column not in table.mapping.values()
        if is_unassigned and inference.measure_names(cells) >= 0.6:
            return index
        if index == 0 and orientation == "books" and inference.measure_ratings(cells) < 1:
            fallback_index = (
                index  # An anonymous survey identifies a response by its time or number.
            )
    return fallback_index


def _find_candidate(
    table: PlainTable, orientation: Orientation, max_rating: int
) -> WideTable | None:
    structure = table.structure
    label_index = _find_label_index(table, orientation)
    if label_index is None:
        return None
    has_mapped_label = structure.columns[label_index] in ("", *table.mapping.values())
    non_rating_pattern = _NON_READER_NAME if orientation == "readers" else _NON_BOOK_NAME
    assigned_columns = [
        column
        for field, column in table.mapping.items()
        if field != "rating"
        or score_column(structure, column, field) >= SYNONYM
        and "my" not in split_words(column).split()
    ]
    column_indices = [
        index
        for index, column in enumerate(structure.columns)
        if index != label_index
        and column not in assigned_columns
        and not non_rating_pattern.fullmatch(split_words(column))
        # A row of ratings must not be mistaken for a header.
        and (has_mapped_label or not inference.measure_ratings([column]))
    ]
    if len(column_indices) < MIN_COLUMNS:
        return None
    labels = structure.get_cells(label_index)
    row_indices = [
        n
        for n, label in enumerate(labels)
        if label and not re.fullmatch(_NON_RATING_ROW[orientation], label)
    ]
    if len({labels[n] for n in row_indices}) < 0.8 * len(row_indices):
        return None
    ratings: dict[int, list[float | None]] = {}
    empty_indices = []
    for index in column_indices:
        all_cells = structure.get_cells(index)
        cells = [all_cells[n] for n in row_indices]
        non_empty_cells = inference.drop_placeholders(cells)
        if not non_empty_cells:
            empty_indices.append(index)
        elif _are_ratings(non_empty_cells, max_rating, is_before_label=index < label_index):
            ratings[index] = list(map(inference.parse_rating, cells))
    for index in list(ratings):
        if _is_summary(index, ratings, split_words(structure.columns[index])):
            del ratings[index]
    if len(ratings) < MIN_COLUMNS:
        return None
    # A column that is empty in the sample may have ratings in later rows.
    unsampled_indices = empty_indices if len(structure.sample) >= SAMPLE_ROWS else []
    return WideTable(table, orientation, label_index, sorted([*ratings, *unsampled_indices]), False)


def _are_ratings(cells: list[str], max_rating: int, is_before_label: bool) -> bool:
    values = [value for value in map(inference.parse_rating, cells) if value is not None]
    in_range_values = [value for value in values if 0 <= value <= max_rating]
    if len(in_range_values) < max(MIN_RATING_FRACTION * len(cells), 0.9 * len(values)):
        return False
    is_flag = max(values) <= 1 and (0 in values or len(values) > 5)
    is_counter = (is_before_label and values == sorted(values)) or (
        len(cells) > 5 and inference.is_row_number(cells)
    )
    return not (is_flag or is_counter or inference.are_averages(cells, min_decimals=2))


def _is_summary(index: int, ratings: dict[int, list[float | None]], name: str) -> bool:
    """Return whether a column is the mean of the others, or the min or max that `name` denotes."""
    is_fractional = any(value and value % 0.5 for value in ratings[index])
    extremum_function = {"max": max, "maximum": max, "min": min, "minimum": min}.get(name)
    if not extremum_function and not is_fractional:
        return False
    matches = []
    for row_index, value in enumerate(ratings[index]):
        other_values = [
            v
            for i, column in ratings.items()
            if i != index and (v := column[row_index]) is not None
        ]
        if value is not None and len(other_values) >= 2:
            expected = extremum_function(other_values) if extremum_function else fmean(other_values)
            matches.append(abs(value - expected) <= 0.051)
    return len(matches) >= 2 and fmean(matches) >= 0.9
