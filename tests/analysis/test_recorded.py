"""Whole verdicts, word for word. `tools/record` records them again; read what it changes."""

import pytest

from support.recorded import RECORDED, as_files, verdicts


@pytest.fixture(scope="module")
def found(recorded_jobs):
    return verdicts(recorded_jobs)


def test_every_verdict_is_as_recorded(found):
    for name, text in as_files(found).items():
        assert text.splitlines() == (RECORDED / name).read_text().splitlines()
