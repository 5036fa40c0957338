"""Archives, compressed files, links and exports give the plain file's verdict."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import zipfile

import pyarrow as pa
import pytest

from pytracer.common.errors import PytracerError
from pytracer.ingest import containers
from support.large_job import write_large_job
from support.logs import analyze, analyze_text, gist, timeout, traceback

LOG = traceback(2, "KeyError: 'labels'") + "".join(timeout(rank) for rank in (0, 1, 3))
VERDICT = ("rank_died", (2,), (), 42)
RECORDS = [(f"2026-03-01 09:15:{n:02}", line) for n, line in enumerate(LOG.splitlines())]


def tar_of(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def zip_of(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return packed.getvalue()


def table(records, separator=",", header=("Timestamp", "Message"), title=()):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([*title, header, *records])
    return text.getvalue()


ARCHIVES = {
    "tar": tar_of,
    "tar.gz": lambda files: gzip.compress(tar_of(files)),
    "tar.xz": lambda files: lzma.compress(tar_of(files)),
    "zip": zip_of,
    "zip in tar": lambda files: tar_of({"inner.zip": zip_of(files)}),
    "gzip in zip": lambda files: zip_of({f"{n}.gz": gzip.compress(d) for n, d in files.items()}),
}
EXPORTS = {
    "csv": table,
    "semicolons": lambda records: table(records, ";"),
    "tabs": lambda records: table(records, "\t", ("@TIME", "LOG")),
    "title": lambda records: table(records, title=[["Logs of job 7"], []]),
    "json": lambda records: json.dumps([{"timestamp": t, "textPayload": m} for t, m in records]),
    "json lines": lambda records: "".join(
        json.dumps({"time": t, "log": f"{m}\n"}) + "\n" for t, m in records
    ),
    "cloudwatch": lambda records: json.dumps(
        {"events": [{"timestamp": t, "message": m} for t, m in records]}, indent=2
    ),
}


@pytest.mark.parametrize(
    "pack", [bz2.compress, lzma.compress, lambda data: pa.compress(data, "zstd", asbytes=True)]
)
def test_a_compressed_log(tmp_path, pack):
    assert gist(analyze_text(tmp_path, pack(LOG.encode()))) == VERDICT


@pytest.mark.parametrize("form", ARCHIVES)
def test_an_archive_of_logs_is_not_unpacked(tmp_path, form):
    files = {"../up/job.log": LOG.encode(), "train.py": b"raise ValueError"}

    assert gist(analyze_text(tmp_path, ARCHIVES[form](files))) == VERDICT
    assert [path.name for path in tmp_path.iterdir()] == ["job.log"]
    assert not (tmp_path.parent / "up").exists()


@pytest.mark.parametrize("form", ARCHIVES)
def test_an_archive_of_traces(tmp_path, form):
    write_large_job(tmp_path / "traces", 4, 20, culprit=1)
    files = {f"traces/{path.name}": path.read_bytes() for path in (tmp_path / "traces").iterdir()}

    assert gist(analyze_text(tmp_path, ARCHIVES[form](files))) == gist(analyze(tmp_path / "traces"))


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("form", EXPORTS)
def test_an_export(tmp_path, form, order):
    report = analyze_text(tmp_path, EXPORTS[form](RECORDS[::order]))

    assert gist(report) == VERDICT
    assert "train.py:88" in str(report)


def test_linked_folders_are_followed_but_not_in_a_circle(tmp_path):
    for name in ("real", "job"):
        (tmp_path / name).mkdir()
    (tmp_path / "real/job.log").write_text(LOG)
    (tmp_path / "job/node1").symlink_to(tmp_path / "real")
    (tmp_path / "real/back").symlink_to(tmp_path / "job")

    assert gist(analyze(tmp_path / "job")) == VERDICT


def test_too_deep_an_archive_is_refused(tmp_path):
    data = LOG.encode()
    for _ in range(containers.MOST_DEPTH + 1):
        data = gzip.compress(data)

    with pytest.raises(PytracerError, match="packed more than 5 times"):
        analyze_text(tmp_path, data)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("MOST_MEMBERS", "more than 2 files"),
        ("MOST_BYTES", "unpacks to more than"),
        ("BYTES_AT_ANY_RATIO", "times its size"),
    ],
)
def test_an_archive_beyond_a_limit_is_refused(tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(containers, limit, 2)
    files = {f"{n}.log": LOG.encode() + b"\n" * 2_000_000 for n in range(3)}

    with pytest.raises(PytracerError, match=message):
        analyze_text(tmp_path, bz2.compress(tar_of(files)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"7z\xbc\xaf\x27\x1c" + bytes(40), "is a 7z file"),
        (zip_of({"job.log": LOG})[:60], "damaged zip"),
        (EXPORTS["json"](RECORDS)[:-40], "cut-off or damaged JSON"),
    ],
    ids=["7z", "zip", "json"],
)
def test_what_cannot_be_read_names_the_cause(tmp_path, content, message):
    with pytest.raises(PytracerError, match=message):
        analyze_text(tmp_path, content)
