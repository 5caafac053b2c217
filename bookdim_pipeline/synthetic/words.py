"""The vocabulary of synthetic titles and reviews."""


def _split_items(text: str) -> list[str]:
    return text.split("|")


GENRES = _split_items(
    "fiction|non-fiction|history, historical fiction, biography|fantasy, paranormal"
    "|mystery, thriller, crime|romance"
)
TITLE_ADJECTIVES = _split_items(
    "Salt|Winter|Glass|Copper|Quiet|Ninth|Paper|Hollow|Amber|Distant|Drowned|Wild|Iron|Velvet|Lost"
    "|Burning|Patient|Crooked|Northern|Borrowed|Silent|Painted|Midnight|Tender|Restless"
)
TITLE_NOUNS = _split_items(
    "Road|Orchard|Ledger|Harbour|Almanac|Lantern|Meridian|Garden|Engine|Choir|Atlas|Ferry|Tower"
    "|Archive|River|Compass|Parish|Season|Loom|Frontier|Kitchen|Observatory|Island|Bell"
)
CHARACTERS = _split_items(
    "Ansolde|Brevik|Corwenna|Dathrin|Elsabet|Fennick|Garrowe|Hestrel|Ivoret|Jorvane|Kestrin|Lumeth"
    "|Marrick|Nerith|Orlaveen|Pellam|Quillon|Ressa|Tavish|Ulmera|Vesna|Wrenlow|Ysolt"
)
# Each topic is a list of noun phrases.
TOPICS = [_split_items(topic) for topic in (
    "the naval battles|the siege of the fortress|the general's strategy|the cavalry charge|the soldiers in the trenches|the army's retreat",
    "the slow romance|the first kiss|the lovers' letters|the wedding plans|the jealous suitor|the tender courtship",
    "the recipes|the baking of bread|the spices in the soup|the harvest feast|the cook's kitchen|the taste of ripe cheese",
    "the theory of inflation|the banking crisis|the price of grain|the tax reform|the stock market|the burden of debt",
    "the prayers of the monks|the crisis of faith|the pilgrimage|the question of sin|the sermons on grace|the silence of God",
    "the quantum physics|the telescope observations|the orbits of planets|the laboratory experiments|the equations of gravity|the age of the stars",
    "the mother and her daughter|the childhood memories|the quarrel between brothers|the grandmother's illness|the raising of children|the family reunion",
    "the forest birds|the mountain landscape|the migration of whales|the changing climate|the wild rivers|the life of bees",
    "the detective's clues|the police interview|the courtroom trial|the stolen jewels|the false alibi|the forensic evidence",
    "the rhythm of the sentences|the poetic metaphors|the translation|the shifting narrator|the spare dialogue|the playful grammar",
    "the election campaign|the corrupt parliament|the workers' strike|the struggle for voting rights|the censored newspapers|the new constitution",
    "the violin concerts|the jazz clubs|the opera rehearsals|the folk songs|the piano lessons|the conductor's orchestra",
)]  # fmt: skip
OPENERS = _split_items(
    "For me, |Honestly, |I think |Above all, |Looking back, |I felt that |In truth, |Somehow "
)
CONNECTIVES = _split_items("and|along with|set against|next to|followed by|mixed with")
# The negative predicates, then the positive ones.
PREDICATES = [_split_items(predicates) for predicates in (
    "fell flat|went on too long|left me cold|felt thin|did not convince me|needed more care",
    "stayed with me|kept me up late|rang true|taught me a lot|carried the story|worked well",
)]  # fmt: skip
