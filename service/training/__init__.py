"""Training: `planning` validates a job at submission, and `pipeline` turns it into a model."""
