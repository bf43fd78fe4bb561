"""vLLM's GPU pool for a hybrid model, slot by slot."""
