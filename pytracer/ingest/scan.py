"""Applies the table of messages to a log."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pytracer.common.message import _
from pytracer.common.shortening import shortened
from pytracer.ingest.mentions import CALLS, ENDS, STARTS, Mention, Mentions
from pytracer.ingest.messages import MESSAGES, Message
from pytracer.ingest.passage import Passage
from pytracer.ingest.prefixes import PREFIX
from pytracer.ingest.ras import find_ras_mismatches
from pytracer.ingest.settings import find_device_table, find_launch
from pytracer.ingest.skim import Excerpt, Skimmer
from pytracer.ingest.stack_dumps import find_stacks
from pytracer.ingest.tracebacks import Tracebacks, error_text
from pytracer.ingest.voices import Voice, voice_at

# Routine messages of which each one matters. Of the others, the first and the last few do.
_EVERY_ONE = (*CALLS, "library_init")
_TIMED = {*STARTS, *ENDS, "torchrun_exit"}
_FIRST_FEW, _LAST_FEW = 8, 48
_MOST_PER_PASSAGE = 25_000
_LEAD_CHARS, _LEAD_CHARS_OF_RANKS = 320, 8000
_QUOTE_CHARS = 320
_WORDS_OF_A_REMARK = 100
_PROSE = re.compile("```|^#{1,4} |[\u3000-\u9fff]", re.MULTILINE)
_LAUNCHER_HEADER = re.compile(
    r"(?:[WI]\d{4}|\[?\d{4}-)[\d\s:.,\]-]{0,80}\S{0,200}?torch.distributed.run"
    r"(?:\.py:\d+\]|:\s*\[WARNING\])|WARNING:\S{0,40}"
)
_WORD = re.compile(r"[^\W_]{2,}")
_OUTPUT = re.compile(
    r"\d\d:\d\d|INFO|WARN|Warning|[Rr]ank|[Ll]oading|[Ee]poch|[Ss]tep|loss|\d%|\w\(\S|[a-z]:\w"
)


class Scanner:
    """Collects the mentions of any number of files."""

    def __init__(self, problems: list[str]):
        self.mentions = Mentions()
        self.whole = True  # whether every line of every file was parsed
        self._problems = problems
        self._order = self._found = 0

    def scan(self, file: str, chunks: Iterator[bytes]) -> bool:
        """Whether the file holds anything that is recognised."""
        skimmer, before = Skimmer(), self._found
        for excerpt in skimmer.excerpts(chunks):
            passage = Passage(excerpt)
            reader = _Reader(file, passage, self._order)
            found = reader.mentions(excerpt)
            for mention in sorted(found, key=lambda mention: mention.order):
                self._found += 1
                self.mentions.add(mention)
            if excerpt.is_last and self._found > before:
                for mention in reader.last_line():
                    self.mentions.add(mention)
            self._order += len(passage.text) + 1
        self.whole &= not skimmer.skimmed
        if skimmer.overflowed:
            self._problems.append(
                _(
                    "{path} has too many error lines to parse; some in its middle were skipped",
                    path=file,
                )
            )
        return self._found > before


class _Reader:
    def __init__(self, file: str, passage: Passage, order: int):
        self._file, self._passage, self._order = file, passage, order
        self._text = passage.text
        self._tracebacks = Tracebacks(passage.text)

    def mentions(self, excerpt: Excerpt) -> Iterator[Mention]:
        for message in MESSAGES:
            # Calls matter where the log ends, and only an unbroken run of them can be compared.
            skipped = message.name in CALLS and not excerpt.is_last
            if not skipped and (excerpt.in_full or not message.routine):
                found = (self._read(message, m, excerpt) for m in self._matches(message))
                yield from filter(None, found)
        if excerpt.in_full:
            for name, find in (("launch", find_launch), ("devices", find_device_table)):
                for fields, start, end in find(self._text):
                    yield self._mention(name, fields, Voice(start=start), start, end)
            for name, fields, start, end in find_ras_mismatches(self._text):
                yield self._mention(name, fields, Voice(), start, end)
            for fields, start, end in find_stacks(self._text, self._speaker):
                yield self._mention("stack", fields, voice_at(self._text, start), start, end)

    def last_line(self) -> Iterator[Mention]:
        words = list(_WORD.finditer(self._text, max(0, len(self._text) - _LEAD_CHARS_OF_RANKS)))
        for word in words[-1:]:
            start = max(self._passage.line_start(word.start()), word.end() - _QUOTE_CHARS)
            yield self._mention("last_line", {}, Voice(), start, word.end())

    def _speaker(self, position: int) -> tuple[object, ...]:
        return tuple(sorted(self._passage.labels(position).items()))

    def _matches(self, message: Message) -> list[re.Match[str]]:
        found = [
            match
            for word, pattern in message.searches
            if word in self._text
            for match in _overlapping(pattern, self._text, len(word))
            if match.end() > self._passage.seen
        ]
        found.sort(key=lambda match: match.start())
        if message.routine and message.name not in _EVERY_ONE:
            del found[_FIRST_FEW:-_LAST_FEW]
        del found[_MOST_PER_PASSAGE // 2 : -_MOST_PER_PASSAGE // 2]
        return found

    def _read(self, message: Message, match: re.Match[str], excerpt: Excerpt) -> Mention | None:
        text, start, end = self._text, match.start(), match.end()
        groups: dict[str, Any] = match.groupdict()
        if message.lead:
            reach = _LEAD_CHARS_OF_RANKS if "ranks" in message.lead.groupindex else _LEAD_CHARS
            lead = message.lead.search(text, max(0, start - reach), start)
            if lead is None:
                return None
            groups |= lead.groupdict()
            start = lead.start()
        if message.name == "exception":
            raised = self._tracebacks.exception_at(start, end)
            if raised is None:
                return None
            groups, start, end = raised
        elif message.name == "uncaught":
            groups["text"] = error_text(text, end)
        elif message.name == "step":
            groups["at"] = self._passage.stamp(start)
        elif message.name in ("banner", "submitted"):
            rest = text[end : end + 20_000]
            groups["then_silence"] = excerpt.is_last and match[0] not in rest and _is_silence(rest)
        fields = {name: value for name, value in groups.items() if value is not None}
        voice = voice_at(text, start)
        return self._mention(
            message.name, fields, replace(voice, pid=fields.pop("own_pid", voice.pid)), start, end
        )

    def _mention(
        self, name: str, fields: dict[str, Any], voice: Voice, start: int, end: int
    ) -> Mention:
        passage, text = self._passage, self._text
        begin = voice.start if voice.start >= 0 else passage.line_start(start)
        if start - begin >= _QUOTE_CHARS // 2:  # bars are drawn over each other, in one line
            begin = start if name == "bar" else text.find(" ", start - 60, start) + 1 or start
        stop = text.find("\n", end, begin + _QUOTE_CHARS + 1)
        whole = text[begin : stop if stop >= 0 else begin + _QUOTE_CHARS + 1]
        shown = " ".join(shortened(whole, _QUOTE_CHARS).split())
        quote = f"{self._file}:{passage.line_number(begin)}: {shown}"
        order = self._order + start
        time = passage.time(start) if name in _TIMED else 0
        labels = passage.labels(start)
        return Mention(name, fields, voice, self._file, order, quote, labels, time=time)


def _overlapping(pattern: re.Pattern[str], text: str, step: int) -> Iterator[re.Match[str]]:
    """The loose end of one rank's message can reach into the next rank's."""
    position = 0
    while match := pattern.search(text, position):
        yield match
        position = match.start() + step


def _is_silence(rest: str) -> bool:
    """Whether no more output follows. A report's own words after the log do not count."""
    log = _PROSE.split(rest, maxsplit=1)[0]
    log = PREFIX.sub(_only_mark, _LAUNCHER_HEADER.sub("", log))
    return len(_WORD.findall(log)) <= _WORDS_OF_A_REMARK and not _OUTPUT.search(log)


def _only_mark(prefix: re.Match[str]) -> str:
    return prefix["mark"] or ""
