"""What tools/gpu-check runs."""
