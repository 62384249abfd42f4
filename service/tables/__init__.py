"""Conversion of uploaded files to typed tables."""
