"""Request traces: their model, their file formats and a generator."""
