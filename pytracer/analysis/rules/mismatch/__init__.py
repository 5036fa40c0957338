"""Ranks that issued different things at one position."""
