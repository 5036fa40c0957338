"""What a branch's condition depends on, as far as its own function shows."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum

from pytracer.analysis.model.paths.control_flow import Branch
from pytracer.analysis.model.paths.source import Source
from pytracer.common.patterns import lazy_pattern


class Depends(IntEnum):
    """The higher says more."""

    NOTHING_LOCAL = 0  # counters and settings, which are equal on ranks that are in step
    LOCAL_VALUE = 1
    EXCEPTION = 2
    FILE = 3
    RANDOM = 4
    CLOCK = 5
    RANK = 6


_TELLING = {
    Depends.RANK: lazy_pattern(
        r"(?i)(?<!lora_)(?<![a-z])rank(?![a-z])|main_proc|is_(global_zero|master|main|chief)"
        r"|process_(index|zero)|master_(process|only)"
    ),
    Depends.CLOCK: lazy_pattern(r"(^|\.)(time|perf_counter|monotonic|now|utcnow)(_ns)?\($"),
    Depends.RANDOM: lazy_pattern(
        r"(^|\.)(random|rand|randn|randint|randrange|uniform|choice|bernoulli)\($"
    ),
    Depends.FILE: lazy_pattern(r"(^|\.)(exists|is_?file|is_?dir|r?glob|listdir|iterdir)\($"),
}
_SETTING = lazy_pattern(r"(self\.)?(args|opts?|config|cfg|conf|hparams|FLAGS)\b|self\.training$")
_COUNTER = lazy_pattern(
    r"(^|\.)((global_|cur|current_)?(step|epoch|iter|iteration)s?|batch_idx|__name__|world_size"
    r"|max_\w+|(num_|n_)(epochs|steps|iters)|\w*(interval|every|freq|accum)\w*|[A-Z_]+)$"
)
_SEES_THROUGH = (
    "int",
    "bool",
    "float",
    "min",
    "max",
    "abs",
    "range",
    "tqdm",
    "trange",
    "get",
    "getenv",
)
_DEEPEST = 3


def depends_of(branch: Branch, source: Source) -> Depends:
    statement = branch.statement
    if isinstance(statement, ast.ExceptHandler):
        return Depends.EXCEPTION
    if isinstance(statement, ast.expr):
        return Depends.RANK
    trees = [code.tree for code in (branch.code, source.module_of(branch.code)) if code]
    for depth in range(_DEEPEST + 1):  # what the condition itself says goes before what fed it
        told = (_Reader(trees).of(test, _DEEPEST - depth) for test in _tests_of(statement))
        if (depends := max(told, default=Depends.LOCAL_VALUE)) > Depends.LOCAL_VALUE:
            break
    return depends


def _tests_of(statement: ast.stmt) -> list[ast.expr]:
    for name in ("test", "iter", "subject"):
        if own := getattr(statement, name, None):
            return [own]
    parts = list(ast.walk(statement))
    tests = [part.test for part in parts if isinstance(part, ast.IfExp)]
    tests += [part.values[0] for part in parts if isinstance(part, ast.BoolOp)]
    return tests + [t for p in parts if isinstance(p, ast.comprehension) for t in (p.iter, *p.ifs)]


class _Reader:
    def __init__(self, trees: Sequence[ast.AST]):
        self._trees = trees

    def of(self, node: ast.AST, depth: int) -> Depends:
        if isinstance(node, ast.Constant):
            return _told_by(node.value) if isinstance(node.value, str) else Depends.NOTHING_LOCAL
        if isinstance(node, ast.Call):
            name = ast.unparse(node.func)
            if name.rpartition(".")[2] in _SEES_THROUGH:
                return self._most(node.args, depth)
            # What an unknown function makes of its arguments is unknown. A method keeps its object.
            owner = node.func.value if isinstance(node.func, ast.Attribute) else None
            inner = self.of(owner, depth) if isinstance(owner, ast.Call) else Depends.LOCAL_VALUE
            return max(_told_by(f"{name.rpartition(')')[2]}("), inner, Depends.LOCAL_VALUE)
        if isinstance(node, ast.Name | ast.Attribute):
            return self._of_name(ast.unparse(node), depth)
        return self._most(ast.iter_child_nodes(node), depth)

    def _most(self, nodes: Iterable[ast.AST], depth: int) -> Depends:
        return max((self.of(node, depth) for node in nodes), default=Depends.NOTHING_LOCAL)

    def _of_name(self, name: str, depth: int) -> Depends:
        if told := _told_by(name):
            return told
        if _SETTING.match(name) or _COUNTER.search(name):
            return Depends.NOTHING_LOCAL
        for tree in self._trees if depth < _DEEPEST else ():
            if values := list(_values_given(tree, name)):
                # A flag that is only ever cleared here is set elsewhere, as by a signal handler.
                is_flag = all(isinstance(v, ast.Constant) and not v.value for v in values)
                return Depends.LOCAL_VALUE if is_flag else self._most(values, depth + 1)
        return Depends.LOCAL_VALUE


def _told_by(text: str) -> Depends:
    return next(
        (kind for kind, sign in _TELLING.items() if sign.search(text)), Depends.NOTHING_LOCAL
    )


def _values_given(
    node: ast.AST, name: str, conditions: Sequence[ast.expr] = ()
) -> Iterator[ast.expr]:
    """What is assigned to a name, and the conditions under which it is."""
    targets, value = (
        getattr(node, "targets", [getattr(node, "target", None)]),
        getattr(node, "value", None),
    )
    if isinstance(node, ast.For):
        value = node.iter
        if ast.unparse(value).startswith(("enumerate(", "tqdm(enumerate(")) and ast.unparse(
            node.target
        ).startswith(f"({name},"):
            value = ast.Constant(1)
    names = (ast.unparse(part) for t in targets if t for part in (t, *getattr(t, "elts", ())))
    if value is not None and name in names:
        yield from (value, *conditions)
    inner = [*conditions, node.test] if isinstance(node, ast.If) else conditions
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.ExceptHandler):
            yield from _values_given(child, name, inner)
