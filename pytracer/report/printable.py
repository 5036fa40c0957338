"""Text from traces and logs must not be able to drive a terminal."""

from pytracer.common.patterns import lazy_pattern

_CONTROL = lazy_pattern("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub("?", text)
