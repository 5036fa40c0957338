"""torch's own `torchfrtrace` command, for the fork server."""

from importlib.metadata import entry_points

entry_points(group="console_scripts")["torchfrtrace"].load()()
