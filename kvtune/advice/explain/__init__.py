"""`explain`: why requests miss, whose they are, and what would fix it."""
