"""Finds the storages behind tensors, running none of the program's own code."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

_SPARSE_PARTS = ("_indices", "_values", "crow_indices", "col_indices", "values")


def storages_in(value: object, object_depth: int = 0) -> list[Any]:
    """The storages of a tensor, or of the tensors in nested lists, tuples and dicts, and in the
    attributes of objects that lie at most `object_depth` deep in one another."""
    found, seen, waiting = [], set(), [(value, object_depth)]
    while waiting:
        item, depth = waiting.pop()
        if id(item) not in seen:
            seen.add(id(item))
            if isinstance(item, list | tuple | dict):
                parts = item.values() if isinstance(item, dict) else item
                waiting.extend((part, depth) for part in parts)
            else:
                found.append(item)
                if depth > 0:
                    waiting.append((_attributes(item), depth - 1))
    return _storages(found, with_gradients=False)


def _attributes(item: object) -> dict[str, object] | None:
    """A cache may refer to its model, whose weights are no part of it."""
    kind = type(item)
    if issubclass(kind, type | ModuleType) or hasattr(kind, "named_modules"):
        return None
    try:
        return object.__getattribute__(item, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return None


def all_storages() -> list[Any]:
    """The storages of all tensors that Python can reach, and of their gradients."""
    return _storages(gc.get_objects(), with_gradients=True)


def _storages(objects: Iterable[object], with_gradients: bool) -> list[Any]:
    torch = sys.modules.get("torch")
    if torch is None:
        return []
    # By type: `isinstance` asks an object for its `__class__`, which a lazy proxy may act on.
    kinds = (torch.Tensor, torch.UntypedStorage)
    holders: list[Any] = [item for item in objects if issubclass(type(item), kinds)]
    with torch._C.DisableTorchFunction():
        return [storage for item in holders for storage in _parts(torch, item, with_gradients)]


def _parts(torch: Any, holder: Any, with_gradients: bool) -> Iterator[Any]:
    if issubclass(type(holder), torch.UntypedStorage):
        tensors, storages = [], [holder]
    else:
        tensors, storages = [holder], []
        if with_gradients and (holder.is_leaf or holder.retains_grad) and holder.grad is not None:
            tensors.append(holder.grad)
    for tensor in tensors:
        # A wrapper such as DTensor has no memory of its own.
        if hasattr(type(tensor), "__tensor_flatten__"):
            with contextlib.suppress(Exception):
                for name in tensor.__tensor_flatten__()[0]:
                    if isinstance(inner := getattr(tensor, name), torch.Tensor):
                        yield from _parts(torch, inner, with_gradients=False)
            continue
        # Asking a lazy clone for its address would make it copy.
        if tensor.layout == torch.strided and _is_lazy_clone(torch, tensor):
            continue
        for part in _SPARSE_PARTS if tensor.layout != torch.strided else [None]:
            with contextlib.suppress(RuntimeError):
                storages.append((getattr(tensor, part)() if part else tensor).untyped_storage())
    for storage in storages:
        with contextlib.suppress(RuntimeError):
            if storage.device.type != "meta" and storage.nbytes() and storage.data_ptr():
                yield storage


def _is_lazy_clone(torch: Any, tensor: Any) -> bool:
    try:
        return bool(torch._C._is_cow_tensor(tensor))
    except (AttributeError, RuntimeError):
        return False
