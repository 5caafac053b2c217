"""The star ratings that classify a reader as a lover or a hater of a book."""

MIN_LOVER_STARS = 4.0
MAX_HATER_STARS = 2.5
