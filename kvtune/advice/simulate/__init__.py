"""`simulate`: how well a deployment serves, why not better, and what would help."""
