"""vLLM: its rules, its policies and its flags."""
