"""Inference of column types from cell values, by the same rules for every file format."""
