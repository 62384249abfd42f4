"""The model registry: versions, aliases and promotion."""
