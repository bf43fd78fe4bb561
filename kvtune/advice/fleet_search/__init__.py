"""`size`: the cheapest fleet that meets a latency goal."""
