"""Validation splits, cross-validation and hyperparameter search."""
