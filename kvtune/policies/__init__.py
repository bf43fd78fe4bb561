"""The eviction policies and the interface that every driver uses."""
