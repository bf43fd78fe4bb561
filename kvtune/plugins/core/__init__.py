"""`forecast` over an engine's block hashes, whatever the engine and the tier."""
