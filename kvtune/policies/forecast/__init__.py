"""The `forecast` policy. `history` and `hazard` need only numpy, so that engines can load them."""
