"""Replicas that batch requests, preempt them and share them out: what `simulate` runs."""
