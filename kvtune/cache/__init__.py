"""The one cache core: tiers, their look-up, and the moves between them."""
