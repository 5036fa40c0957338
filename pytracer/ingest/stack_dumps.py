"""The main threads in what py-spy, faulthandler, pystack and gdb print."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

CUES = ("most recent call first", "Python v", "Traceback for thread", "(LWP", "#0 ")
_TOKEN = re.compile(
    r"""(?P<crash>Fatal\s*Python\s*error)
    | Process\s*(?P<pid>\d{1,9}):\s(?P<command>.{0,3000}?)Python\s*v\d
    | Thread\s*\w{1,18}\s*\((?:active|idle)[^()]{0,8}\)(?::\s*"(?P<spied>[^"]{0,100})")?(?P<spy>)
    | [Tt]hread\s*(?P<address>0x[0-9a-f]{1,16})\s*(?:\[[^\]]{0,40}\]\s*)?\(most\s*recent\s*call
    | Traceback\s*for\s*thread\s*(?P<tid>\d{1,9})
    | Thread\s*(?P<number>\d{1,5})\s*\((?:Thread\s*0x\w+\s*\()?LWP\s*(?P<lwp>\d{1,9})
    | (?P<other>Traceback\s*\(most\s*recent\s*call\s*last)
    | (?P<c>\(C\)\s*)?File\s*"(?P<file>[^"]{1,400})",\s*line\s*(?P<line>\d{1,9}),?\s*in\s*
      (?P<function><\w+>|[\w:~]{1,200})(?(c)[^\n]{0,400}?\((?P<in>[^()\s]{1,200})\)(?=\s*(?:\(|$|\n))|)
    | \#(?P<depth>\d{1,4})\s+(?:0x[0-9a-f]{8,16}\s*in\s*|(?=[\w:]+\s\([^()\n]*\)\sat\s))
      (?P<symbol>[\w:~?]{1,200})[^\#]{0,900}?(?:\s(?:from|at)\s*(?P<source>[^\s\#]{1,300})|(?=\#|$))
    | (?<![\w<:])(?P<name><\w+>|[\w:~]{1,200})\s*
      \((?P<where><frozen[^>]{0,60}>|[\w./+-]{1,300}\.(?:py|so[.\d]*|c|cc|cpp|h))(?::(?P<row>\d{1,9}))?\)
    """,
    re.VERBOSE | re.DOTALL,
)
_HEADING = re.compile(r"(?i)(?<![a-z_-])(?:global[ _])?rank[\s:=#_]{0,3}(\d{1,6})\b[^\w]{0,60}\Z")
# py-spy leaves out the folder from which a module was imported.
_LIBRARIES = (
    *("torch", "torch_npu", "deepspeed", "transformers", "accelerate", "datasets", "tqdm", "ray"),
    *("lightning", "pytorch_lightning", "numpy", "triton", "huggingface_hub", "filelock", "peft"),
    *("requests", "urllib3", "safetensors", "wandb", "pandas", "fsspec"),
)
_MOST_FRAMES = 400


@dataclass
class _Thread:
    start: int
    end: int
    facts: dict[str, Any]
    is_main: bool = True
    is_outermost_first: bool = False
    stack: list[tuple[str, int, str]] = field(default_factory=list)
    native: list[tuple[str, str]] = field(default_factory=list)


def find_stacks(
    text: str, speaker: Callable[[int], Hashable]
) -> Iterator[tuple[dict[str, Any], int, int]]:
    """`speaker` tells apart the processes whose lines are mixed."""
    if not any(cue.split()[-1] in text and cue in " ".join(text.split()) for cue in CUES):
        return
    threads: list[_Thread] = []
    current: dict[Hashable, _Thread] = {}
    process: dict[Hashable, dict[str, Any]] = {}
    crashed: set[Hashable] = set()
    for token in _TOKEN.finditer(text):
        who = speaker(token.start())
        if token["crash"]:
            crashed.add(who)
        elif token["other"]:
            current.pop(who, None)
        elif token["pid"]:
            command = " ".join(token["command"].split())
            process[who] = {"pid": token["pid"], "command": command, **_heading(text, token)}
        elif who not in crashed:
            if opened := _opened(text, token, process.get(who, {}), current.get(who)):
                threads.append(opened)
                current[who] = opened
            if who in current:
                _add_frame(current[who], token)
    for thread in threads:
        step = 1 if thread.is_outermost_first else -1
        stack, native = thread.stack[::step], thread.native[::step]
        is_helper = stack and stack[0][0].endswith("threading.py")
        is_helper = is_helper or any(symbol == "start_thread" for symbol, _ in native)
        if thread.is_main and not is_helper and (stack or native):
            yield {**thread.facts, "stack": stack, "native": native}, thread.start, thread.end


def _opened(
    text: str, token: re.Match[str], process: dict[str, Any], current: _Thread | None
) -> _Thread | None:
    if token["spy"] is not None:
        is_main = token["spied"] in (None, "MainThread")
        return _Thread(*token.span(), process or _heading(text, token), is_main)
    if token["address"]:
        return _Thread(*token.span(), {"thread": token["address"], **_heading(text, token)})
    if token["tid"]:
        return _Thread(*token.span(), {"pid": token["tid"], **_heading(text, token)}, True, True)
    if token["lwp"]:
        facts = {"pid": token["lwp"], **_heading(text, token)}
        return _Thread(*token.span(), facts, token["number"] == "1")
    if token["depth"] == "0" and (current is None or current.native):  # a bare `bt`
        return _Thread(*token.span(), {"thread": str(token.start()), **_heading(text, token)})
    return None


def _heading(text: str, token: re.Match[str]) -> dict[str, str]:
    found = _HEADING.search(text, max(0, token.start() - 100), token.start())
    return {"rank": found[1]} if found else {}


def _add_frame(thread: _Thread, token: re.Match[str]) -> None:
    if len(thread.stack) + len(thread.native) >= _MOST_FRAMES:
        return
    if token["symbol"] or token["c"]:
        library = (token["source"] or token["in"] or "").rpartition("/")[2]
        thread.native.append((token["symbol"] or token["function"], library))
    elif token["file"]:
        thread.stack.append(
            (token["file"].replace("\n", ""), int(token["line"]), token["function"])
        )
    elif token["row"] and token["where"].endswith((".py", ">")):
        thread.stack.append((_whole_path(token["where"]), int(token["row"]), token["name"]))
    elif token["name"]:
        thread.native.append((token["name"], token["where"].rpartition("/")[2]))


def _whole_path(path: str) -> str:
    top = path.partition("/")[0]
    if top in _LIBRARIES:
        return f"/site-packages/{path}"
    is_standard = top.removesuffix(".py") in sys.stdlib_module_names - {"test", "code"}
    return f"/lib/python3.0/{path}" if is_standard else path
