"""The source of running code, for the questions that only a reading of it can answer.

Nothing here looks at a frame's variables, since that would keep their tensors alive.
"""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
import os
import re
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from ._running_call import running_call

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
Function = ast.FunctionDef | ast.AsyncFunctionDef
Extent = tuple[tuple[int, int], tuple[int, int]]
"""The line and column at which an expression begins, and those at which it ends."""

PACKAGE = os.path.dirname(__file__) + os.sep
_STANDARD = os.path.dirname(os.__file__) + os.sep
_FORK = os.path.join(_STANDARD, "multiprocessing", "popen_fork.py")

_REPORTING = re.compile(
    r"(^|_)(p?print|log|logger|logging|info|debug|warn|warning|error|critical|write|writerows?"
    r"|writelines|report|metrics?|scalars?|postfix|description|format|decode|dumps?|save|savefig"
    r"|savez|plot|show|imshow|display|echo|tqdm|str|repr|flush|close|csv|json|histogram)(_|$)"
)
_LIGHT = frozenset(
    """abs all any append argmax argmin argsort array asarray bool ceil clamp clear clip copy count
    cpu detach dict divmod dim dirname empty_cache enumerate equal exists exp extend flatten float
    floor get getattr hasattr index insert int is_available isfinite isinf isinstance isnan item
    items join keys len list lower makedirs max max_memory_allocated max_memory_reserved mean median
    memory_allocated memory_reserved min mkdir monotonic now numel numpy open Path perf_counter pop
    pow range remove replace reversed round set setdefault size sleep sorted sqrt squeeze state_dict
    std strip sum synchronize time to tolist touch tuple type unlink update upper values zip add
    barrier destroy_process_group finish""".split()
)
_LIGHT_MODULES = frozenset(
    "np numpy math statistics os time json shutil plt pd logging logger wandb mlflow".split()
)


class Source:
    def __init__(self, text: str) -> None:
        self.tree = ast.parse(text)
        self.parents: dict[ast.AST, ast.AST] = {}
        self.functions: defaultdict[str, list[Function]] = defaultdict(list)
        """By name. A class's name stands for its `__init__`."""
        self.names: defaultdict[str, list[ast.Name]] = defaultdict(list)
        self.attributes: defaultdict[str, list[ast.Attribute]] = defaultdict(list)
        """Both hold the places that read each."""
        self.stores: dict[str, list[ast.expr]] = {}
        """The places that assign to each variable, and to each attribute or key after a `.`."""
        self.modules: set[str] = set()
        """The names that are known to be those of modules."""
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import) or getattr(node, "module", None) == "torch":
                aliases = getattr(node, "names", [])
                self.modules.update(one.asname or one.name.split(".")[0] for one in aliases)
            self.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            if isinstance(node, FUNCTIONS):
                owner = self.parents[node]
                is_maker = isinstance(owner, ast.ClassDef) and node.name == "__init__"
                self.functions[getattr(owner, "name", "") if is_maker else node.name].append(node)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                self.names[node.id].append(node)
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
                self.attributes[node.attr].append(node)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self.stores.setdefault(node.id, []).append(node)
            elif isinstance(node, (ast.Attribute, ast.Subscript)) and isinstance(
                node.ctx, ast.Store
            ):
                key = (
                    node.attr
                    if isinstance(node, ast.Attribute)
                    else getattr(node.slice, "value", "")
                )
                self.stores.setdefault(f".{key!s}", []).append(node)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            yield (node := self.parents[node])

    def reads(self, name: str) -> list[ast.expr]:
        """The places that read a variable or an attribute of that name."""
        return [*self.names.get(name, []), *self.attributes.get(name, [])]

    def function_of(self, node: ast.AST) -> Function | None:
        return next((outer for outer in self.ancestors(node) if isinstance(outer, FUNCTIONS)), None)

    def definitions(self, call: ast.Call) -> list[Function]:
        """The functions of this file that the call may mean."""
        functions = self.functions.get(name_of(call), [])
        if isinstance(call.func, ast.Name):
            return functions
        methods = [one for one in functions if isinstance(self.parents[one], ast.ClassDef)]
        # A meter and an average of the weights both have an `update`.
        classes = self._classes_of(getattr(call.func, "value", call))
        own = [one for one in methods if getattr(self.parents[one], "name", "") in classes]
        is_foreign = bool(classes) and classes.isdisjoint(self._classes)
        return [] if is_foreign else own or methods

    @functools.cached_property
    def _classes(self) -> set[str]:
        return {node.name for node in self.parents if isinstance(node, ast.ClassDef)}

    def _classes_of(self, owner: ast.expr) -> set[str]:
        """The classes that a variable or an attribute is made from, if every assignment says."""
        name = owner.id if isinstance(owner, ast.Name) else "." + getattr(owner, "attr", "?")
        classes, stores = set(), self.stores.get(name, [])
        local = [store for store in stores if self.function_of(store) is self.function_of(owner)]
        for store in local if local and isinstance(owner, ast.Name) else stores:
            holder = self.parents[store]
            value = getattr(holder, "value", None)
            if isinstance(holder, ast.Tuple):
                values = getattr(getattr(self.parents[holder], "value", None), "elts", [])
                value = dict(zip(holder.elts, values, strict=False)).get(store)
            if not isinstance(value, ast.Call) or not name_of(value)[:1].isupper():
                return set()
            classes.add(name_of(value))
        return classes

    def loops_around(self, node: ast.AST) -> list[ast.stmt]:
        """Innermost first, within the node's function."""
        near = itertools.takewhile(lambda n: not isinstance(n, FUNCTIONS), self.ancestors(node))
        return [outer for outer in near if isinstance(outer, LOOPS)]

    def statements_after(self, node: ast.AST) -> Iterator[ast.stmt]:
        """What follows the node in its function, leaving out the branches that it is not in."""
        for outer in self.ancestors(node):
            for field in ("body", "orelse", "finalbody"):
                if isinstance(block := getattr(outer, field, None), list) and node in block:
                    yield from block[block.index(node) + 1 :]
            if isinstance(node := outer, FUNCTIONS):
                return

    def running(self, frame: FrameType) -> list[ast.AST]:
        """The node that the frame is evaluating, or all on its line where that cannot be told."""
        if sys.version_info >= (3, 11):
            positions = itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
            line, end_line, column, end_column = next(positions)
            ending = self._by_end.get((end_line, end_column), [])
            # The position of a method call that spans lines begins at the method's name.
            found = [node for node in ending if (node.lineno, node.col_offset) == (line, column)]
            if found := found or [node for node in ending if isinstance(node, ast.Call)]:
                return [found[-1]]
        elif call := running_call(self.tree, frame.f_code, frame.f_lasti):
            return [call]
        kinds = (ast.Call, ast.Subscript, ast.If, ast.While, ast.IfExp, ast.Assert, ast.For)
        return [
            node
            for node in ast.walk(self.tree)
            if isinstance(node, kinds) and frame.f_lineno in _own_lines(node)
        ]

    @functools.cached_property
    def _by_end(self) -> dict[tuple[int | None, int | None], list[ast.expr | ast.stmt]]:
        """Outer nodes come first."""
        nodes = defaultdict(list)
        for node in self.parents:
            if isinstance(node, (ast.expr, ast.stmt)):
                nodes[node.end_lineno, node.end_col_offset].append(node)
        return nodes

    def does_work(self, nodes: Iterable[ast.AST], seen: frozenset[ast.AST] = frozenset()) -> bool:
        """Whether the code may use the GPU, as opposed to reporting, saving and bookkeeping."""
        for node in nodes:
            if isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Raise, ast.Assert)):
                continue
            if isinstance(node, ast.MatMult):
                return True
            if isinstance(node, ast.Call) and not is_reporting(node):
                # Another object's method may only share its name with one that is here.
                is_here = isinstance(node.func, ast.Name) or root_of(node) == "self"
                own = self.definitions(node) if is_here else []
                if not own and not is_light(node):
                    return True
                if any(f not in seen and self.does_work(f.body, seen | {f}) for f in own):
                    return True
            if self.does_work(ast.iter_child_nodes(node), seen):
                return True
        return False


