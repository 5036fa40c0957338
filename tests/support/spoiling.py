"""What happens to traces on their way to an analysis: other clocks, and damage."""

import json
from dataclasses import replace

import pyarrow as pa

from pytracer.trace.calls import Calls
from pytracer.trace.process import Event, Process
from pytracer.trace.read import read_file
from pytracer.trace.schema import ROW_NAMES
from pytracer.trace.write import encode_batch, encode_prelude

PAGE = 4096
WRONG_VALUES = (None, -1, "x", [], {}, [[1]], 10**30, 1.5, True)


def on_another_clock(process, ahead_ns, host=None):
    calls = process.calls()
    columns = {
        name: calls[name] + ahead_ns * (calls[name] > 0) if name.endswith("_ns") else calls[name]
        for name in ROW_NAMES
    }
    header = process.header
    header = replace(header, host=host or header.host, started_ns=header.started_ns + ahead_ns)
    events = [_event_at(event, ahead_ns) for event in process.events]
    last_seen_ns = process.last_seen_ns + ahead_ns
    return Process(process.source, header, events, Calls(columns, calls.splits), last_seen_ns)


def _event_at(event, ahead_ns):
    data = json.loads(event.json)
    data |= {key: data[key] + ahead_ns for key in ("polled_ns", "round") if data.get(key)}
    return Event(event.name, event.time_ns + ahead_ns, data)


def drop(path, rng):
    path.unlink()


def cut(path, rng):
    path.write_bytes(path.read_bytes()[: rng.randrange(path.stat().st_size)])


def cut_between_batches(path, rng):
    """As a copy that was made too early. Nothing in the file shows it."""
    source = pa.BufferReader(path.read_bytes())
    ends = [source.tell() for _ in pa.ipc.open_stream(source)]
    path.write_bytes(path.read_bytes()[: rng.choice(ends)])


def zero_a_page(path, rng):
    data = path.read_bytes()
    at = rng.choice([at for at in range(0, len(data), PAGE) if any(data[at : at + PAGE])])
    path.write_bytes(data[:at] + bytes(len(data[at : at + PAGE])) + data[at + PAGE :])


def flip_bits(path, rng):
    data = bytearray(path.read_bytes())
    for _ in range(rng.choice([1, 4, 20])):
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    path.write_bytes(data)


def spoil_a_field(path, rng):
    """As another program might write it: with a good checksum, and a value of the wrong type."""
    process = read_file(path).process
    events = list(process.events)
    index = rng.choice([index for index, event in enumerate(events) if event.json != "{}"])
    data = json.loads(events[index].json)
    key = rng.choice(list(data))
    data[key] = rng.choice([value for value in WRONG_VALUES if type(value) is not type(data[key])])
    events[index] = Event(events[index].name, events[index].time_ns, json.dumps(data))
    path.write_bytes(encode_prelude(process.header) + encode_batch(process.calls(), events))


VISIBLE_DAMAGE = (cut, zero_a_page, flip_bits)
DAMAGE = (*VISIBLE_DAMAGE, drop, cut_between_batches, spoil_a_field)
