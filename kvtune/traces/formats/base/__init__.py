"""The base classes of readers, and the parts that several formats share."""
