"""Names the rank, the collective and the line behind a distributed training hang."""
