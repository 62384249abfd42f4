"""Storage and retrieval of uploaded datasets."""
