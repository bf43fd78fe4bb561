"""The two loops over the cache core: the replay, and the fleet."""
