"""Text encoders and the vector cache. The encoders import neither Dagster nor DuckDB."""
