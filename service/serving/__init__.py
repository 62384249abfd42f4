"""Prediction requests: parsing, the model cache, scoring and response encoding."""
