"""Python source without what could be a secret: comments, and nearly all strings."""

import ast
import io
import re
import tokenize
from collections.abc import Iterator

from pytracer.common.redaction import names_a_secret

_WORD = re.compile(r"[A-Za-z_][A-Za-z_./-]{0,31}")
_LOOK_UPS = ("get", "getenv", "pop", "hasattr")


def scrubbed(text: str) -> str:
    """Each statement stays on its lines."""
    lines = text.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.COMMENT:
            lines[token.start[0] - 1] = lines[token.start[0] - 1][: token.start[1]].rstrip()
    encoded = [line.encode() for line in lines]  # ast counts columns in bytes
    hidden = _hidden(ast.parse(text), is_key=False, is_secret=False)
    for node in sorted(hidden, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        first, last = node.lineno - 1, (node.end_lineno or 0) - 1
        stand_in = b'"..."' if first == last else b'"""...' + b"\n" * (last - first) + b'"""'
        line = encoded[first][: node.col_offset] + stand_in + encoded[last][node.end_col_offset :]
        encoded[first : last + 1] = line.split(b"\n")
    return b"\n".join(encoded).decode()


def _hidden(node: ast.AST, is_key: bool, is_secret: bool) -> Iterator[ast.expr]:
    """A plain word that is a key, or is compared, stays: conditions make no sense without it."""
    if isinstance(node, ast.JoinedStr):
        yield node
    elif isinstance(node, ast.Constant):
        if isinstance(node.value, str | bytes):
            if is_secret or not (is_key and _WORD.fullmatch(str(node.value))):
                yield node
        elif is_secret and type(node.value) is int and node.value > 999:
            yield node
    else:
        is_secret = _mentions_a_secret(node) or (is_secret and not isinstance(node, ast.stmt))
        keys = _keys_of(node)
        for child in ast.iter_child_nodes(node):
            yield from _hidden(child, child in keys, is_secret)


def _mentions_a_secret(node: ast.AST) -> bool:
    parts: list[ast.AST] = []
    if isinstance(node, ast.Assign):
        parts = [*node.targets]
    elif isinstance(node, ast.AnnAssign):
        parts = [node.target]
    elif isinstance(node, ast.Compare):
        parts = [node.left, *node.comparators]
    name = node.arg or "" if isinstance(node, ast.keyword) else " ".join(map(ast.unparse, parts))
    return names_a_secret(name)


def _keys_of(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Compare):
        return [node.left, *node.comparators]
    if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in _LOOK_UPS:
        return node.args[1:2] if ast.unparse(node.func) == "hasattr" else node.args[:1]
    return [node.slice] if isinstance(node, ast.Subscript) else []
