"""Policies that were published for prefix caches."""
