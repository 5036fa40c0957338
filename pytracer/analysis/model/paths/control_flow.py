"""The program's control flow, with the functions that lead to stops drawn into their callers."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from pytracer.analysis.model.paths.route import END, Path
from pytracer.analysis.model.paths.source import Code, Source
from pytracer.common.patterns import lazy_pattern
from pytracer.trace.events import Frame

_EXITS = ("sys.exit", "exit", "quit", "os._exit")
_ONLY_ON_ONE_RANK = lazy_pattern(r"rank_?(zero|0)|main_process|master_only")
_CHOICES = (ast.IfExp, ast.BoolOp, ast.comprehension)
Statement = ast.stmt | ast.ExceptHandler | ast.expr


class Branch(Struct, frozen=True):
    statement: Statement  # an expression is a decorator
    code: Code
    path: Path  # of the statement itself


class Node(Struct, eq=False):
    """A branch's first successor enters its body. A node with paths is where those stops happen."""

    successors: list[Node] = []
    branch: Branch | None = None
    paths: frozenset[Path] = frozenset()


class _Scope(Struct, frozen=True):
    code: Code
    frames: dict[Frame, list[Path]]  # this function's lines that lead to stops
    context: Path  # the callers
    returns_to: Node
    handlers: tuple[tuple[Branch, Node], ...]
    next_round: Node | None = None
    past_loop: Node | None = None

    def branch(self, statement: Statement) -> Branch:
        frame = next(iter(self.frames))
        own = Frame(frame.file, statement.lineno, frame.function)
        return Branch(statement, self.code, (*self.context, own))


class ControlFlow:
    def __init__(self, source: Source, paths: Iterable[Path]):
        self._source = source
        self.end = Node(paths=frozenset([END]))
        self.stops = {END: self.end}
        self.loops: dict[Branch, Node] = {}
        self._pending: list[tuple[Node, _Scope]] = []
        self.entry = self._calls([path for path in set(paths) if path != END], (), self.end, ())
        for entry, scope in self._pending:
            body = self._block(scope.code.tree.body, scope.returns_to, scope)
            for decorator in getattr(scope.code.tree, "decorator_list", ()):
                if _ONLY_ON_ONE_RANK.search(ast.unparse(decorator)):
                    body = Node([body, scope.returns_to], scope.branch(decorator))
            entry.successors.append(body)

    def _calls(self, paths: list[Path], context: Path, after: Node, handlers: Any) -> Node:
        """What one line does: its own stops and the user's functions below it, in any order."""
        callees: dict[Code | None, dict[Frame, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for path in paths:
            frame = path[len(context)] if len(path) > len(context) else END[0]
            code = self._source.at(frame)
            callees[None if code is None or code.is_generator else code][frame].append(path)
        again = after if len(callees) == 1 else Node([after])
        entries = []
        for code, frames in callees.items():
            entries.append(entry := Node())
            if code:
                self._pending.append((entry, _Scope(code, frames, context, again, handlers)))
            else:
                entry.successors, entry.paths = [again], frozenset(chain(*frames.values()))
                self.stops.update(dict.fromkeys(entry.paths, entry))
        if again is not after:
            again.successors += entries
        return Node(entries)

    def _block(self, statements: Sequence[ast.stmt], after: Node, scope: _Scope) -> Node:
        for statement in reversed(statements):
            after = self._statement(statement, after, scope)
            if not isinstance(statement, ast.Raise | ast.Pass | ast.Break | ast.Continue):
                after = _guarded(after, scope)
        return after

    def _statement(self, node: ast.stmt, after: Node, scope: _Scope) -> Node:
        if isinstance(node, ast.If):
            ways = [self._block(arm, after, scope) for arm in (node.body, node.orelse)]
            return self._expression(node.test, Node(ways, scope.branch(node)), scope)
        if isinstance(node, ast.For | ast.AsyncFor | ast.While):
            return self._loop(node, after, scope)
        if isinstance(node, ast.Try):
            return self._try(node, after, scope)
        if isinstance(node, ast.With | ast.AsyncWith):
            body = self._block(node.body, after, scope)
            return Node([self._expression(node.items[0].context_expr, body, scope), body])
        if isinstance(node, ast.Match):
            ways = [*(self._block(case.body, after, scope) for case in node.cases), after]
            return Node(ways, scope.branch(node))
        if isinstance(node, ast.Raise):
            return Node()  # the statement before it already leads to the handlers
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return after
        jumps = {
            ast.Return: scope.returns_to,
            ast.Break: scope.past_loop,
            ast.Continue: scope.next_round,
        }
        after = jumps.get(type(node)) or after
        parts = list(ast.walk(node))
        if any(isinstance(part, ast.Call) and ast.unparse(part.func) in _EXITS for part in parts):
            after = self.end
        if not any(isinstance(part, _CHOICES) for part in parts):
            return self._expression(node, after, scope)
        choice = Node(branch=scope.branch(node))
        repeats = any(isinstance(part, ast.comprehension) for part in parts)
        inner = self._expression(node, last := Node([choice if repeats else after]), scope)
        choice.successors = [inner, after]
        return after if inner is last else choice

    def _expression(self, node: ast.stmt | ast.expr, after: Node, scope: _Scope) -> Node:
        lines = range(node.lineno, (node.end_lineno or 0) + 1)
        frames = [frame for frame in scope.frames if frame.line in lines]
        if not frames:
            return after
        after = _guarded(after, scope)
        again = after if len(frames) == 1 else Node([after])
        entries = [
            self._calls(scope.frames[f], (*scope.context, f), again, scope.handlers) for f in frames
        ]
        if again is not after:
            again.successors += entries
        return Node(entries)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, after: Node, scope: _Scope) -> Node:
        test = node.test if isinstance(node, ast.While) else node.iter
        choice = self.loops[scope.branch(node)] = Node(branch=scope.branch(node))
        head = self._expression(test, choice, scope)
        if head is not choice and not isinstance(node, ast.While):
            choice.branch = None  # its own stops say whether it went on
        choice.successors = [
            self._block(node.body, head, replace(scope, next_round=head, past_loop=after))
        ]
        if not (isinstance(test, ast.Constant) and test.value):
            choice.successors.append(self._block(node.orelse, after, scope))
        return head

    def _try(self, node: ast.Try, after: Node, scope: _Scope) -> Node:
        after = self._block(node.finalbody, after, scope)
        handlers = tuple(
            (scope.branch(handler), self._block(handler.body, after, scope))
            for handler in node.handlers
            if not (handler.type and ast.unparse(handler.type) == "KeyboardInterrupt")
        )
        inner = replace(scope, handlers=handlers + scope.handlers)
        return self._block(node.body, self._block(node.orelse, after, scope), inner)


def _guarded(node: Node, scope: _Scope) -> Node:
    for branch, handler in scope.handlers:
        node = Node([handler, node], branch)
    return node


def reached(starts: Iterable[Node], passes: Callable[[Node], bool]) -> list[Node]:
    """With the stops at which the ways end."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for node in found:
        onward = [own for own in node.successors if own not in seen] if passes(node) else []
        seen.update(onward)
        found += dict.fromkeys(onward)
    return found


def leading_to(target: Node, nodes: Sequence[Node], passes: Callable[[Node], bool]) -> set[Node]:
    predecessors: dict[Node, list[Node]] = defaultdict(list)
    for node in filter(passes, nodes):
        for successor in node.successors:
            predecessors[successor].append(node)
    found = [target]
    for node in found:
        found += predecessors.pop(node, ())
    return set(found)
