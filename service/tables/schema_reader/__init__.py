"""Reading a file whose column types are already known, as when a model scores it."""
