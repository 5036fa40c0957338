"""Names for calls: the parameter that a collective serves, or a span."""

from __future__ import annotations

import os

from pytracer.capture import native

_MOST_LABELS = 1 << 16  # the journal lives in shared memory
_ids: dict[str, int] = {}
os.register_at_fork(after_in_child=_ids.clear)


def label(text: str) -> int:
    """The id to give `pytracer_set_label`. The text goes into the trace once."""
    known = _ids.get(text)
    if known is None:
        known = native.label_id(text)
        if len(_ids) < _MOST_LABELS:
            _ids[text] = known
            native.event("label", id=known, text=text[:500])
    return known
