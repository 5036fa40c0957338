"""The page's markup and scripts mark their words as Python does: `_("…")`, `_n("…", "…")`."""

import html
import re

from pytracer.common.language import catalogue, language
from pytracer.common.message import _

MARKED = re.compile(r'\b(?:_|(_n))\(\s*"([^"]+)"(?(1),\s*"([^"]+)")')
_IN_MARKUP = re.compile(r'_\("([^"]+)"\)')


def worded_markup(markup: str) -> str:
    return _IN_MARKUP.sub(lambda found: html.escape(_(found[1])), markup)


def translations_for(script: str) -> dict[str, str]:
    """By the English singular. Chinese has one form for any number."""
    known = catalogue(language())
    found = {one: known.gettext(one) for _plural, one, _several in MARKED.findall(script)}
    return {english: text for english, text in found.items() if text != english}
