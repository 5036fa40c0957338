"""Why the evidence shows no fault. Any fault outranks these, and `healthy` ranks last."""