def _own_lines(node: ast.expr | ast.stmt) -> range:
    """Those of a statement's head, without its body."""
    last = getattr(node, "test", None) or getattr(node, "iter", None) or node
    return range(node.lineno, (last.end_lineno or last.lineno) + 1)


def extent_of(frame: FrameType) -> Extent:
    """That of what the frame is evaluating, or of its statement where only the line is known."""
    if sys.version_info >= (3, 11):
        positions = itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
        line, end_line, column, end_column = next(positions)
        if line and end_line and column is not None and end_column:
            return (line, column), (end_line, end_column)
    node: Any = None
    if source := of(frame):
        statements = [one for one in source.parents if isinstance(one, ast.stmt)]
        around = [
            one
            for one in statements
            if one.lineno <= (frame.f_lineno or 0) <= (one.end_lineno or 0)
        ]
        node = around[-1] if around else None
        if sys.version_info < (3, 11):
            node = running_call(source.tree, frame.f_code, frame.f_lasti) or node
    if node is None:
        return (0, 0), (0, 0)
    return (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)


def of(frame: FrameType) -> Source | None:
    return of_file(frame.f_code.co_filename)


@functools.cache
def of_file(path: str) -> Source | None:
    text = "".join(linecache.getlines(path))
    if path == "<string>" and "-c" in sys.orig_argv[:-1]:
        text = sys.orig_argv[sys.orig_argv.index("-c") + 1]
    try:
        return Source(text) if text else None
    except (SyntaxError, ValueError):
        return None


@functools.cache
def is_users(path: str) -> bool:
    return not (is_standard(path) or "-packages" + os.sep in path or path.startswith(PACKAGE))


def users_frames() -> list[FrameType]:
    """The frames of this thread that are in the program's own files, from the innermost.

    A worker that `multiprocessing` has forked never returns to the frames of its parent.
    """
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    own = itertools.takewhile(lambda frame: frame.f_code.co_filename != _FORK, frames)
    return [frame for frame in own if is_users(frame.f_code.co_filename)]


def is_standard(path: str) -> bool:
    in_library = path.startswith(_STANDARD) and "-packages" + os.sep not in path
    return in_library or path.startswith("<frozen ")


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c`."""
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def name_of(call: ast.Call) -> str:
    """`c` for `a.b.c()`."""
    return last_name(call.func)


def root_of(node: ast.AST) -> str:
    """`a` for `a.b[0].c()`."""
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return str(getattr(node, "id", ""))


def is_reporting(call: ast.Call) -> bool:
    """Whether it prints, logs or saves its arguments."""
    is_logarithm = root_of(call) in ("math", "np", "numpy", "torch", "F") and "log" in name_of(call)
    return _REPORTING.search(name_of(call)) is not None and not is_logarithm


def is_light(call: ast.Call) -> bool:
    """Whether it takes next to no GPU memory, whatever its arguments are."""
    return name_of(call) in _LIGHT or root_of(call) in _LIGHT_MODULES
