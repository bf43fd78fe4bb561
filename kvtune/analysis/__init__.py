"""What a trace says about reuse before any policy is chosen."""
