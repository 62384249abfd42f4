"""The job queue: submitting training jobs, and the processes that run them."""
