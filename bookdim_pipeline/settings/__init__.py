"""The merged settings, their file in a data directory, and the presets."""
