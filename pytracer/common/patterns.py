"""Regular expressions that most verdicts never use. Compiling a long one takes a millisecond."""

from __future__ import annotations

import re

TYPE_CHECKING = False  # the traced job imports this too
if TYPE_CHECKING:
    from re import compile as lazy_pattern
else:

    class lazy_pattern:
        def __init__(self, pattern: str, flags: int = 0):
            self._arguments = pattern, flags

        def __getattr__(self, name: str) -> object:
            setattr(self, name, found := getattr(re.compile(*self._arguments), name))
            return found


__all__ = ["lazy_pattern"]
