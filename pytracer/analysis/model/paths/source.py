"""The functions of the user's source that a trace holds."""

import ast
import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytracer.trace.events import Frame, Function, SourceFile
from pytracer.trace.process import Process


@dataclass(frozen=True, eq=False)
class Code:
    file: str  # as the job knew it
    first_line: int
    lines: list[str]
    tree: ast.Module | ast.FunctionDef | ast.AsyncFunctionDef

    def line(self, number: int) -> str:
        return self.lines[number - self.first_line]

    @cached_property
    def is_generator(self) -> bool:
        return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(self.tree))


class Source:
    """Files go by their base names, since nodes may keep them in different places."""

    def __init__(self, *processes: Process):
        self._stored: dict[tuple[str, str], list[Function]] = defaultdict(list)
        self._parsed: dict[Function, Code | None] = {}
        for process in processes:
            with suppress(ValueError):  # damaged source only takes the cause away
                for function in process.all(Function):
                    self._stored[os.path.basename(function.file), function.name].append(function)

    def at(self, frame: Frame) -> Code | None:
        stored = self._stored.get((frame.file, frame.function), ())
        found = [own for own in stored if 0 <= frame.line - own.line <= own.code.count("\n")]
        if len({(own.line, own.code) for own in found}) != 1:
            return None
        if found[0] not in self._parsed:
            self._parsed[found[0]] = _parsed(found[0])
        return self._parsed[found[0]]

    def named(self, frame: Frame) -> list[Function]:
        return self._stored.get((frame.file, frame.function), [])

    def module_of(self, code: Code) -> Code | None:
        return self.at(Frame(os.path.basename(code.file), 1, "<module>"))


def digests_of(process: Process) -> dict[str, frozenset[str]]:
    found: dict[str, frozenset[str]] = defaultdict(frozenset)
    for file in process.all(SourceFile):
        found[os.path.basename(file.file)] |= {file.digest}
    return dict(found)


def differing_files(
    one: Mapping[str, frozenset[str]], other: Mapping[str, frozenset[str]]
) -> list[str]:
    """A rank may call through more files of one name than another does."""
    return [n for n in one if n in other and not (one[n] <= other[n] or other[n] <= one[n])]


def _parsed(function: Function) -> Code | None:
    is_indented = function.code[:1].isspace() and function.name != "<module>"
    try:
        module = ast.parse("if 1:\n" * is_indented + function.code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # such as a newer Python's
        return None
    ast.increment_lineno(module, function.line - 1 - is_indented)
    kinds = ast.Module if function.name == "<module>" else (ast.FunctionDef, ast.AsyncFunctionDef)
    tree: Any = next((node for node in ast.walk(module) if isinstance(node, kinds)), None)
    return tree and Code(function.file, function.line, function.code.split("\n"), tree)
