"""Finds the call that a frame is making in Python 3.10, whose code records lines and no columns.

The calls on a line are compiled in the order in which they are evaluated, so an instruction's place
among that line's calls gives the node.
"""

from __future__ import annotations

import ast
import dis
import functools
from collections.abc import Iterator
from types import CodeType

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, *_COMPREHENSIONS)


@functools.lru_cache(maxsize=4096)
def running_call(tree: ast.Module, code: CodeType, offset: int) -> ast.Call | None:
    """`None` for another instruction, or where the line's calls and nodes differ in number."""
    lines = {at: line for start, end, line in code.co_lines() for at in range(start, end, 2)}
    line = lines.get(offset)
    offsets = [
        one.offset
        for one in dis.get_instructions(code)
        if one.opname.startswith("CALL_") and lines.get(one.offset) == line
    ]
    scopes = [node for node in ast.walk(tree) if _is_scope_of(node, code)]
    if offset not in offsets or len(scopes) != 1:
        return None
    calls = [call for part in _body(scopes[0]) for call in _calls(part) if _line(call) == line]
    found = calls[offsets.index(offset)] if len(calls) == len(offsets) else None
    return found if isinstance(found, ast.Call) else None


def _is_scope_of(node: ast.AST, code: CodeType) -> bool:
    if code.co_name == "<module>" or not isinstance(node, _SCOPES):
        return code.co_name == "<module>" and isinstance(node, ast.Module)
    first = [*getattr(node, "decorator_list", ()), node][0]
    is_named_alike = getattr(node, "name", "<") in (code.co_name, code.co_name[0])
    return is_named_alike and first.lineno == code.co_firstlineno


def _body(scope: ast.AST) -> list[ast.AST]:
    """What the scope's own code evaluates. A comprehension is given its first iterable."""
    if isinstance(scope, _COMPREHENSIONS):
        clauses = [part for one in scope.generators for part in (one.iter, *one.ifs)]
        results = [scope.key, scope.value] if isinstance(scope, ast.DictComp) else [scope.elt]
        return [*clauses[1:], *results]
    body = getattr(scope, "body", [])
    return body if isinstance(body, list) else [body]


def _calls(node: ast.AST) -> Iterator[ast.expr]:
    """In the order of their evaluation. A comprehension is compiled to a call too."""
    inner = list(ast.iter_child_nodes(node))
    if isinstance(node, _COMPREHENSIONS):
        inner = [node.generators[0].iter]
    elif isinstance(node, (*_SCOPES, ast.ClassDef)):
        return
    elif isinstance(node, ast.Assign):
        inner = [node.value, *node.targets]
    for child in inner:
        yield from _calls(child)
    if isinstance(node, (ast.Call, *_COMPREHENSIONS)):
        yield node


def _line(call: ast.expr) -> int | None:
    """That of a plain call of a method is the line of the method's name."""
    is_plain = isinstance(call, ast.Call) and not call.keywords
    function = getattr(call, "func", None)
    return function.end_lineno if is_plain and isinstance(function, ast.Attribute) else call.lineno
