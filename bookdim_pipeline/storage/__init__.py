"""The data directory: atomic writes, checksums, file ownership and published snapshots."""
