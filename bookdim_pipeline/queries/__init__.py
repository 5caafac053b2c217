"""Queries on the published tables: rankings, book details, contrasts and recommendations.

Modules that commands need at start-up defer their imports of pandas and the encoder.
"""
