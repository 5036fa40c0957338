"""The programs that the scenarios run."""
