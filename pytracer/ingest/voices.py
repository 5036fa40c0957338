"""Who printed a message, judged from what precedes it and not from where lines break."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

MARK = re.compile(r"\[rank(\d{1,7})\]:")
C10_HEADER = r"\[[EWIF](?:\d{3,4})?\s[^\[\]]{0,80}\.\w{1,3}:\d+\]"
_EXCEPTION = r"[\w.]{0,100}(?:Error|Exception):\s"
_OWN_HEAD = re.compile(rf"\s*(?:{C10_HEADER}|{_EXCEPTION})")
# Where another record begins, or the marked one has ended.
RECORD_START = re.compile(
    rf"{C10_HEADER}|Traceback\s\(most|File\s\"|terminate\scalled|what\(\):|:\d+:\d+\s\[\d+\]\s|"
    r"[EWI]\d{4}\s\d\d:\d\d|(?:ERROR|WARNING|INFO):torch|\[(?:ERROR|WARNING|INFO)[\]|]|"
    rf"\d%\||srun:|slurmstepd|pdsh@|NVRM:|timing\sout\.|frame\s#\d|During\shandling|\n\s*{_EXCEPTION}"
)
_NCCL_HEADER = re.compile(r":(\d{1,9}):\d+\s*\[(\d{1,3})\]\s*(?:\S{1,80}:\d+\s*)?NCCL\s*[A-Z]{4}")
_HOST = re.compile(r"[\w.-]{1,63}\Z")
_CANN_HEADER = re.compile(r"\]\s?[A-Z]{2,10}\((\d{1,9}),[^()]{0,40}\):|\[PID:\s*(\d{1,9})\]")
_WATCHDOG = re.compile(
    r"\[(?P<group>PG[^\[\]]{0,120})?Rank\s*(?P<index>\d{1,6})\]\s*(?:[NH]CCL|Process\s*group)\s*"
    r"watchdog"
)
_DEFAULT_GROUP = re.compile(r"default_pg|^PG\s*0\s*$|GUID\s*0\s*$")
_REACH = 600


@dataclass(frozen=True, slots=True)
class Voice:
    rank: int | None = None  # global, from torch's `[rankN]:`
    pid: int = 0
    host: str = ""
    device: int | None = None
    index: int | None = None  # in some group, from its watchdog's words
    start: int = -1  # where its record starts in the text, if that is known


def voice_at(text: str, position: int) -> Voice:
    begin = max(0, position - _REACH)
    marked = _marked(text, begin, position)
    near = max(0, position - _REACH // 3)
    nccl = _last(_NCCL_HEADER, text, near, position + len("NCCL WARN"))
    if nccl and not RECORD_START.search(text, nccl.end(), position) and nccl.start() > marked.start:
        host = _HOST.search(text, max(0, nccl.start() - 63), nccl.start())
        name, start = (host[0], host.start()) if host else ("", nccl.start())
        return Voice(None, int(nccl[1]), name, int(nccl[2]), start=start)
    cann = _last(_CANN_HEADER, text, near, position)
    if cann and not RECORD_START.search(text, cann.end(), position):
        return Voice(marked.rank, int(cann[1] or cann[2]), start=marked.start)
    watchdog = None if marked.rank is not None else _last(_WATCHDOG, text, near, position + 8)
    if watchdog and not RECORD_START.search(text, watchdog.end(), position):
        voice = Voice(index=int(watchdog["index"]), start=watchdog.start())
        is_global = _DEFAULT_GROUP.search(watchdog["group"] or "")
        return replace(voice, rank=voice.index) if is_global else voice
    return marked


def _marked(text: str, begin: int, position: int) -> Voice:
    mark = _last(MARK, text, begin, position)
    if mark is None:
        return Voice()
    before = _last(MARK, text, max(0, mark.start() - 16), mark.start())
    doubled = before and before.end() == mark.start() and before[1] != mark[1]
    if doubled and text.startswith("[", mark.end()):
        return Voice()  # two ranks wrote at once, and either may own what follows
    head = _OWN_HEAD.match(text, mark.end(), position)
    said = text[head.end() if head else mark.end() : position]
    if RECORD_START.search(said) or (not head and "\n" in said.lstrip()):
        return Voice()
    return Voice(int(mark[1]), start=mark.start())


def _last(pattern: re.Pattern[str], text: str, begin: int, end: int) -> re.Match[str] | None:
    found = list(pattern.finditer(text, begin, end))
    return found[-1] if found else None
