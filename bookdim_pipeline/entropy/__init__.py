"""Entropy scores of review embeddings. docs/entropy.md gives the formulas."""
