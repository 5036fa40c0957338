"""Writes a set of parameter names briefly, as in `experts.{0..2}.{down,up}.weight`."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

from pytracer.capture.native import encode

_LONGEST = 160
# Ranks may wrap a module differently, and nobody wrote these in a model.
_WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")


def summarize(names: Iterable[str]) -> str:
    """Equal for equal sets, in any order. Different sets differ even when the text is cut."""
    paths = {tuple(part for part in name.split(".") if part not in _WRAPPERS) for name in names}
    text = ", ".join(_branches(paths))
    if len(text) <= _LONGEST:
        return text
    return f"{text[:_LONGEST]}... ({len(paths)} in all, digest {zlib.crc32(encode(text)):08x})"


def _branches(paths: Iterable[Sequence[str]]) -> list[str]:
    tails: dict[str, list[Sequence[str]]] = defaultdict(list)
    leaves: list[str] = []
    for path in paths:
        if len(path) > 1:
            tails[path[0]].append(path[1:])
        else:
            leaves += path
    heads: dict[str, list[str]] = defaultdict(list)
    for head in sorted(tails, key=_numbers_first):
        heads[_choice(_branches(tails[head]))].append(head)
    inner = [f"{_choice(_with_ranges(alike))}.{tail}" for tail, alike in heads.items()]
    return [*inner, *_with_ranges(sorted(leaves, key=_numbers_first))]


def _choice(options: Sequence[str]) -> str:
    return options[0] if len(options) == 1 else f"{{{','.join(options)}}}"


def _is_index(part: str) -> bool:
    return part.isdecimal() and str(int(part)) == part


def _numbers_first(part: str) -> tuple[int, int, str]:
    return (0, int(part), "") if _is_index(part) else (1, 0, part)


def _with_ranges(parts: Sequence[str]) -> list[str]:
    indices = [int(part) for part in parts if _is_index(part)]
    written = []
    for _, pairs in groupby(enumerate(indices), lambda pair: pair[1] - pair[0]):
        run = [str(index) for _, index in pairs]
        written += run if len(run) < 3 else [f"{{{run[0]}..{run[-1]}}}"]
    return [*written, *(part for part in parts if not _is_index(part))]
