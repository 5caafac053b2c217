"""Renders report.html, a single file that needs no server and no network."""
