"""`validate --url`: a trace sent to a running server, beside its prediction."""
