"""Errors that are the user's to fix. The command line prints them as one line and exits 2."""


class PytracerError(Exception):
    """Bad usage or unreadable input."""
