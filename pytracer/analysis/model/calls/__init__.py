"""What each rank called, and who waits for whom."""
