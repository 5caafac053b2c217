"""Title patterns for box sets, guides and later volumes, which only existing fans tend to rate."""

BOX_SET = (
    r"box(?:ed)?[ -]?set|\bomnibus\b|\bbundle\b|\b(?:books|volumes|vols\.?) \d+ ?(?:-|–|&|and|to) ?\d+"
    r"|#\d+(?:\.\d+)? ?[-–] ?#?\d+|\b\d+[ -](?:book|volume)s? (?:set|collection)|\btrilogy$"
    r"|\bcomplete (?:series|trilogy|saga|collection)\b| / .+ / "
)
_LATER_NUMBER = r"(?:0*(?:[2-9]|[1-9]\d+|\d+\.\d+)|two|three|four|five|six|seven|eight|nine|ten|i{2,3}|iv|vi{0,3}|ix)\b"
_LATER_VOLUME = rf"(?:#|\b(?:vol\.?|volume|book|part|tome|band) ?){_LATER_NUMBER}"
_GUIDE = (
    r"\b(?:study guide|sparknotes|cliffs ?notes|summary (?:of|and|&)|bookrags|workbook|colou?ring book"
    r"|teacher'?s guide|kindle.* guide|sheet music|\d{4} (?:wall )?calendar|(?:visual|movie|illustrated) companion|pop-up|issue #?\d+|sampler|free preview)\b"
    r"|^\d{4} on goodreads$"  # a page for reviews of a reader's year, which is not a book
)
BOX_SET_OR_GUIDE = f"(?i){BOX_SET}|{_GUIDE}"
SERIES_COMPANION = f"{BOX_SET_OR_GUIDE}|{_LATER_VOLUME}"
