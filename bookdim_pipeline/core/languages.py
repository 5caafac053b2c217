"""Normalization of language codes and names, with the tables of `langcodes`."""

import re
from functools import cache

from langcodes.data_dicts import LANGUAGE_REPLACEMENTS
from langcodes.registry_parser import parse_registry


@cache
def normalize_language(value: str) -> str:
    """Return the shortest ISO 639 code of a tag such as en-US or eng, or of a name.

    An unknown name is returned in lower case.
    """
    name = value.strip().lower()
    if match := re.fullmatch(r"([a-z]{2,3})([-_].*)?", name):
        code = match[1]
    else:
        # A native name, such as Deutsch, often starts with the language's three-letter code.
        code = _load_codes_by_name().get(name.partition(" (")[0]) or LANGUAGE_REPLACEMENTS.get(
            name[:3], name
        )
    return str(LANGUAGE_REPLACEMENTS.get(code, code)).partition("-")[0]


@cache
def _load_codes_by_name() -> dict[str, str]:
    """Return the code of each English name in the IANA registry. The shortest has precedence."""
    codes: dict[str, str] = {}
    for entry in parse_registry():  # The registry lists the two-letter codes first.
        if entry.get("Type") == "language":
            for name in entry["Description"]:
                codes.setdefault(
                    name.lower().partition(" (")[0].removeprefix("modern "), entry["Subtag"]
                )
    return codes
