"""Policies that follow a real engine to the token."""
