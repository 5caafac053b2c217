"""Inference of a layout for a table that matches no named one, from its header and sample rows."""

import re
from collections.abc import Mapping

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ingest import column_inference as inference
from bookdim_pipeline.ingest.column_mapping import (
    LayoutMatch,
    UnrecognizedTableError,
    format_placeholder,
)
from bookdim_pipeline.ingest.column_scoring import (
    CERTAIN,
    PLAUSIBLE,
    SYNONYM,
    Candidate,
    build_candidate,
    find_certain_columns,
    format_column_option,
    normalize_name,
    propose_columns,
    score_column,
    split_words,
)
from bookdim_pipeline.ingest.fields import (
    DETAIL_FIELDS,
    DISPLAY_NAME_COLUMN,
    GENRE_COLUMN,
    INTERACTION_FIELDS,
    PARENT_BOOK_KEYS,
)
from bookdim_pipeline.ingest.layouts import PLAIN_LAYOUT, Layout, Role
from bookdim_pipeline.ingest.records import PARENT_PREFIX
from bookdim_pipeline.ingest.table_structure import TableStructure

BOOK_FIELDS = {"title", "book_id", "isbn", "work_id"}
_FIELD_DESCRIPTIONS = {
    "review_text": "a review",
    "rating": "a rating",
    "user_id": "a reader",
    "book_id": "a book id",
    "title": "a title",
    "author": "an author",
}


