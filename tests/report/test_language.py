"""The Chinese catalogue, and the ways to choose it."""

import json
import random
from string import Formatter

import pytest

from pytracer.report.columns import aligned, width, wrapped
from support import translations
from support.processes import PYTRACER, run


def pytracer(*arguments, env=None):
    return run([*PYTRACER, *arguments], env)


def fields_of(template):
    found = Formatter().parse(template)
    return {(name.lower(), spec) for _, name, spec, _ in found if name}


@pytest.mark.filterwarnings("ignore")
def test_every_sentence_has_a_translation_with_the_same_fields():
    known, sentences = translations.translations(), translations.sentences_in_source()

    assert [english for english in sentences if not known.get(english)] == [], "tools/translate"
    assert known.keys() == sentences.keys()
    for english, sentence in sentences.items():
        forms = [sentence] if sentence == english else sentence
        assert set().union(*map(fields_of, forms)) == fields_of(known[english]), english


def test_the_compiled_catalogue_is_current():
    current = translations.compiled(translations.read_catalogue())

    assert translations.COMPILED.read_bytes() == current, "run tools/translate"


@pytest.mark.parametrize(
    ("flag", "setting", "start"),
    [
        ([], "", "MISMATCH: rank 2"),
        (["--lang", "zh"], "", "调用不一致"),
        ([], "zh_CN.UTF-8", "调用不一致"),
        (["--lang", "en"], "zh", "MISMATCH: rank 2"),
    ],
)
def test_the_flag_beats_the_variable(recorded_jobs, flag, setting, start):
    env = {"PYTRACER_LANG": setting, "LANGUAGE": "zh_CN"}

    done = pytracer("analyze", recorded_jobs / "demo", *flag, env=env)

    assert (done.returncode, done.stdout[: len(start)]) == (1, start)


def test_another_language_is_refused_by_name(recorded_jobs):
    done = pytracer("analyze", recorded_jobs / "demo", env={"PYTRACER_LANG": "fr"})

    assert done.returncode == 2 and "PYTRACER_LANG must be en or zh, not 'fr'" in done.stderr


def test_json_keeps_its_keys_and_codes(recorded_jobs):
    done = pytracer("analyze", recorded_jobs / "demo", "--json", "--lang", "zh")

    verdict = json.loads(done.stdout)["verdict"]
    assert (verdict["kind"], verdict["confidence"]) == ("mismatch", "proven")
    assert "默认进程组" in verdict["summary"]


def test_wrapping_and_columns_go_by_display_width():
    rng = random.Random(1)
    words = ["rank", "默认进程组", "。", " ", "train.py:12", "\uff08节点\uff09", "e\u0301"]
    for _ in range(200):
        text, *cells = ("卡" + " ".join(rng.choices(words, k=k)).strip() for k in (60, 2, 3, 1))

        lines = wrapped(text, 30, "  ", "    ")
        rows = aligned([(cell, "|") for cell in cells])

        assert max(map(width, lines)) <= 30
        assert "".join(lines).replace(" ", "") == text.replace(" ", "")
        assert len(set(map(width, rows))) == 1
    assert width("rank 默认") == 9
