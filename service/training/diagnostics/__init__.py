"""Errors and warnings about a fit's convergence and the quality of its model."""
