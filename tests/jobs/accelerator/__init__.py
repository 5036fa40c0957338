"""Scenarios for real torch on an accelerator, simulated or not."""
