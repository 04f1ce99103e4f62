"""Tells the conditions that change as training goes on from those that a setting has decided.

`step % 16 == 0` is of the first kind, so its branch will be taken some time. `args.distill` is of
the second, and its value can be looked up.
"""

from __future__ import annotations

import ast
import gc
import inspect
import operator
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from .. import _source
from .._torch.objects import is_a, local_variables

_COUNTER = re.compile(
    r"_?((global|cur|current|train|local)_)?(step|epoch|iter|iteration)(_?(num|count|idx|id|no))?"
    r"|batch_(idx|nb)|num_updates"
)
_SETTINGS = re.compile(r"(.*_)?(args|opts?|options|cfg|conf|config|flags|hparams|settings)", re.I)
_COUNTING = {"range", "trange", "count", "enumerate"}
_CHANCE_OR_TIME = {"random", "rand", "randint", "randrange", "uniform", "choice", "time"}
_CHANCE_OR_TIME |= {"monotonic", "perf_counter"}
_FILLS = {"append", "extend", "add", "push"}
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_PLAIN = (bool, int, float, str, type(None))
_UNKNOWN: Any = object()


class Conditions:
    """Answers for one file, at the point that the program has come to."""

    def __init__(
        self, source: _source.Source, names: dict[str, Any], frames: list[FrameType]
    ) -> None:
        """`names` are the file's globals, and `frames` those that are running its code."""
        self._source, self._globals = source, names
        self._frames: dict[ast.AST | None, FrameType] = {}
        self.running: set[ast.AST] = set()
        """What the frames are evaluating, and the loops around that."""
        for frame in frames:
            for node in source.running(frame)[:1]:
                self._frames[source.function_of(node)] = frame
                self.running.update([node, *source.loops_around(node)])
        self._asked: dict[ast.AST, bool] = {}
        self._instances: dict[type, list[Any]] = {}

    def changes(self, node: ast.AST) -> bool:
        """Whether the expression depends on a counter, chance, time or a list that fills."""
        if node not in self._asked:
            self._asked[node] = False  # For a variable that is computed from itself.
            self._asked[node] = self._changes(node)
        return self._asked[node]

    def _changes(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return self._variable_changes(node)
        if _is_setting(node):
            return any(map(self._store_changes, self._source.stores.get(f".{_key(node)}", [])))
        if isinstance(node, ast.Attribute):
            stores = self._source.stores.get("." + node.attr, [])
            return bool(_COUNTER.fullmatch(node.attr)) or any(map(self._store_changes, stores))
        if isinstance(node, ast.Subscript):
            key = getattr(node.slice, "value", None)
            return bool(isinstance(key, str) and _COUNTER.fullmatch(key)) or self.changes(
                node.slice
            )
        if isinstance(node, ast.Call):
            name = _source.name_of(node)
            if name == "len":
                return any(self._is_filled(argument) for argument in node.args)
            return name in _CHANCE_OR_TIME or any(map(self.changes, node.args))
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Is, ast.IsNot)):
            return False
        return any(map(self.changes, ast.iter_child_nodes(node)))

    def _variable_changes(self, name: ast.Name) -> bool:
        function, stores = self._scope_of(name)
        if any(map(self._store_changes, stores)):
            return True
        if function is None or name.id not in _parameters(function):
            return False
        passed = self._arguments(function, name.id)
        return bool(_COUNTER.fullmatch(name.id)) or any(map(self.changes, passed))

    def _scope_of(self, name: ast.Name) -> tuple[_source.Function | None, list[ast.expr]]:
        """The function whose variable it is, and the places that assign to it."""
        stores = self._source.stores.get(name.id, [])
        for outer in self._source.ancestors(name):
            if isinstance(outer, _source.FUNCTIONS) and not _shares(outer, name.id):
                own = [store for store in stores if self._owner(store, name.id) is outer]
                if own or name.id in _parameters(outer):
                    return outer, own
        return None, [store for store in stores if self._owner(store, name.id) is None]

    def _owner(self, store: ast.AST, name: str) -> _source.Function | None:
        function = self._source.function_of(store)
        return self._owner(function, name) if function and _shares(function, name) else function

    def _store_changes(self, store: ast.expr) -> bool:
        """A loop that is over has had all its values, so only one that is running counts."""
        around = list(self._source.ancestors(store))
        statement = next(node for node in around if isinstance(node, (ast.stmt, ast.comprehension)))
        if isinstance(statement, ast.For):
            calls = [node for node in ast.walk(statement.iter) if isinstance(node, ast.Call)]
            first = next(node for node in ast.walk(statement.target) if isinstance(node, ast.Name))
            counts = store is first and not _COUNTING.isdisjoint(map(_source.name_of, calls))
            is_counter = counts or bool(_COUNTER.fullmatch(_last_name(store)))
            return is_counter and self._goes_on(statement)
        loops = self._source.loops_around(store)
        if loops and not any(map(self._goes_on, loops)):
            return False
        if isinstance(statement, ast.AugAssign):
            function = self._source.function_of(store)
            is_called_again = function is not None and function.name != "__init__"
            is_local = isinstance(store, ast.Name) and self._owner(store, store.id) is function
            return bool(loops) or (is_called_again and not is_local)
        if not isinstance(statement, (ast.Assign, ast.AnnAssign)) or statement.value is None:
            return False
        parts = ast.walk(statement.value)
        counts_up = bool(loops) and isinstance(statement.value, ast.BinOp)
        counts_up = counts_up and _last_name(store) in map(_last_name, parts)
        tests = [node.test for node in around if isinstance(node, ast.If)]
        return counts_up or any(map(self.changes, [statement.value, *tests]))

    def _goes_on(self, loop: ast.AST) -> bool:
        """A generator's loop is suspended, and so is in no running frame."""
        yields = any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in ast.walk(loop))
        return yields or loop in self.running

    def _arguments(self, function: _source.Function, parameter: str) -> Iterator[ast.expr]:
        """What the file's calls of the function pass for the parameter."""
        uses = [*self._source.names[function.name], *self._source.attributes[function.name]]
        is_method = isinstance(self._source.parents[function], ast.ClassDef)
        for call in map(self._source.parents.get, uses):
            if isinstance(call, ast.Call):
                passed = dict(zip(_parameters(function)[is_method:], call.args, strict=False))
                passed.update({str(keyword.arg): keyword.value for keyword in call.keywords})
                if parameter in passed:
                    yield passed[parameter]

    def _is_filled(self, container: ast.expr) -> bool:
        fills = [use for name in _FILLS for use in self._source.attributes[name]]
        return any(
            _last_name(use.value) == _last_name(container)
            and any(map(self._goes_on, self._source.loops_around(use)))
            for use in fills
        )

    def outcome(self, test: ast.expr) -> bool | None:
        """What the condition gives in every step, if the program's settings decide that."""
        if isinstance(test, ast.BoolOp):
            decisive, outcomes = isinstance(test.op, ast.Or), list(map(self.outcome, test.values))
            return decisive if decisive in outcomes else None if None in outcomes else not decisive
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            outcome = self.outcome(test.operand)
            return None if outcome is None else not outcome
        if isinstance(test, ast.Compare) and len(test.ops) == 1:
            values = self._setting(test.left), self._setting(test.comparators[0])
            return _compare(test.ops[0], *values) if all(map(is_known, values)) else None
        value = self._setting(test)
        return bool(value) if type(value) in _PLAIN else None

    def _setting(self, node: ast.expr) -> Any:
        """Another object's attribute may be changed by code in any file, so it is not read."""
        if isinstance(node, (ast.List, ast.Tuple)):
            return tuple(map(self._setting, node.elts))
        if isinstance(node, ast.Constant):
            # As a key, it is in a dict or not for good, unless something stores it later.
            stores = self._source.stores.get(f".{node.value!s}", [])
        elif isinstance(node, ast.Name) and not self.changes(node):
            stores = self._scope_of(node)[1]
        elif _is_setting(node) or self._is_set_once(node):
            stores = self._source.stores.get(f".{_key(node)}", [])
        else:
            return _UNKNOWN
        is_variable = isinstance(node, ast.Name)
        is_open = (
            self._may_run_again(store) or (is_variable and self._is_ahead(store))
            for store in stores
        )
        return _UNKNOWN if any(is_open) else self.value_of(node)

    def _may_run_again(self, store: ast.expr) -> bool:
        return bool(self._source.loops_around(store)) or self._store_changes(store)

    def _is_ahead(self, store: ast.expr) -> bool:
        """Whether its function may yet come to it."""
        function = self._source.function_of(store)
        here = [node for node in self.running if self._source.function_of(node) is function]
        if not here:
            return function is not None
        return any(store.lineno >= getattr(node, "lineno", 0) for node in here)

    def _is_set_once(self, node: ast.expr) -> bool:
        """Whether it is `self.name`, and the file assigns to that only in `__init__`."""
        stores = self._source.stores.get(f".{_key(node)}", [])
        makers = {getattr(self._source.function_of(store), "name", "") for store in stores}
        is_own = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"
        return is_own and makers == {"__init__"} and not _COUNTER.fullmatch(_key(node))

    def value_of(self, node: ast.expr) -> Any:
        """What `a`, `a.b["c"]` or a list of such is now, or an object that equals nothing."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, (ast.List, ast.Tuple)):
            return list(map(self.value_of, node.elts))
        if isinstance(node, ast.Dict):
            keys = (getattr(key, "value", None) for key in node.keys)
            return dict(zip(keys, map(self.value_of, node.values), strict=True))
        if isinstance(node, ast.Name):
            return self._variable(node)
        if (inner := _owner_of(node)) is None or not is_known(owner := self.value_of(inner)):
            return _UNKNOWN
        key = _key(node)
        if not _is_setting(node) and not _SETTINGS.fullmatch(key):
            is_attribute = isinstance(node, ast.Attribute)
            return inspect.getattr_static(owner, key, _UNKNOWN) if is_attribute else _UNKNOWN
        # Settings come in many classes, whose own look-up alone knows where their values are.
        try:
            if isinstance(node, ast.Call):
                return owner.get(*map(self.value_of, node.args))
            return getattr(owner, key) if isinstance(node, ast.Attribute) else owner[key]
        except Exception:
            return _UNKNOWN

    def _variable(self, name: ast.Name) -> Any:
        function = self._scope_of(name)[0]
        if function is None:
            return self._globals.get(name.id, _UNKNOWN)
        if function in self._frames:
            return local_variables(self._frames[function]).get(name.id, _UNKNOWN)
        owner = self._source.parents[function]
        if isinstance(owner, ast.ClassDef) and _parameters(function)[:1] == [name.id]:
            instances = self.instances(owner) or []
            return instances[0] if len(instances) == 1 else _UNKNOWN
        passed = list(self._arguments(function, name.id))
        is_handed_on = len(passed) == 1 and self._source.function_of(passed[0]) in self._frames
        return self.value_of(passed[0]) if is_handed_on else _UNKNOWN

    def instances(self, definition: ast.ClassDef) -> list[Any] | None:
        """The objects of a class that are alive, or `None` unless the class is a global."""
        kind: Any = self._globals.get(definition.name)
        if not is_a(kind, type):
            return None
        if kind not in self._instances:
            kinds = [kind]
            for base in kinds:
                kinds += type.__subclasses__(base)
            self._instances[kind] = [one for one in gc.get_referrers(*kinds) if is_a(one, kind)]
        return self._instances[kind]

    def live(self, nodes: Iterable[ast.AST]) -> Iterator[Any]:
        """The nodes and all within them, in order, without definitions and what is switched off."""
        for node in nodes:
            if isinstance(node, (*_source.FUNCTIONS, ast.ClassDef)):
                continue
            yield node
            inner = list(ast.iter_child_nodes(node))
            if (
                isinstance(node, (ast.If, ast.IfExp))
                and (taken := self.outcome(node.test)) is not None
            ):
                inner = [node.test, *as_block(node.body if taken else node.orelse)]
            yield from self.live(inner)


def _compare(sign: ast.cmpop, left: Any, right: Any) -> bool | None:
    """Runs no code of the program's, so only plain values are compared."""
    if isinstance(sign, (ast.Is, ast.IsNot)):
        return (left is right) == isinstance(sign, ast.Is)
    if type(left) not in _PLAIN:
        return None
    if isinstance(sign, (ast.In, ast.NotIn)):
        is_table = is_a(right, dict) and type(left) is str
        items = (
            list(dict.keys(right)) if is_table else right if type(right) is tuple else [_UNKNOWN]
        )
        is_plain = all(type(item) in _PLAIN for item in items)
        return (left in items) == isinstance(sign, ast.In) if is_plain else None
    try:
        return _COMPARISONS[type(sign)](left, right) if type(right) in _PLAIN else None
    except TypeError:
        return None


