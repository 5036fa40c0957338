"""Whole sentences with named fields, worded in the user's language.

A field that holds a collection is named as ranks: `{ranks}`, or `{ranks:4}` for at most four runs.
`{Ranks}` is the same field with a capital letter. Other fields follow `str.format`.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from string import Formatter

from pytracer.common.language import catalogue, language
from pytracer.common.ranges import fold

# Chinese is set apart from Latin letters and digits, and a field can begin or end with either.
_NEEDS_SPACE = r"[\u4e00-\u9fff][!#-(*-+\--~]|[!-'*-~)][\u4e00-\u9fff]"


class Message(str):
    """The text, which remembers its English template."""

    template: str

    def __new__(cls, text: str, template: str = "") -> "Message":
        message = super().__new__(cls, text)
        message.template = template
        return message

    @property
    def is_prose(self) -> bool:
        """Any other line ends in a stack or a quote, which must stay whole to be searched for."""
        return self.template.endswith(".")


def _(template: str, /, **fields: object) -> Message:
    return Message(_filled(catalogue(language()).gettext(template), fields), template)


def _n(one: str, several: str, number: int | Collection[int], /, **fields: object) -> Message:
    """`number` is also a field: `count` if it is a number, and `ranks` if it is a collection."""
    name, count = ("count", number) if isinstance(number, int) else ("ranks", len(set(number)))
    worded = catalogue(language()).ngettext(one, several, count)
    return Message(_filled(worded, {name: number, **fields}), one)


def N_(template: str) -> str:
    """Marks a template in a table, which `_` words later."""
    return template


def sentences(*parts: str) -> Message:
    """Those that are not empty, as one paragraph."""
    return Message(("" if language() == "zh" else " ").join(filter(None, parts)), ".")


def name_ranks(ranks: Iterable[int], most_runs: int = 8) -> str:
    """`rank 3` or `ranks 0-2, 5`, short enough for a sentence at any job size."""
    ordered = sorted(set(ranks))
    runs = fold(ordered).split(", ")
    listed = ", ".join(runs[:most_runs])
    if len(runs) > most_runs:
        return _("ranks {listed}, ... ({count:,} in all)", listed=listed, count=len(ordered))
    if not ordered:
        return _("no rank")
    return _n("rank {listed}", "ranks {listed}", len(ordered), listed=listed)


def duration(nanoseconds: int) -> str:
    seconds = nanoseconds / 1e9
    if seconds < 1:
        return _("{time:.0f} ms", time=seconds * 1000)
    if seconds < 120:
        return _("{time:.1f} s", time=seconds)
    if seconds < 7200:
        return _("{time:.0f} min", time=seconds / 60)
    return _("{time:.1f} h", time=seconds / 3600)


def _filled(template: str, fields: Mapping[str, object]) -> str:
    pieces = []
    for literal, name, spec, _conversion in Formatter().parse(template):
        pieces += [literal, _field(name, fields[name.lower()], spec or "") if name else ""]
    if (text := "".join(pieces)).isascii():
        return text
    text = ""
    for piece in pieces:
        text += f" {piece}" if re.match(_NEEDS_SPACE, text[-1:] + piece[:1]) else piece
    return text


def _field(name: str, value: object, spec: str) -> str:
    if isinstance(value, Collection) and not isinstance(value, str):
        text = name_ranks(value, int(spec or 8))
    else:
        text = format(value, spec)
    return text[:1].upper() + text[1:] if name[0].isupper() else text
