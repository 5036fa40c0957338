"""Jobs, groups and communicators that never assembled."""
