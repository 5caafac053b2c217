"""Export of published results for a paper: figures, a methods paragraph and review data."""
