"""What is worth knowing beside the verdict."""
