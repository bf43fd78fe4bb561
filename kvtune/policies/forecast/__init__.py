"""The `forecast` policy."""