class PlainTable:
    """The assignment of a plain table's columns to fields.

    `explicit` holds the resolved `--column` options. With `one_reader`, the table is one reader's
    library, which needs only a book column.
    """

    def __init__(
        self, structure: TableStructure, explicit: Mapping[str, str], one_reader: bool
    ) -> None:
        self.structure = structure
        self.explicit = dict(explicit)
        self.one_reader = one_reader
        self.warnings: list[str] = []
        self._assign_columns()
        if explicit.get("title") == "" and not self.mapping.keys() & {"review_text", "user_id"}:
            del self.explicit["title"]  # The option targets review headlines, not a catalogue.
            self._assign_columns()
        self._correct_assignments()

    def _assign_columns(self) -> None:
        self.certain_columns = find_certain_columns(self.structure, self.explicit)
        self.mapping = {field: columns[0] for field, columns in self.certain_columns.items()}
        self.mapping |= _map_parent_columns(self.structure)
        self.mapping |= {field: column for field, column in self.explicit.items() if column}

    def _is_inferred(self, field: str, score_limit: float = float("inf")) -> bool:
        """Return whether `field` was assigned by a score under `score_limit`, not by an option."""
        if field not in self.mapping or field in self.explicit:
            return False
        return score_column(self.structure, self.mapping[field], field) < score_limit

    def _get_values(self, field: str) -> list[str]:
        return self.structure.get_values(self.mapping[field])

    @property
    def _books(self) -> list[str]:
        """The book of each sample row; empty if no column identifies it."""
        field = next(filter(self.mapping.__contains__, ("book_id", "title", "isbn")), None)
        return self._get_values(field) if field else []

    @property
    def _has_repeated_books(self) -> bool:
        books = list(filter(None, self._books))
        return len(set(books)) < len(books)

    def _correct_assignments(self) -> None:
        """Undo the assignments that the table's other columns contradict."""
        mapping = self.mapping
        if "tags" not in mapping:
            mapping.pop("tag_count", None)
        if self._is_inferred("user_id", SYNONYM) and (
            self.one_reader or not mapping.keys() & {"rating", "review_text"}
        ):
            del mapping["user_id"]
        if not self._books:
            return
        if self._is_inferred("rating") and self._has_site_averages():
            option = format_column_option("rating", mapping["rating"])
            if self.one_reader or mapping.keys() & {"user_id", "review_text"}:
                self.warnings.append(
                    f"the column {mapping['rating']} holds averages, so it is not read as a "
                    f"reader's ratings. If the ratings are a reader's own, add {option}."
                )
            mapping.setdefault("average_rating", mapping.pop("rating"))
        if self._is_inferred("review_text") and self._has_descriptions_as_reviews():
            mapping.setdefault("description", mapping.pop("review_text"))
        if self._is_inferred("description") and not self._has_book_descriptions():
            del mapping["description"]

    def _has_site_averages(self) -> bool:
        ratings = self._get_values("rating")
        if self.one_reader:
            is_personal = re.search(r"\b(my|your|user)\b", split_words(self.mapping["rating"]))
            return not is_personal and inference.are_averages(ratings, min_decimals=2)
        has_reader = self.mapping.keys() & {"user_id", "review_id"}
        is_decidable = not has_reader or self._has_repeated_books
        is_constant = inference.is_constant_per_key(ratings, self._books)
        return is_decidable and is_constant and inference.are_averages(ratings)

    def _has_descriptions_as_reviews(self) -> bool:
        """Return whether the text is a catalogue's description, as `comments` is in Calibre."""
        fields = self.mapping.keys()
        is_catalogue = "author" in fields and fields & {"isbn", "book_id"}
        has_reader = self.one_reader or fields & {"user_id", "review_id"}
        is_generic = re.fullmatch(r"(?i)comments?|text|body|content", self.mapping["review_text"])
        return bool(is_catalogue and is_generic and not has_reader and not self._has_repeated_books)

    def _has_book_descriptions(self) -> bool:
        """Return whether the description column describes the book, not the row's review."""
        name = normalize_name(self.mapping["description"])
        if "book" in name:
            return True
        if self._has_repeated_books:
            rows = zip(self._books, self._get_values("description"), strict=True)
            pairs = {row for row in rows if all(row)}
            duplicate_row_count = len(self._books) - len(set(self._books))
            return len(pairs) - len(dict(pairs)) <= duplicate_row_count / 2
        if "review_text" in self.mapping:
            return name != "summary"
        return "user_id" not in self.mapping

    def build_fields(self, is_catalogue: bool) -> dict[str, str]:
        """Return the SQL of each field over {column} placeholders."""
        fields = {field: format_placeholder(column) for field, column in self.mapping.items()}
        genre_columns = [
            c for c in self.structure.columns if GENRE_COLUMN.fullmatch(normalize_name(c))
        ]
        if self._is_inferred("genres") and len(genre_columns) > 1:
            # The main genre comes first: genre, then genres, genre2 and subgenre.
            ordered_columns = sorted(genre_columns, key=lambda column: len(normalize_name(column)))
            fields["genres"] = (
                f"merge_genres([{', '.join(map(format_placeholder, ordered_columns))}])"
            )
        if "book_id" in self.explicit:
            return fields
        has_id_column = is_catalogue and "id" in map(normalize_name, self.structure.columns)
        if has_id_column and ("book_id" not in fields or self._is_inferred("book_id", SYNONYM)):
            fields["book_id"] = "{id}"
        elif "book_id" not in fields and "work_id" in fields:
            fields["book_id"] = f"'work:' || parse_id({fields['work_id']})"
        elif (
            "book_id" not in fields and "isbn" in fields and (is_catalogue or "title" not in fields)
        ):
            fields["book_id"] = f"parse_isbn_id(trim_cell({fields['isbn']}))"
        return fields

    def match_layout(self) -> LayoutMatch | None:
        """Return the table's layout, or None if it lacks the fields of every role.

        Raise BookdimError if reading the table as assigned would misread or discard its rows.
        """
        is_catalogue = "title" in self.mapping and not self.mapping.keys() & {
            "review_text",
            "user_id",
        }
        fields = self.build_fields(is_catalogue)
        role = self._select_role(fields, is_catalogue)
        if not role:
            return None
        if role == "books" and "rating" not in self.explicit:
            fields.pop("rating", None)  # It is the owner's rating or the site's average.
        self._reject_ties(fields)
        self._reject_joined_reviews()
        candidates = self._propose_missing_columns()
        if role == "opinions" and not self.one_reader:
            self._reject_unidentified_rows(candidates)
        has_names = DISPLAY_NAME_COLUMN.fullmatch(normalize_name(self.mapping.get("user_id", "")))
        layout = Layout(PLAIN_LAYOUT, "", role, "", fields, "auto", display_names=bool(has_names))
        warnings = [
            f"the column {candidate.format_description()} is not read, but looks like "
            f"{_FIELD_DESCRIPTIONS[candidate.field]}. To read it, add {candidate.option}."
            for candidate in candidates.values()
            if self._should_emit_warning(candidate, role)
        ]
        return LayoutMatch(layout, (*self.warnings, *warnings), self._format_hint(candidates))

    def _select_role(self, fields: Mapping[str, str], is_catalogue: bool) -> Role | None:
        if self.one_reader:
            return "opinions" if fields.keys() & {"title", "isbn", "book_id"} else None
        if is_catalogue:
            return "books" if fields.keys() & {"book_id", "author"} else None
        if "review_text" in fields or {"user_id", "rating"} <= fields.keys():
            return "opinions"
        has_details = "book_id" in fields and fields.keys() & DETAIL_FIELDS
        return "details" if has_details and not fields.keys() & INTERACTION_FIELDS else None

    def _reject_ties(self, fields: Mapping[str, str]) -> None:
        for field, columns in self.certain_columns.items():
            if len(columns) > 1 and field in fields and field in self.mapping:
                if len(set(map(normalize_name, columns))) == 1:
                    raise BookdimError(f"two columns are named {columns[0]}. Rename one of them.")
                tied_candidates = [
                    build_candidate(self.structure, c, field, CERTAIN) for c in columns
                ]
                raise BookdimError(
                    f"the columns {' and '.join(columns)} could each be {field}.\nAdd "
                    + " or ".join(
                        f"{c.option} to read {c.format_description()}" for c in tied_candidates
                    )
                    + "."
                )

    def _reject_joined_reviews(self) -> None:
        if not self._is_inferred("review_text") or "user_id" in self.mapping or self.one_reader:
            return
        column = self.mapping["review_text"]
        is_plural = re.search(r"(reviews|comments)\b", split_words(column))
        is_per_book = is_plural and self._books and not self._has_repeated_books
        if is_per_book and inference.are_joined_reviews(self._get_values("review_text")):
            raise UnrecognizedTableError(
                f"each cell of the column {column} holds several reviews, but each review "
                "needs a row of its own. Split the cells into rows, or save the table as "
                "JSON with a list of reviews for each book."
            )

    def _reject_unidentified_rows(self, candidates: Mapping[str, Candidate]) -> None:
        """Raise BookdimError if an unmapped column probably holds the book or reader identifier."""
        required_fields = ["title", "book_id"] if not self.mapping.keys() & BOOK_FIELDS else []
        if self.mapping.keys() >= {"rating", "review_text"}:
            required_fields.append("user_id")
        for candidate in filter(None, map(candidates.get, required_fields)):
            has_distinct_values = len(set(self.structure.get_values(candidate.column))) > 1
            if candidate.score >= PLAUSIBLE and has_distinct_values:
                subject = "reader" if candidate.field == "user_id" else "book"
                raise BookdimError(
                    f"no column is known to name the {subject}, but {candidate.column} may.\n"
                    f"{self._format_hint(candidates)} If {candidate.column} does not name the "
                    f"{subject}, delete that column."
                )

    def _propose_missing_columns(self) -> dict[str, Candidate]:
        """Return a candidate for each missing field. Values alone select only required fields."""
        missing_fields = [f for f in _FIELD_DESCRIPTIONS if f not in self.mapping | self.explicit]
        if self.one_reader:
            missing_fields = [
                field for field in missing_fields if field in ("title", "author", "rating")
            ]
        proposals = propose_columns(self.structure, self.mapping, missing_fields)
        has_book = bool(self.mapping.keys() & BOOK_FIELDS) or "title" in self.explicit
        has_book |= any(f in BOOK_FIELDS and c.score >= PLAUSIBLE for f, c in proposals.items())
        for field in ("title", "book_id"):
            if field in proposals and proposals[field].score < PLAUSIBLE:
                if has_book or not self._may_identify_books(proposals[field].column):
                    missing_fields.remove(field)
                else:
                    has_book = True
            elif field in missing_fields and field not in proposals:
                missing_fields.remove(field)
        if not ({"rating", "review_text"} & (self.mapping.keys() | proposals.keys())):
            missing_fields = [field for field in missing_fields if field != "user_id"]
        return propose_columns(self.structure, self.mapping, missing_fields)

    def _may_identify_books(self, column: str) -> bool:
        """Return whether `column` repeats its values, as the book of many reviews does."""
        cells = self.structure.get_values(column)
        return self.one_reader or len(set(cells)) <= 0.7 * len(cells)

    def _should_emit_warning(self, candidate: Candidate, role: Role) -> bool:
        if self.one_reader:
            return candidate.field != "title" and candidate.score >= PLAUSIBLE
        if role != "opinions":  # A catalogue with repeated books may be a table of interactions.
            return (
                role == "books"
                and candidate.field in INTERACTION_FIELDS
                and self._has_repeated_books
            )
        return True

    def build_hint(self) -> str:
        """Return the options that would make an unrecognized table readable, or ""."""
        return self._format_hint(self._propose_missing_columns())

    def _format_hint(self, candidates: Mapping[str, Candidate]) -> str:
        fields = self.mapping.keys() | candidates.keys()
        has_interactions = "review_text" in fields or {"user_id", "rating"} <= fields
        if not (candidates and fields & BOOK_FIELDS and (has_interactions or self.one_reader)):
            return ""
        options = " ".join(candidate.option for candidate in candidates.values())
        assignments = ", ".join(
            f"{c.format_description()} as {c.field}" for c in candidates.values()
        )
        return f"Add {options} to read {assignments}."


def _map_parent_columns(structure: TableStructure) -> dict[str, str]:
    """Map book fields to the parent object, since a nested review's title is its headline."""
    keys = {
        normalize_name(column.removeprefix(PARENT_PREFIX)): column
        for column in structure.columns
        if column.startswith(PARENT_PREFIX)
    }
    if not keys.keys() & {"booktitle", "title", "name", "bookid", "asin", "isbn"}:
        return {}
    return {
        field: keys[normalize_name(name)]
        for field, names in PARENT_BOOK_KEYS.items()
        for name in reversed(names.split())
        if normalize_name(name) in keys
    }
