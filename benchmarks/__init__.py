"""Benchmarks of logitd over HTTP, compared with tuned peer implementations in the same run."""
