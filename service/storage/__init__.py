"""Persistence: the database schema and queries, dataset files, and backups."""
