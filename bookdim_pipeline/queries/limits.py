"""Row limits. They are in their own module so that the CLI can import them without DuckDB."""

DEFAULT_ROW_LIMIT = 20
MAX_ROW_LIMIT = 10**9
DEFAULT_CONCEPT_BOOKS = 100
