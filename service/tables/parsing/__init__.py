"""Vectorized parsing of cells, shared by type inference and the schema reader."""
