"""Jobs that are slow, not stuck."""
