"""Traces, drivers and plain-Python references that the tests share."""
