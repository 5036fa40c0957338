"""Clocks, lateness and bandwidth."""
