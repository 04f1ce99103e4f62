"""Looks into the program's objects without running its code or changing what it keeps alive.

`getattr`, `isinstance`, `repr` and even `hash(type(x))` can all run the program's code.
"""

from __future__ import annotations

import collections
import contextlib
import inspect
import sys
import threading
from collections.abc import Iterator
from types import FrameType, FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType
from typing import Any

_MRO, _NAME, _NAMESPACE = (type.__dict__[name] for name in ("__mro__", "__name__", "__dict__"))
_READS_LOCALS = frozenset({"locals", "vars", "eval", "exec"})
_LINKS = ("__traceback__", "__context__", "__cause__", "args", "__defaults__", "__kwdefaults__")
_LONGEST_KEY = 40


def is_a(value: object, kinds: type | tuple[type, ...]) -> bool:
    return issubclass(type(value), kinds)


def type_name(value: object) -> str:
    return str(_NAME.__get__(type(value)))


def attributes(value: object) -> dict[Any, Any]:
    """The instance's own `__dict__`."""
    for name, descriptor in _descriptors(value):
        if name == "__dict__":
            with contextlib.suppress(Exception):
                found = descriptor.__get__(value)
                if is_a(found, dict):
                    return found  # type: ignore[no-any-return]
    return {}


def members(value: object) -> Iterator[tuple[str, object]]:
    """The attributes that can be read without running Python, slots and class variables too."""
    own = _NAMESPACE.__get__(value) if is_a(value, type) else attributes(value)
    for name, member in list(dict.items(own) if is_a(own, dict) else own.items()):
        if type(name) is str:
            yield name, member
    for name, descriptor in _descriptors(value):
        if type(descriptor) is MemberDescriptorType or name in _LINKS:
            with contextlib.suppress(Exception):
                yield name, descriptor.__get__(value)


def _descriptors(value: object) -> Iterator[tuple[str, Any]]:
    for base in _MRO.__get__(type(value)):
        for name, descriptor in list(_NAMESPACE.__get__(base).items()):
            if is_a(descriptor, (GetSetDescriptorType, MemberDescriptorType)):
                yield name, descriptor


def elements(value: Any) -> list[object] | None:
    for kind in (list, tuple, collections.deque):
        if is_a(value, kind):
            return list(kind.__iter__(value))
    return None


def key_text(key: Any, depth: int = 0) -> str:
    if type(key) is tuple and depth == 0 and 1 < len(key) <= 4:
        return f"({', '.join(key_text(part, 1) for part in key)})"
    if type(key) is str:
        return repr(key if len(key) <= _LONGEST_KEY else key[:_LONGEST_KEY] + "…")
    if type(key) is bool or type(key) is float or key is None:
        return repr(key)
    if type(key) is int and key.bit_length() <= 64:
        return repr(key)
    return f"<{type_name(key)}>"


def local_variables(frame: FrameType) -> dict[str, object]:
    """Up to CPython 3.12, `f_locals` leaves a copy in the frame, which would outlive a `del`."""
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return {}
    if sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    # That copy is the very dict that `locals()` has given to the program.
    if _READS_LOCALS.intersection(code.co_names):
        return {}
    copy = frame.f_locals
    found = dict(copy)
    # A debugger takes such copies anyway, and writes them back into the frame.
    is_traced = is_a(frame.f_trace, (FunctionType, MethodType)) or threading.getprofile()
    if not is_traced:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            copy.pop(name, None)
    return found
