"""Deaths, sick devices, and the faults that logs state."""
