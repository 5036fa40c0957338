"""`functools.cached_property` for objects of which there is one for every rank.

That one takes a lock before Python 3.12, and gives the object a dictionary, which slows every other
use of its attributes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        def __init__(self, compute: Callable[[Any], Any]):
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance: object, owner: type | None = None) -> Any:
            if instance is None:
                return self
            setattr(instance, self._compute.__name__, value := self._compute(instance))
            return value
