"""Reads processes and devices from outside."""
