"""Ranks that wait, and who or what they wait for."""
