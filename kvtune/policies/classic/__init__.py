"""Policies from general-purpose caching."""
