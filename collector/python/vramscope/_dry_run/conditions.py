"""Tells the conditions that change as training goes on from those that a setting has decided.

`step % 16 == 0` is of the first kind, so its branch will be taken some time. `args.distill` is of
the second, and its value can be looked up.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .. import _source
from .._source import last_name
from .._torch.objects import is_a
from .variables import UNKNOWN, Variables, is_known, is_setting, key_of, parameters

_COUNTER = re.compile(
    r"_?((global|cur|current|train|local)_)?(step|epoch|iter|iteration)(_?(num|count|idx|id|no))?"
    r"|batch_(idx|nb)|num_updates"
)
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


class Conditions:
    """Answers for one file, at the point that the program has come to."""

    def __init__(self, variables: Variables) -> None:
        self._variables, self._source = variables, variables.source
        self._asked: dict[ast.AST, bool] = {}

    def changes(self, node: ast.AST) -> bool:
        """Whether the expression depends on a counter, chance, time or a list that fills."""
        if node not in self._asked:
            self._asked[node] = False  # For a variable that is computed from itself.
            self._asked[node] = self._changes(node)
        return self._asked[node]

    def _changes(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return self._variable_changes(node)
        if is_setting(node):
            return any(map(self._store_changes, self._source.stores.get(f".{key_of(node)}", [])))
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
        function, stores = self._variables.scope_of(name)
        if any(map(self._store_changes, stores)):
            return True
        if function is None or name.id not in parameters(function):
            return False
        passed = self._variables.arguments(function, name.id)
        return bool(_COUNTER.fullmatch(name.id)) or any(map(self.changes, passed))

    def _store_changes(self, store: ast.expr) -> bool:
        """A loop that is over has had all its values, so only one that is running counts."""
        around = list(self._source.ancestors(store))
        statement = next(node for node in around if isinstance(node, (ast.stmt, ast.comprehension)))
        if isinstance(statement, ast.For):
            calls = [node for node in ast.walk(statement.iter) if isinstance(node, ast.Call)]
            first = next(node for node in ast.walk(statement.target) if isinstance(node, ast.Name))
            counts = store is first and not _COUNTING.isdisjoint(map(_source.name_of, calls))
            is_counter = counts or bool(_COUNTER.fullmatch(last_name(store)))
            return is_counter and self._goes_on(statement)
        loops = self._source.loops_around(store)
        if loops and not any(map(self._goes_on, loops)):
            return False
        if isinstance(statement, ast.AugAssign):
            function = self._source.function_of(store)
            is_called_again = function is not None and function.name != "__init__"
            is_local = (
                isinstance(store, ast.Name) and self._variables.owner(store, store.id) is function
            )
            return bool(loops) or (is_called_again and not is_local)
        if not isinstance(statement, (ast.Assign, ast.AnnAssign)) or statement.value is None:
            return False
        parts = ast.walk(statement.value)
        counts_up = bool(loops) and isinstance(statement.value, ast.BinOp)
        counts_up = counts_up and last_name(store) in map(last_name, parts)
        tests = [node.test for node in around if isinstance(node, ast.If)]
        return counts_up or any(map(self.changes, [statement.value, *tests]))

    def _goes_on(self, loop: ast.AST) -> bool:
        """A generator's loop is suspended, and so is in no running frame."""
        yields = any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in ast.walk(loop))
        return yields or loop in self._variables.running

    def _is_filled(self, container: ast.expr) -> bool:
        fills = [use for name in _FILLS for use in self._source.attributes[name]]
        return any(
            last_name(use.value) == last_name(container)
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
            stores = self._variables.scope_of(node)[1]
        elif is_setting(node) or self._is_set_once(node):
            stores = self._source.stores.get(f".{key_of(node)}", [])
        else:
            return UNKNOWN
        is_variable = isinstance(node, ast.Name)
        is_open = (
            self._may_run_again(store) or (is_variable and self._is_ahead(store))
            for store in stores
        )
        return UNKNOWN if any(is_open) else self._variables.value_of(node)

    def _may_run_again(self, store: ast.expr) -> bool:
        return bool(self._source.loops_around(store)) or self._store_changes(store)

    def _is_ahead(self, store: ast.expr) -> bool:
        """Whether its function may yet come to it."""
        function = self._source.function_of(store)
        here = [
            node for node in self._variables.running if self._source.function_of(node) is function
        ]
        if not here:
            return function is not None
        return any(store.lineno >= getattr(node, "lineno", 0) for node in here)

    def _is_set_once(self, node: ast.expr) -> bool:
        """Whether it is `self.name`, and the file assigns to that only in `__init__`."""
        stores = self._source.stores.get(f".{key_of(node)}", [])
        makers = {getattr(self._source.function_of(store), "name", "") for store in stores}
        is_own = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"
        return is_own and makers == {"__init__"} and not _COUNTER.fullmatch(key_of(node))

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
        items = list(dict.keys(right)) if is_table else right if type(right) is tuple else [UNKNOWN]
        is_plain = all(type(item) in _PLAIN for item in items)
        return (left in items) == isinstance(sign, ast.In) if is_plain else None
    try:
        return _COMPARISONS[type(sign)](left, right) if type(right) in _PLAIN else None
    except TypeError:
        return None


def as_block(arm: Any) -> list[Any]:
    """One side of an `if` statement or expression."""
    return arm if isinstance(arm, list) else [arm]
