"""Writes a file whole or not at all, and never over the evidence."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pytracer.common.errors import PytracerError
from pytracer.trace.files import STREAM_MAGIC


@contextmanager
def output_file(path: Path, inputs: Iterable[str]) -> Iterator[BinaryIO]:
    try:
        if path.is_file():
            _refuse_evidence(path, inputs)
        elif path.exists():  # a pipe or a device cannot be replaced
            with path.open("wb") as file:
                yield file
            return
        with _replacing(path.resolve()) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PytracerError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".pytracer-{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _refuse_evidence(path: Path, inputs: Iterable[str]) -> None:
    with path.open("rb") as file:
        is_input = file.read(len(STREAM_MAGIC)) == STREAM_MAGIC
    for source in inputs:
        with suppress(OSError, ValueError):
            is_input = is_input or path.samefile(source)
    if is_input:
        raise PytracerError(f"{path} is an input or a trace; choose another name for the output")
