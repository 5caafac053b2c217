"""The incremental build: cache keys, corruption repair and atomic publishing, without Dagster."""
