"""File format readers. Each takes a path and `ReadOptions`, and returns a `RawTable`."""
