"""Builds the dispatcher hook against a job's torch."""
