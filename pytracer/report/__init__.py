"""Renderers. They show a report or a trace and judge nothing."""
