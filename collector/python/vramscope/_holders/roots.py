"""The places from which a search starts, ranked so that a holder is named in the user's terms."""

from __future__ import annotations

import ast
import enum
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from .. import _cells, _source
from .._source import PACKAGE, is_users
from .._torch.objects import attributes, is_a, local_variables

_SHELL_NAMES = ("Out", "In", "_oh", "_ih", "exit", "quit", "get_ipython")


class Tier(enum.IntEnum):
    """A tier is searched when the earlier ones are done, and so gets only what they do not hold."""

    OWN = 0
    GRAPHS = 1
    NOTEBOOK = 2
    LIBRARY_FRAMES = 3
    TRACEBACKS = 4
    MODULES = 5


@dataclass(eq=False)
class Scope:
    """A root: the variables of a module or of a running function, or an object in a cycle."""

    variables: dict[Any, Any]
    tier: Tier = Tier.OWN
    title: str = ""
    prefix: str = ""
    file: str | None = None
    cycle: list[object] = field(default_factory=list)
    """The path from the object back to itself, where nothing else leads to it."""
    is_collectable: bool = False


def scopes() -> Iterator[Scope]:
    frames = list(running_frames())
    main = attributes(sys.modules.get("__main__"))
    yield from _of_module(main, Tier.OWN)
    for frame in frames:
        path = frame.f_code.co_filename
        tier = Tier.OWN if is_users(path) else Tier.LIBRARY_FRAMES
        yield Scope(local_variables(frame), tier, title=frame_title(frame), file=path)
    for handled in sys._current_exceptions().values():
        # Before CPython 3.12 it is the triple of `sys.exc_info()`.
        error = handled[1] if type(handled) is tuple else handled
        yield Scope({"the exception being handled": error}, Tier.TRACEBACKS)
    if _cells.shell() is not None:
        yield Scope({"the last exception": getattr(sys, "last_value", None)}, Tier.TRACEBACKS)
    own = {id(frame.f_globals) for frame in frames if is_users(frame.f_code.co_filename)}
    modules = [attributes(module) for module in list(sys.modules.values())]
    # The modules that were imported last are the likeliest to be the user's.
    namespaces = {id(one): one for one in [frame.f_globals for frame in frames] + modules[::-1]}
    for key, variables in namespaces.items():
        if variables is not main:
            file = _file_of(variables)
            is_own = key in own or (file is not None and is_users(file))
            yield from _of_module(variables, Tier.OWN if is_own else Tier.MODULES)


def comprehensions(loose: list[object]) -> Iterator[Scope]:
    """What a comprehension has gathered lies on the interpreter's stack, where nothing names it.

    So while one runs, it is taken to own the containers that nothing else was seen to refer to.
    """
    for frame in running_frames():
        path = frame.f_code.co_filename
        source = _source.of(frame) if is_users(path) else None
        nodes = source.running(frame)[:1] if source else []
        around = source.ancestors(nodes[0]) if source and nodes else ()
        if any(isinstance(node, (ast.ListComp, ast.DictComp, ast.GeneratorExp)) for node in around):
            name = f"the comprehension at {_cells.place(path, frame.f_lineno)}"
            yield from (Scope({name: container}, file=path) for container in loose)
            return


def _of_module(variables: dict[Any, Any], tier: Tier) -> Iterator[Scope]:
    """What only IPython's record of a cell's output holds is named after that cell."""
    name, file = dict.get(variables, "__name__"), _file_of(variables)
    prefix = f"{name}." if type(name) is str and name != "__main__" else ""
    if is_a(outputs := dict.get(variables, "_oh"), dict):
        own = {key: value for key, value in list(variables.items()) if not _is_the_shells(key)}
        yield Scope(own, tier, file=file)
        shown = [item for item in list(dict.items(outputs)) if type(item[0]) is int]  # type: ignore[arg-type]
        yield Scope({f"Out[{cell}]": value for cell, value in shown}, Tier.NOTEBOOK)
        tier = Tier.MODULES
    yield Scope(variables, tier, prefix=prefix, file=file)


def _is_the_shells(name: object) -> bool:
    return type(name) is str and (name in _SHELL_NAMES or not name.strip("_0123456789"))


def _file_of(variables: dict[Any, Any]) -> str | None:
    """The main module loses its `__file__` when its code ends, but keeps its loader."""
    file = dict.get(variables, "__file__") or attributes(dict.get(variables, "__loader__")).get(
        "path"
    )
    return file if type(file) is str else None


def frame_title(frame: FrameType) -> str:
    code = frame.f_code
    return f"{code.co_name}() at {_cells.place(code.co_filename, frame.f_lineno)}"


def running_frames() -> Iterator[FrameType]:
    """This thread's first, each thread's innermost first."""
    innermost = [sys._getframe(1), *sys._current_frames().values()]
    seen = set()
    try:
        while innermost:
            frame: FrameType | None = innermost.pop(0)
            while frame is not None and id(frame) not in seen:
                seen.add(id(frame))
                if not frame.f_code.co_filename.startswith(PACKAGE):
                    yield frame
                frame = frame.f_back
    finally:
        # A frame that refers to itself would become garbage, and keep its callers' tensors alive.
        innermost.clear()
        frame = None
