import re
from pathlib import Path

import pytest

from pytracer.trace import vocabulary

HEADER = (Path(__file__).parents[2] / "csrc/recorder/record.h").read_text()


def enumerators(name):
    body = re.search(rf"enum (?:class )?{name} : \w+ {{(.*?)}};", HEADER, re.DOTALL)[1]
    return re.findall(r"(\w+)(?: = (\d+))?", re.sub("//.*", "", body))


@pytest.mark.parametrize("name", ["Layer", "Op", "Dtype", "ReduceOp", "Mark", "Flag"])
def test_python_and_the_recorder_use_the_same_codes(name):
    native = {
        spelling.removeprefix("k").upper(): int(value or index)
        for index, (spelling, value) in enumerate(enumerators(name))
    }

    members = getattr(vocabulary, name).__members__
    spelt = {re.sub("_|^B(?=AND|OR|XOR)", "", key): member.value for key, member in members.items()}
    assert native == spelt


def test_every_dtype_has_a_size():
    assert len(vocabulary.DTYPE_BYTES) == len(vocabulary.Dtype)
