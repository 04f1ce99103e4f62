"""What the names of one of the program's files mean, and the values that they have now."""

from __future__ import annotations

import ast
import gc
import inspect
import re
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .. import _source
from .._source import last_name
from .._torch.objects import is_a, local_variables

_SETTINGS = re.compile(r"(.*_)?(args|opts?|options|cfg|conf|config|flags|hparams|settings)", re.I)
UNKNOWN: Any = object()


class Variables:
    def __init__(
        self, source: _source.Source, names: dict[str, Any], frames: list[FrameType]
    ) -> None:
        """`names` are the file's globals, and `frames` those that are running its code."""
        self.source, self._globals = source, names
        self._frames: dict[ast.AST | None, FrameType] = {}
        self.running: set[ast.AST] = set()
        """What the frames are evaluating, and the loops around that."""
        for frame in frames:
            for node in source.running(frame)[:1]:
                self._frames[source.function_of(node)] = frame
                self.running.update([node, *source.loops_around(node)])
        self._instances: dict[type, list[Any]] = {}

    def scope_of(self, name: ast.Name) -> tuple[_source.Function | None, list[ast.expr]]:
        """The function whose variable it is, and the places that assign to it."""
        stores = self.source.stores.get(name.id, [])
        for outer in self.source.ancestors(name):
            if isinstance(outer, _source.FUNCTIONS) and not _shares(outer, name.id):
                own = [store for store in stores if self.owner(store, name.id) is outer]
                if own or name.id in parameters(outer):
                    return outer, own
        return None, [store for store in stores if self.owner(store, name.id) is None]

    def owner(self, store: ast.AST, name: str) -> _source.Function | None:
        """The function whose variable the assignment sets, or `None` for a global."""
        function = self.source.function_of(store)
        return self.owner(function, name) if function and _shares(function, name) else function

    def arguments(self, function: _source.Function, parameter: str) -> Iterator[ast.expr]:
        """What the file's calls of the function pass for the parameter."""
        is_method = isinstance(self.source.parents[function], ast.ClassDef)
        for call in map(self.source.parents.get, self.source.reads(function.name)):
            if isinstance(call, ast.Call):
                passed = dict(zip(parameters(function)[is_method:], call.args, strict=False))
                passed.update({str(keyword.arg): keyword.value for keyword in call.keywords})
                if parameter in passed:
                    yield passed[parameter]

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
            return UNKNOWN
        key = key_of(node)
        if not is_setting(node) and not _SETTINGS.fullmatch(key):
            is_attribute = isinstance(node, ast.Attribute)
            return inspect.getattr_static(owner, key, UNKNOWN) if is_attribute else UNKNOWN
        # Settings come in many classes, whose own look-up alone knows where their values are.
        try:
            if isinstance(node, ast.Call):
                return owner.get(*map(self.value_of, node.args))
            return getattr(owner, key) if isinstance(node, ast.Attribute) else owner[key]
        except Exception:
            return UNKNOWN

    def _variable(self, name: ast.Name) -> Any:
        function = self.scope_of(name)[0]
        if function is None:
            return self._globals.get(name.id, UNKNOWN)
        if function in self._frames:
            return local_variables(self._frames[function]).get(name.id, UNKNOWN)
        owner = self.source.parents[function]
        if isinstance(owner, ast.ClassDef) and parameters(function)[:1] == [name.id]:
            instances = self.instances(owner) or []
            return instances[0] if len(instances) == 1 else UNKNOWN
        passed = list(self.arguments(function, name.id))
        is_handed_on = len(passed) == 1 and self.source.function_of(passed[0]) in self._frames
        return self.value_of(passed[0]) if is_handed_on else UNKNOWN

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


def is_known(value: Any) -> bool:
    return value is not UNKNOWN


def globals_of(path: str) -> dict[str, Any]:
    modules = (vars(one) for one in list(sys.modules.values()) if type(one) is type(sys))
    return next((names for names in modules if names.get("__file__") == path), {})


def _owner_of(node: ast.AST) -> ast.expr | None:
    """`a` for `a.b`, `a["b"]` and `a.get("b")`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.value if node.func.attr == "get" and key_of(node) else None
    return node.value if isinstance(node, (ast.Attribute, ast.Subscript)) and key_of(node) else None


def key_of(node: ast.AST) -> str:
    """`b` for each of those, and for `b` itself."""
    keys = node.args[:1] if isinstance(node, ast.Call) else [getattr(node, "slice", None)]
    texts = (key.value for key in keys if isinstance(key, ast.Constant))
    return next((text for text in texts if type(text) is str), last_name(node))


def is_setting(node: ast.AST) -> bool:
    owner = _owner_of(node)
    return owner is not None and (bool(_SETTINGS.fullmatch(key_of(owner))) or is_setting(owner))


def parameters(function: _source.Function) -> list[str]:
    arguments = function.args
    return [one.arg for one in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]


def _shares(function: _source.Function, name: str) -> bool:
    """Whether the function declares the name as one of an outer scope."""
    declared = (node for node in function.body if isinstance(node, (ast.Global, ast.Nonlocal)))
    return any(name in node.names for node in declared)
