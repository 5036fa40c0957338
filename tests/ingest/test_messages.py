"""Every entry of the table of messages, on the samples in messages.txt."""

import re
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from pytracer.analysis.model.log_meanings import MEANINGS
from pytracer.ingest import scan
from pytracer.ingest.messages import ALARM_CUES, MESSAGES
from support.logs import analyze_text


@dataclass
class Sample:
    name: str
    kind: str
    fields: dict
    text: str


def read_samples():
    source = Path(__file__).with_name("messages.txt").read_text()
    for head, body in re.findall(r"^(\w.*)\n((?:    .*\n)+)", source, re.MULTILINE):
        name, kind, *fields = head.split()
        yield Sample(name, kind, dict(f.split("=") for f in fields), textwrap.dedent(body))


SAMPLES = list(read_samples())


def mentions_in(sample):
    scanner = scan.Scanner([])
    scanner.scan("job.log", iter([sample.text.encode()]))
    return scanner.mentions(sample.name)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_the_sample_gives_its_fields_and_its_verdict(sample, tmp_path):
    found = [{name: str(m.fields.get(name)) for name in sample.fields} for m in mentions_in(sample)]

    assert sample.fields in found
    assert analyze_text(tmp_path, sample.text).verdict.kind == sample.kind


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_a_message_does_not_swallow_the_same_one_from_the_next_host(sample):
    hosts = ("node01", "node02")
    text = "".join(textwrap.indent(sample.text, f"{host}: ") for host in hosts)

    found = mentions_in(replace(sample, text=text))

    assert {mention.labels["host"] for mention in found} == set(hosts)


@pytest.mark.parametrize("entry", MESSAGES, ids=lambda entry: entry.name)
def test_the_entry_has_a_sample_that_is_found_in_the_middle_of_a_large_log(entry, monkeypatch):
    monkeypatch.setattr(scan, "MESSAGES", [entry])

    texts = [s.text for s in SAMPLES if s.name == entry.name and mentions_in(s)]

    assert texts, f"add a sample of {entry.cues!r} to messages.txt"
    assert entry.routine or all(pc.match_substring_regex(pa.array(texts), ALARM_CUES).to_pylist())


def test_every_cause_belongs_to_a_message():
    derived = {"init_unfinished", "heartbeat_error", "heartbeat_lost", "heartbeat_stuck"}
    derived |= {"link_mutual", "ras_behind", "ras_ahead"}
    named = {*MEANINGS, *(name for cause in MEANINGS.values() for name in cause.also)}

    assert named - {entry.name for entry in MESSAGES} == derived
