"""The techniques of Liu, Yu and Yang, "When Fancy Eviction Fails" (arXiv 2609.28870)."""
