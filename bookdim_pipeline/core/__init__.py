"""Utilities and formulas that depend on no other package of bookdim."""
