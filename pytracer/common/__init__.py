"""What every other package may use. It loads only the standard library, as the job imports it."""
