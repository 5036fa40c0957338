"""`--anonymize`: aliases for hosts, addresses, users and folders, and no lines of source.

The verdict is reached on the real evidence; only its words are changed. Aliases are numbered from
the evidence, so every report on the same input has the same ones.
"""

from __future__ import annotations

import ipaddress
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from pytracer.analysis.finding import Finding, Ranked
from pytracer.common.message import Message
from pytracer.common.patterns import lazy_pattern
from pytracer.trace.files import in_names
from pytracer.trace.trace import Trace

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,250}[A-Za-z0-9])?"
_PART = r"[^\s/\\:'\"`,;()\[\]<>|=，。：；（）]"  # noqa: RUF001
_PATH = lazy_pattern(
    rf"(?:(?<![A-Za-z0-9_./~-])(?:~{_PART}*|\.\.?|[a-z][a-z0-9]*:/)?(?:/+{_PART}+)+/?"
    rf"|(?<![A-Za-z0-9_./~-])(?:[A-Za-z0-9_.-]{_PART}*/)+{_PART}+\.[A-Za-z][A-Za-z0-9]{{0,10}}\b)"
)
_FILE = lazy_pattern(r".+\.[A-Za-z][A-Za-z0-9]{0,10}(\.\d+)*")
_PUBLIC = lazy_pattern(r"/(dev/shm|dev|proc|sys|etc|tmp|usr/bin|bin)/?")
_INSTALLED = lazy_pattern(r"/(?:(?:site|dist)-packages|lib/python3\.\d+t?(?!/\w+-packages))/")
_ADDRESS = lazy_pattern(
    r"(?<![\d.])(?:\d{1,3}\.){3}\d{1,3}(?!\.?\d)|(?<![\w:])[0-9a-fA-F]{0,4}(?::[0-9a-fA-F]{0,4}){2,7}"
    r"(?![\w.])"
)
_USERS = lazy_pattern(
    rf"(?:/(?:home\d*|[Uu]sers?|u|homes)/|(?<![\w/])~)({_NAME})|({_NAME})@{_NAME}"
)
_HOSTS = lazy_pattern(
    "|".join(
        pattern.replace("HOST", f"({_NAME})")
        for pattern in (
            r"(?<![\w.-])HOST:\d+:\d+ \[\d+\]",  # NCCL's header
            r"(?<![\w.-])HOST:\d{4,5}\b(?!:| in )",
            r"(?<![\w.-])HOST<\d+>",
            r"\(HOST, \d{2,5}\)",
            r"(?:://|\w@)HOST",
            r"(?:\bhost(?:name)? ?[:=] ?|\bon node |\bNode failure on |\bto host |\d ON )HOST",
            r"(?:\bsrun: error: |\bnode )HOST(?:: task|\.[a-z])",
            r"(?:master[_-]addr|MASTER_ADDR|NODENAME|main_process_ip|nodelist|endpoint)[= ]HOST",
            r"\bThe node '?HOST_\d+_\d+",
            r"\b[A-Z][a-z]{2} +\d+ \d\d:\d\d:\d\d HOST kernel:",
        )
    )
)
_DOMAIN = lazy_pattern(
    r"(?<![\w./-])(?:[a-z0-9-]+\.){1,8}(?:com|net|org|edu|gov|cn|io|ai|internal|local|lan|cluster)"
    r"(?![\w(-]|\.\w)"
)
_NOT_A_NAME = lazy_pattern(r"localhost|root|[\d.]*|.|.*\.(py|cpp|cc|cu|h|hpp|c|log|out|err|txt)")
_UNREAD_EVENTS = ("source", "alive", "blocks", "past", "history")
_KEYS_OF_OUR_OWN = ("packed", "names", "kind", "role")


class Aliases:
    """These change nothing."""

    def text(self, text: str) -> str:
        return text

    def data(self, data: Any) -> Any:
        return data

    def report(self, report: Ranked) -> Ranked:
        return report


