"""Extracts the topics of a book's reviews. docs/topics.md describes the method."""
