"""The language that verdicts are worded in: PYTRACER_LANG, which `--lang` sets."""

import gettext
import os
import re
from functools import cache

SETTING = "PYTRACER_LANG"
LOCALES = {"en": "en", "zh": "zh_CN"}
LOCALE_DIRECTORY = os.path.join(os.path.dirname(os.path.dirname(__file__)), "locale")


def language_named(text: str) -> str:
    """`zh` for `zh`, `ZH`, `zh-CN` or `zh_CN.UTF-8`."""
    return re.split(r"[-_.]", text.strip().lower())[0] or "en"


def language() -> str:
    return language_named(os.environ.get(SETTING, ""))


@cache
def catalogue(code: str) -> gettext.NullTranslations:
    locale = LOCALES.get(code, "en")
    return gettext.translation("pytracer", LOCALE_DIRECTORY, [locale], fallback=True)