class Anonymous(Aliases):
    def __init__(self, trace: Trace):
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)
        self._known: dict[str, str] = {}
        texts = sorted(set(_texts_in(trace)))
        hosts = [p.header.host for p in (*trace.ranks.values(), *trace.processes)]
        hosts += [name for text in texts for name in _found(_HOSTS, text)]
        names: dict[str, str] = {}
        for host in dict.fromkeys(own for own in hosts if not _NOT_A_NAME.fullmatch(own)):
            short = host.partition(".")[0]
            alias = self._alias("host", short)
            names |= dict.fromkeys([host, in_names(host), short, in_names(short)], alias)
        for user in (name for text in texts for name in _found(_USERS, text)):
            names.setdefault(user, self._alias("user", user))
        self._names = {own: alias for own, alias in names.items() if not _NOT_A_NAME.fullmatch(own)}
        self._named = _any_of(self._names)
        # A pattern cannot tell where a path with spaces ends, but the evidence has each whole.
        spaced = (t.rpartition("/")[0] for t in texts if re.fullmatch(r"/[^\n:=]* .*/[^ ]+", t))
        self._spaced = _any_of(dict.fromkeys(spaced, ""))
        for text in texts:
            self.text(text)

    def text(self, text: str) -> str:
        if text not in self._known:
            plain = self._spaced.sub(lambda found: re.sub(r"[^\w/.-]", "_", found[0]), text)
            plain = _PATH.sub(lambda found: self._path(found[0]), plain)
            plain = _ADDRESS.sub(lambda found: self._address(found[0]), plain)
            plain = self._named.sub(lambda found: self._names[found[0]], plain)
            self._known[text] = _DOMAIN.sub(lambda found: self._alias("host", found[0]), plain)
        changed = self._known[text]
        return Message(changed, text.template) if isinstance(text, Message) else changed

    def data(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {k: own if k in _KEYS_OF_OUR_OWN else self.data(own) for k, own in data.items()}
        if isinstance(data, list | tuple):
            return [own if isinstance(own, int) else self.data(own) for own in data]
        return self.text(data) if isinstance(data, str) else data

    def report(self, report: Ranked) -> Ranked:
        return Ranked(self._finding(report.verdict), tuple(map(self._finding, report.findings)))

    def _finding(self, finding: Finding) -> Finding:
        cause, group = finding.cause, finding.group
        worded = ("summary", "evidence", "next_steps", "hosts", "table")
        return replace(
            finding,
            **{name: self.data(getattr(finding, name)) for name in worded},
            cause=cause and replace(cause, file=self.text(cause.file), source=""),
            group=group and replace(group, name=self.text(group.name)),
            listing=self.data([(place, note) for place, _source, note in finding.listing]),
        )

    def _alias(self, kind: str, original: str) -> str:
        numbers = self._numbers[kind]
        return f"{kind}-{numbers.setdefault(original, len(numbers) + 1)}"

    def _path(self, path: str) -> str:
        """A file keeps its name, and a library's file its place in the library."""
        path, ending = path.rstrip("."), path[len(path.rstrip(".")) :]
        folder, _, name = path.rpartition("/")
        if _PUBLIC.fullmatch(path) or (_PUBLIC.fullmatch(folder) and _FILE.fullmatch(name)):
            return path + ending
        if installed := _INSTALLED.search(path):
            return (
                self._alias("folder", path[: installed.start()])
                + path[installed.start() :]
                + ending
            )
        if _FILE.fullmatch(name) and not folder.endswith("/"):
            return f"{self._alias('folder', folder)}/{name}{ending}"
        return self._alias("folder", path.rstrip("/")) + ending

    def _address(self, text: str) -> str:
        try:
            address = ipaddress.ip_address(text)
        except ValueError:
            return text  # a time of day, or a version
        is_anyones = address.is_loopback or address.is_unspecified or text == "::ffff"
        return text if is_anyones else self._alias("address", text)


def aliases_for(trace: Trace, anonymize: bool) -> Aliases:
    return Anonymous(trace) if anonymize else Aliases()


def _any_of(words: dict[str, str]) -> re.Pattern[str]:
    listed = "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"
    return re.compile(rf"(?<![A-Za-z0-9])(?:{listed})(?![A-Za-z0-9])")


def _found(pattern: re.Pattern[str], text: str) -> Iterator[str]:
    return (next(filter(None, found.groups())) for found in pattern.finditer(text[:4000]))


def _texts_in(trace: Trace) -> Iterator[str]:
    yield from trace.problems
    yield from (process.source for process in trace.processes)
    events = (event for process in trace.processes for event in process.events)
    for event in {e.json: e for e in events if e.name not in _UNREAD_EVENTS}.values():
        yield from _strings(msgspec.to_builtins(event.data), "")


def _strings(data: Any, key: str) -> Iterator[str]:
    if isinstance(data, str):
        yield data
        if key in ("host", "MASTER_ADDR", "SLURMD_NODENAME"):
            yield f"host={data}"
    elif isinstance(data, dict):
        for name, value in data.items():
            yield from _strings(value, name)
    elif isinstance(data, list | tuple):
        if key == "command":
            yield " ".join(map(str, data))
        for value in data:
            yield from _strings(value, "")
