"""Puts paths of references into words, such as `cache['last'] -> Tensor`."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from itertools import pairwise
from types import CellType, FrameType, FunctionType, GeneratorType, ModuleType, TracebackType
from typing import Any, NamedTuple

import torch

from . import tensors
from .objects import attributes, elements, is_a, key_text, local_variables, members, type_name
from .search import TIME_LIMIT_S, Found, Graph, Scope, frame_title

_MOST_HOLDERS = 20
_LONGEST_CHAIN = 12
# The entries of a larger dict are taken together, as those of a list are.
_FEW_KEYS = 4
_ANY = "[*]"
_MODULE_TABLE = re.compile(r"\._(?:modules|parameters|buffers)\['?(\w+|\*)'?\]")


class Step(NamedTuple):
    text: str
    folded: str
    """What stands for this step and its siblings."""
    joins: bool = False
    """Whether it continues the expression before it."""


def holders(found: Found) -> list[dict[str, Any]]:
    """Paths that differ only in their indices make one holder."""
    wording = _Wording()
    merged: dict[tuple[str, ...], list[Step]] = {}
    sizes: Counter[tuple[tuple[str, ...], str | None]] = Counter()
    results = set()
    for path, blocks in found.paths:
        steps = wording.steps(path)
        key = tuple(step.folded for step in steps)
        merged[key] = [
            new if new == old else new._replace(text=new.folded)
            for old, new in zip(merged.get(key, steps), steps, strict=True)
        ]
        if _is_result(path):
            results.add(key)
        for block in blocks:
            sizes[key, block.device] += block.size
        if not blocks:
            sizes[key, None] = 0
    nobody = "nothing that Python can see, such as native code or a CUDA graph"
    if not tensors.SEES_SAVED_TENSORS:
        nobody = "an autograd graph, native code or a CUDA graph"
    if found.timed_out:
        nobody = f"something that a search of {TIME_LIMIT_S:g} s did not reach"
    merged[()] = [_link(nobody)]
    for block in found.unreached:
        sizes[(), block.device] += block.size
    ranked = sorted(sizes.items(), key=lambda item: (item[0][1] == "cpu", -item[1]))
    return [
        {"chain": _chain(merged[key]), "device": device, "bytes": size, "result": key in results}
        for (key, device), size in ranked[:_MOST_HOLDERS]
    ]


def _chain(steps: list[Step]) -> list[str]:
    links: list[str] = []
    for step in steps:
        if step.joins and links:
            links[-1] += step.text
        else:
            links.append(step.text)
    if len(links) > _LONGEST_CHAIN:
        links[_LONGEST_CHAIN // 2 : -_LONGEST_CHAIN // 2] = ["…"]
    links = [_MODULE_TABLE.sub(_as_written, link) for link in links]
    return [link.encode(errors="backslashreplace").decode() for link in links]


def _as_written(entry: re.Match[str]) -> str:
    """An entry of one of a module's tables, as a program would get it."""
    name = entry[1]
    return f"[{name}]" if name.isdigit() else f".{name}"


def _is_result(path: list[object]) -> bool:
    """Whether a variable names the tensor, or the tuple or output object that a model returned."""
    _, named, *inside = path
    is_output = is_a(named, tuple) or "Output" in type_name(named)
    return type(path[-1]) is torch.Tensor and (not inside or (is_output and len(inside) <= 2))


def _link(text: str) -> Step:
    return Step(text, text)


def _attribute(name: str) -> Step:
    return Step(f".{name}", f".{name}", joins=True)


class _Wording:
    def __init__(self) -> None:
        self._known: dict[tuple[int, int], dict[int, list[Step]]] = {}

    def steps(self, path: list[object]) -> list[Step]:
        steps: list[Step] = []
        for (before, parent), child in zip(pairwise([None, *path]), path[1:], strict=False):
            key = (id(before), id(parent))
            if key not in self._known:
                # Reversed, so that of two names for one object the first is kept.
                self._known[key] = {id(it): how for it, how in _ways(before, parent)[::-1]}
            if type(child) is Graph:
                steps.append(_link(type_name(parent)))
            elif (known := self._known[key].get(id(child))) is not None:
                steps += known
            elif is_a(parent, type) and type(child) is dict:
                pass  # The class's variables, which `vars` shows only through a proxy.
            elif not is_a(child, CellType) and child is not path[-1]:
                steps.append(_link(type_name(child)))
        last = "autograd graph" if type(path[-1]) is Graph else type_name(path[-1])
        return [*steps, _link(last)]


def _ways(before: object, parent: Any) -> list[tuple[object, list[Step]]]:
    """The children of `parent`, which was reached from `before`, each with the steps to it."""
    if type(parent) is Scope:
        title = [_link(parent.title)] if parent.title else []
        variables = [item for item in list(dict.items(parent.variables)) if type(item[0]) is str]
        return [(value, [*title, _link(parent.prefix + name)]) for name, value in variables]
    if type(parent) is FrameType or type(parent) is GeneratorType:
        return _in_frame(parent if type(parent) is FrameType else parent.gi_frame)
    if type(parent) is TracebackType:
        return [(parent.tb_next, []), (parent.tb_frame, [])]
    if type(parent) is CellType:
        with contextlib.suppress(ValueError):
            return [(parent.cell_contents, [])]
    if type(before) is FunctionType and parent is before.__closure__:
        cells = zip(before.__code__.co_freevars, parent or (), strict=True)
        return [(cell, [_link(f"{name} in its closure")]) for name, cell in cells]
    if is_a(parent, dict):
        return _in_dict(before, parent)
    ways: list[tuple[object, list[Step]]] = [(attributes(parent), [])]
    if type(parent) is FunctionType:
        ways.append((parent.__closure__, []))
    if is_a(parent, torch.Tensor):
        ways.append((tensors.gradient(parent), [_attribute("grad")]))
        ways.append((tensors.field(parent, "_base"), [_attribute("_base")]))
    items = enumerate(elements(parent) or ())
    ways += [(item, [Step(f"[{index}]", _ANY, joins=True)]) for index, item in items]
    return ways + [(value, [_attribute(name)]) for name, value in members(parent)]


def _in_frame(frame: FrameType | None) -> list[tuple[object, list[Step]]]:
    if frame is None:
        return []
    title = _link(frame_title(frame))
    variables = local_variables(frame).items()
    return [(frame.f_back, []), *((value, [title, _link(name)]) for name, value in variables)]


def _in_dict(before: object, parent: dict[Any, Any]) -> list[tuple[object, list[Step]]]:
    items = list(dict.items(parent))
    if parent is attributes(before) or is_a(before, (type, ModuleType)):
        return [(value, [_attribute(name)]) for name, value in items if type(name) is str]
    ways: list[tuple[object, list[Step]]] = []
    for key, value in items:
        text = f"[{key_text(key)}]"
        is_apart = type(key) is str and len(items) <= _FEW_KEYS
        ways.append((value, [Step(text, text if is_apart else _ANY, joins=True)]))
    ways += [(key, [Step(".keys()[*]", ".keys()[*]", joins=True)]) for key, _ in items]
    ways.append((attributes(parent), []))
    return ways + [(value, [_attribute(name)]) for name, value in members(parent)]