def is_known(value: Any) -> bool:
    return value is not _UNKNOWN


def globals_of(path: str) -> dict[str, Any]:
    modules = (vars(one) for one in list(sys.modules.values()) if type(one) is type(sys))
    return next((names for names in modules if names.get("__file__") == path), {})


def as_block(arm: Any) -> list[Any]:
    """One side of an `if` statement or expression."""
    return arm if isinstance(arm, list) else [arm]


def _owner_of(node: ast.AST) -> ast.expr | None:
    """`a` for `a.b`, `a["b"]` and `a.get("b")`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.value if node.func.attr == "get" and _key(node) else None
    return node.value if isinstance(node, (ast.Attribute, ast.Subscript)) and _key(node) else None


def _key(node: ast.AST) -> str:
    """`b` for each of those, and for `b` itself."""
    keys = node.args[:1] if isinstance(node, ast.Call) else [getattr(node, "slice", None)]
    texts = (key.value for key in keys if isinstance(key, ast.Constant))
    return next((text for text in texts if type(text) is str), _last_name(node))


def _is_setting(node: ast.AST) -> bool:
    owner = _owner_of(node)
    return owner is not None and (bool(_SETTINGS.fullmatch(_key(owner))) or _is_setting(owner))


def _last_name(node: ast.AST) -> str:
    """`c` for `a.b.c`."""
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _parameters(function: _source.Function) -> list[str]:
    arguments = function.args
    return [one.arg for one in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]


def _shares(function: _source.Function, name: str) -> bool:
    """Whether the function declares the name as one of an outer scope."""
    declared = (node for node in function.body if isinstance(node, (ast.Global, ast.Nonlocal)))
    return any(name in node.names for node in declared)
