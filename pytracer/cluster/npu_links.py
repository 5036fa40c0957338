"""The network ports of Ascend NPUs, as hccn_tool reports them."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from pytracer.common.checks import Result
from pytracer.probe.children import ask

_HOME = "/usr/local/Ascend/driver/tools"
_SECONDS, _AT_ONCE = 10, 8
_ANSWERS = {"-link": r"link status: (\w+)", "-tls": r"tls switch\[(\d)\]"}


def npu_links(cards: Sequence[str], nodes: int) -> tuple[Result, list[str]]:
    """Also the states of TLS, which must be alike on every chip of the job."""
    if not (tool := shutil.which("hccn_tool") or shutil.which("hccn_tool", path=_HOME)):
        return Result("NPU links", "not checked", "there is no hccn_tool", f"Mount {_HOME}."), []

    def answers(card: str) -> list[str]:
        found = []
        for query, pattern in _ANSWERS.items():
            said = None
            with contextlib.suppress(OSError):
                said = re.search(pattern, ask([tool, "-i", card, query, "-g"], _SECONDS).text)
            found.append(said[1] if said else "")
        return found

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        states = dict(zip(cards, pool.map(answers, cards), strict=True))
    tls = sorted({state for _, state in states.values()} - {""})
    if down := [card for card, (link, _) in states.items() if link == "DOWN"]:
        text = f"the port of NPU {', '.join(down)} is down"
        fix = f"Check its cable and switch: hccn_tool -i {down[0]} -link_stat -g"
        return Result("NPU links", "FAILED" if nodes > 1 else "note", text, fix), tls
    if not states or any(link != "UP" for link, _ in states.values()):
        return Result("NPU links", "not checked", "hccn_tool gave no state for some ports"), tls
    return Result("NPU links", "ok", f"{len(states)} ports are up"), tls
