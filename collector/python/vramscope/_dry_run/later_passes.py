"""Finds the running loops that will go over the same lines again with other data or sizes.

`for phase in ["train", "val"]` and `for size in args.sizes` are such loops. `later_work` misses
them, since it looks for calls that were never made, and each of theirs has been made once.
"""

from __future__ import annotations

import ast
import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import torch

from .. import _source
from .._torch.objects import attributes, is_a
from .reached import Reached
from .unrun_code import File
from .variables import is_known

_SPLIT = re.compile(r"val|valid|validation|dev|test|eval|evaluation", re.IGNORECASE)
# Names whose values change no size.
_COUNTER = re.compile(
    r"[_ijk]|.*(seed|fold|run|trial|repeat|epoch|step|iter|idx|index|indices).*", re.IGNORECASE
)
_SIZE = re.compile(
    r"(.*_)?(size|len|length|dim|width|hidden|depth|layers|heads|channels|rank|bs|resolution|ctx)"
    r"|d_model|n_embd|batchsize|seqlen",
    re.IGNORECASE,
)
# Calls that give the items of their arguments side by side, and those that hand on the first's.
_COMBINES, _HANDS_ON = {"zip", "product"}, {"tqdm", "list", "tuple"}
_SUGGESTS = {"suggest_int", "suggest_categorical"}
_MOST_ITEMS = 10_000


def later_passes(
    file: File, running: ast.AST, made_optimizer: Reached, has_evaluated: bool
) -> Iterator[str]:
    """Yields a clause for each such loop around `running`, to follow the words "the program"."""
    for loop in [running, *file.source.loops_around(running)]:
        if isinstance(loop, ast.For):
            reader = _Loop(file, loop, made_optimizer.has(file.path, loop))
            if reader.changes_work(has_evaluated):
                place = file.place(loop)
                yield f"was stopped before the loop at {place} had gone through all its values"
    # Optuna's loop is its own, and the running function is one trial of it.
    if function := file.source.function_of(running):
        for node in file.conditions.live(function.body):
            if isinstance(node, ast.Call) and _source.name_of(node) in _SUGGESTS:
                yield f"was stopped before it tried the other values at {file.place(node)}"
                return


class _Loop:
    def __init__(self, file: File, loop: ast.For, is_sweep: bool) -> None:
        """A sweep makes an optimizer in each turn, so any of its values may choose the model."""
        self._variables, self._loop = file.variables, loop
        self._counts_all = is_sweep or isinstance(loop.iter, (ast.List, ast.Tuple))
        self._is_sweep = is_sweep

    def changes_work(self, has_evaluated: bool) -> bool:
        for target, values in self._columns(self._loop.target, self._loop.iter):
            name = getattr(target, "id", "")
            if values is None:
                if _SIZE.fullmatch(name):
                    return True
            elif any(type(value) is str and _SPLIT.fullmatch(value) for value in values):
                return not has_evaluated
            elif not self._is_at_last(target, values) and self._differ(name, values):
                return True
        return False

    def _columns(self, target: ast.expr, items: ast.expr) -> Iterator[tuple[Any, list[Any] | None]]:
        """Each of the loop's variables, with the values that it takes where those are known."""
        parts = target.elts if isinstance(target, ast.Tuple) else []
        name = _source.name_of(items) if isinstance(items, ast.Call) else ""
        arguments = getattr(items, "args", [])
        if name in _HANDS_ON and arguments:
            yield from self._columns(target, arguments[0])
        elif name == "enumerate" and len(parts) == 2:
            yield from self._columns(parts[1], arguments[0])
        elif name in _COMBINES and len(parts) == len(arguments):
            for part, argument in zip(parts, arguments, strict=True):
                yield from self._columns(part, argument)
        else:
            values = self._items(items)
            if values and all(
                type(row) in (list, tuple) and len(row) == len(parts) for row in values
            ):
                yield from zip(parts, map(list, zip(*values, strict=True)), strict=True)
            else:
                yield from (
                    [(target, values)] if values else [(part, None) for part in parts or [target]]
                )

    def _items(self, node: ast.expr) -> list[Any] | None:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            table = self._variables.value_of(node.func.value)
            is_view = is_a(table, dict) and node.func.attr in ("items", "keys", "values")
            return list(getattr(dict, node.func.attr)(table))[:_MOST_ITEMS] if is_view else None
        found = self._variables.value_of(node)
        return list(found)[:_MOST_ITEMS] if type(found) in (list, tuple, dict) else None

    def _is_at_last(self, target: ast.expr, values: list[Any]) -> bool:
        now = self._variables.value_of(target)
        is_plain = type(now) in (int, str) and type(values[-1]) is type(now)
        return now is values[-1] or (is_plain and now == values[-1])

    def _differ(self, name: str, values: list[Any]) -> bool:
        """Whether a later value may take more memory than the first."""
        first = values[0]
        values = [value for value in values if type(value) is type(first) and is_known(value)]
        if _COUNTER.fullmatch(name) or not values:
            return False
        if type(first) in (int, bool):
            return (self._counts_all or bool(_SIZE.fullmatch(name))) and len(set(values)) > 1
        if type(first) is str or callable(first):
            return self._is_sweep and any(value != first for value in values)
        if is_a(first, torch.Tensor):
            return any(value.numel() > first.numel() for value in values)
        if is_a(first, torch.utils.data.DataLoader):
            return len({value.batch_size for value in values}) > 1
        if type(first) in (list, tuple):
            longer = any(len(value) > len(first) for value in values)
            return longer or any(
                self._differ(name, list(one)) for one in zip(*values, strict=False)
            )
        if dataclasses.is_dataclass(first) or "Namespace" in type(first).__name__:
            values = list(map(attributes, values))
        if not is_a(values[0], dict):
            return False
        return any(self._differ(str(key), [one.get(key) for one in values]) for key in values[0])
