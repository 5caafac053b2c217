"""Write the terms that name masking keeps: python scripts/build_theme_terms.py WORDNET_DIRECTORY

The directory has the database files of WordNet 3.0, such as /usr/share/wordnet from Debian's
wordnet-base. A term is a capitalised lemma of up to three words, all with a frequency of at least
MIN_FREQUENCY, that WordNet files under a people, a place, a faith or a period.
"""

import re
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from wordfreq import word_frequency

OUTPUT_PATH = Path(__file__).parents[1] / "bookdim_pipeline/reviews/theme_terms.txt"
# Noun senses, as lemma.sense_number. Every hyponym and instance of one is a term.
PLACE_ROOTS = "location.1 land.4 body_of_water.1 geological_formation.1 empire.2"
FAITH_ROOTS = "religion.1 religion.2 supreme_being.1 koran.1 torah.1"
PEOPLE_ROOTS = """inhabitant.1 native.1 indian.1 african.1 slav.1 semite.1 jew.1 people.1
    ethnic_group.1 religious_person.1 natural_language.1"""
PERIOD_ROOTS = """time_period.1 war.1 cold_war.2 revolution.2 dynasty.1 artistic_movement.1
    political_orientation.1"""
REGION_ROOTS = "region.3"
CALENDAR_ROOTS = "calendar_month.1 day_of_the_week.1"  # these are not terms
MIN_FREQUENCY = 5e-7
PERSON_FILE_NUMBER = "18"


class Synset(NamedTuple):
    lemmas: list[str]
    hypernyms: list[str]  # offsets in data.noun
    pertainyms: list[str]  # the nouns that an adjective pertains to
    is_individual: bool  # whether it is one real or fictional person


def read_synsets(path: Path) -> dict[str, Synset]:
    synsets = {}
    for line in path.read_text().splitlines():
        if not line.startswith(" "):
            offset, file_number, _, lemma_count, *fields = line.partition("|")[0].split()
            lemmas = [lemma.partition("(")[0] for lemma in fields[: 2 * int(lemma_count, 16) : 2]]
            synsets[offset] = Synset(
                lemmas,
                re.findall(r" @i? (\d{8}) n", line),
                re.findall(r" \\ (\d{8}) n", line),
                file_number == PERSON_FILE_NUMBER and " @i " in line,
            )
    return synsets


wordnet_directory = Path(sys.argv[1])
nouns = read_synsets(wordnet_directory / "data.noun")
senses_by_lemma = {
    line.split()[0]: re.findall(r"\b\d{8}\b", line)
    for line in (wordnet_directory / "index.noun").read_text().splitlines()
}


@cache
def list_ancestors(offset: str) -> frozenset[str]:
    return frozenset([offset]).union(*map(list_ancestors, nouns[offset].hypernyms))


def find_senses(names: str) -> set[str]:
    pairs = (name.split(".") for name in names.split())
    return {senses_by_lemma[lemma][int(number) - 1] for lemma, number in pairs}


place_roots, faith_roots, people_roots, period_roots, region_roots, calendar_roots = map(
    find_senses,
    (PLACE_ROOTS, FAITH_ROOTS, PEOPLE_ROOTS, PERIOD_ROOTS, REGION_ROOTS, CALENDAR_ROOTS),
)
all_roots = place_roots | faith_roots | people_roots | period_roots
noun_lemmas = {lemma for synset in nouns.values() for lemma in synset.lemmas}
personal_names = {
    word
    for synset in nouns.values()
    if synset.is_individual
    for lemma in synset.lemmas
    if lemma.count("_") in (1, 2) and lemma.istitle()
    for word in lemma.split("_")
}
faith_and_period_lemmas = set()
other_lemmas = set()
for offset, synset in nouns.items():
    ancestors = list_ancestors(offset)
    for lemma in synset.lemmas:
        is_common_noun = lemma.lower() in noun_lemmas
        is_minor_sense = "_" not in lemma and senses_by_lemma[lemma.lower()][0] != offset
        # "Turkey" and "East" are regions, but the river "Red" and the people "Crow" are left out.
        if ancestors & region_roots or (ancestors & place_roots and not is_common_noun):
            other_lemmas.add(lemma)
        elif is_minor_sense or ancestors & calendar_roots:
            continue
        elif ancestors & period_roots or (ancestors & faith_roots and not is_common_noun):
            faith_and_period_lemmas.add(lemma)
        elif ancestors & people_roots and not synset.is_individual:
            other_lemmas.update((lemma, f"{lemma}s"))
for synset in read_synsets(wordnet_directory / "data.adj").values():
    if any(list_ancestors(offset) & all_roots for offset in synset.pertainyms):
        other_lemmas.update(synset.lemmas, (f"{lemma}s" for lemma in synset.lemmas))


def select_terms(lemmas: set[str]) -> set[str]:
    return {
        lemma.replace("_", " ").lower()
        for lemma in lemmas
        if re.fullmatch(r"[A-Z][a-z]{2,}(_[A-Z][A-Za-z]+){0,2}", lemma)
        and all(word_frequency(word, "en") >= MIN_FREQUENCY for word in lemma.split("_"))
    }


personal_names &= other_lemmas
terms_by_section = {
    "faiths and periods": select_terms(faith_and_period_lemmas - personal_names),
    "peoples and places": select_terms(other_lemmas - personal_names - faith_and_period_lemmas),
    "also personal names": select_terms(personal_names),
}
license_lines = re.findall(r"^  \d+ (.*?) *$", (wordnet_directory / "data.noun").read_text(), re.M)
lines = [
    f"# {line}".strip() for line in ["Written by scripts/build_theme_terms.py.", *license_lines]
]
for section, terms in terms_by_section.items():
    lines += [f"[{section}]", *sorted(terms)]
OUTPUT_PATH.write_text("\n".join(lines) + "\n")
