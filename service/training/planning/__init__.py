"""Validation of a job, and resolution of its options, before it is queued."""
