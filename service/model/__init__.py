"""Trained models: their representation, scoring, input validation and summary statistics."""
