"""Every table's columns. Writes enforce these, and docs/tables.md is generated from them."""

from collections.abc import Sequence

from bookdim_pipeline.schemas import content, entropy, gems, reading, results

SCHEMAS = {
    schema.name: schema
    for group in (entropy, gems, content, results, reading)
    for schema in group.TABLES
}
RANKING_COLUMNS = ("entropy_adjusted", "entropy", "vendi", "order2_dimensions")  # ranking columns


def resolve_extra_column_names(columns: Sequence[str]) -> list[str]:
    """Return the stored name of each of `columns`, prefixed with "kept_" if it would collide."""
    # These are the working columns of review selection.
    reserved_names = {
        "shard",
        "filter_status",
        "detected_language",
        "sample_hash",
        "duplicate_key",
        "truncated",
        "work_id",
    }
    reserved_names |= {
        *SCHEMAS["raw_reviews"].column_names,
        *SCHEMAS["selected_reviews"].column_names,
    }
    names = []
    for column in columns:
        name = column.strip()
        while name.lower() in reserved_names:
            name = f"kept_{name}"
        reserved_names.add(name.lower())
        names.append(name)
    return names


def render_data_dictionary() -> str:
    """Return the Markdown text of docs/tables.md."""
    lines = [
        "# Tables\n",
        "Each table is stored at `DIR/tables/NAME.parquet`, which `pandas.read_parquet` opens. A "
        "sharded table is a directory with one file per shard. `make docs` generates this page "
        "from `schemas/`, and a test checks that it is current.",
    ]
    for schema in SCHEMAS.values():
        suffix = " This table is sharded." if schema.is_sharded else ""
        lines += [f"\n## {schema.name}\n", schema.description + suffix]
        lines += ["\n| Column | Type | Meaning |", "|---|---|---|"]
        lines += [f"| `{c.name}` | {c.type.name} | {c.description} |" for c in schema.columns]
    return "\n".join(lines)
