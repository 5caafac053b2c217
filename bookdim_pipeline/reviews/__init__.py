"""Filters, samples and cleans the reviews that are embedded."""
