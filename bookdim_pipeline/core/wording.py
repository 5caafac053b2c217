"""Formatting of counts for sentences."""


def format_count(count: int, noun: str) -> str:
    """Return `count` with thousands separators, and `noun` with an "s" unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
