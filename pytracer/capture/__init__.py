"""Code that runs inside the traced job. It may import only the standard library."""
