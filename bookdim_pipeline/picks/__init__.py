"""Top-N recommendation for one reader. docs/picks.md describes the method."""
