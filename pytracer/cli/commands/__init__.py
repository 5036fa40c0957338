"""One module per command, each with `configure(parser)` and `execute(args) -> int`."""
