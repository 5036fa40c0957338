"""Logs and Flight Recorder dumps, read into the same processes as traces are."""
