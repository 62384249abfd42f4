"""Batch prediction for files and large requests, with JSON, CSV or Parquet output."""
