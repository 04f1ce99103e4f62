"""Finds the shortest path of references from the program's variables to each block of memory.

The search goes outward from the program's own variables, and only then into libraries and autograd
graphs, so that a holder is named in the user's terms where it can be.
"""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

import torch

from . import tensors
from .objects import attributes, is_a, local_variables

TIME_LIMIT_S = 5.0

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_ATOMS = frozenset(map(id, (str, int, float, bool, bytes, type(None), CodeType)))


class Block(NamedTuple):
    device: str
    address: int
    size: int


@dataclass(eq=False)
class Scope:
    """A root: the variables of a module or of a running function."""

    variables: dict[Any, Any]
    title: str = ""
    prefix: str = ""


@dataclass(eq=False)
class Graph:
    """Stands for the autograd graph behind a tensor."""

    root: object


@dataclass
class Found:
    paths: list[tuple[list[object], list[Block]]] = field(default_factory=list)
    """Each from a `Scope` to a tensor, a graph or a model, with the blocks that this holds."""
    unreached: list[Block] = field(default_factory=list)
    timed_out: bool = False


def find(blocks: dict[int, Block], models: list[Any]) -> Found:
    """`models` hold their own weights, whoever else does too."""
    return _Search(blocks, models).run() if blocks or models else Found()


def frame_title(frame: FrameType) -> str:
    code = frame.f_code
    return f"{code.co_name}() at {os.path.basename(code.co_filename)}:{frame.f_lineno}"


class _Search:
    def __init__(self, blocks: dict[int, Block], models: list[Any]) -> None:
        self.blocks = dict(blocks)
        self.models = {
            id(model): [self.blocks.pop(it) for it in tensors.of_model(model) & self.blocks.keys()]
            for model in models
        }
        self.found = Found()
        self.parents: dict[int, tuple[object, object]] = {}
        """Each object that was met, which keeps its id from being reused, and what led to it."""
        self.near: deque[object] = deque()
        self.graphs: deque[Graph] = deque()
        self.far: deque[object] = deque()
        self.nodes: dict[int, object] = {}
        self.array = getattr(sys.modules.get("numpy"), "ndarray", ())

    def run(self) -> Found:
        deadline = time.monotonic() + TIME_LIMIT_S
        self.add_roots()
        while (self.blocks or self.models) and (queue := self.near or self.graphs or self.far):
            if time.monotonic() > deadline:
                self.found.timed_out = True
                break
            value = queue.popleft()
            if type(value) is not Graph:
                self.claim(value)
            for child in self.children(value):
                if id(type(child)) not in _ATOMS and id(child) not in self.parents:
                    self.parents[id(child)] = (child, value)
                    self.queue_for(child).append(child)
        self.found.unreached = [*self.blocks.values()]
        self.found.unreached += [block for blocks in self.models.values() for block in blocks]
        return self.found

    def add_roots(self) -> None:
        frames = list(_running_frames())
        own = [attributes(sys.modules.get("__main__"))] + [frame.f_globals for frame in frames[:1]]
        for variables in own:
            self.add_root(self.near, Scope(variables, prefix=_prefix(variables)))
        for frame in frames:
            self.add_root(self.near, Scope(local_variables(frame), title=frame_title(frame)))
        handled = {"the exception being handled": sys.exc_info()[1]}
        self.add_root(self.near, Scope(handled))
        modules = [attributes(module) for module in list(sys.modules.values())]
        # The modules that were imported last are the likeliest to be the user's.
        for variables in [frame.f_globals for frame in frames] + modules[::-1]:
            self.add_root(self.far, Scope(variables, prefix=_prefix(variables)))

    def add_root(self, queue: deque[object], scope: Scope) -> None:
        if id(scope.variables) not in self.parents:
            self.parents[id(scope.variables)] = (scope.variables, None)
            self.parents[id(scope)] = (scope, None)
            queue.append(scope)

    def queue_for(self, value: object) -> deque[Any]:
        if type(value) is Graph:
            return self.graphs
        return self.far if is_a(value, ModuleType) else self.near

    def children(self, value: Any) -> list[object]:
        if type(value) is Scope:
            return list(dict.values(value.variables))
        if type(value) is Graph:
            return list(tensors.saved_in_graph(value.root, self.nodes))
        if type(value) is FrameType and value.f_code.co_filename.startswith(_PACKAGE):
            return []
        found = gc.get_referents(value)
        if is_a(value, torch.Tensor):
            found += [tensors.gradient(value), tensors.field(value, "_base")]
            if (root := tensors.field(value, "grad_fn")) is not None:
                # The collector may know the first node too, which is to be seen as the graph.
                found = [it for it in found if it is not root] + [Graph(root)]
        elif is_a(value, self.array):
            with contextlib.suppress(Exception):
                found.append(self.array.base.__get__(value))  # type: ignore[union-attr]
        return found

    def claim(self, value: object) -> None:
        if id(value) in self.models:
            self.found.paths.append((self.path_to(value), self.models.pop(id(value))))
        elif is_a(value, tensors.HOLDS_MEMORY):
            held = [self.blocks.pop(it) for it in tensors.addresses(value) if it in self.blocks]
            if held:
                self.found.paths.append((self.path_to(value), held))

    def path_to(self, value: object) -> list[object]:
        path = [value]
        while (parent := self.parents[id(path[-1])][1]) is not None:
            path.append(parent)
        path.reverse()
        # How a graph holds its tensors is PyTorch's affair.
        graph = next((index for index, it in enumerate(path) if type(it) is Graph), len(path))
        return path[: graph + 1]


def _running_frames() -> Iterator[FrameType]:
    """This thread's first, each thread's innermost first."""
    innermost = [sys._getframe(), *sys._current_frames().values()]
    seen = set()
    while innermost:
        frame: FrameType | None = innermost.pop(0)
        while frame is not None and id(frame) not in seen:
            seen.add(id(frame))
            if not frame.f_code.co_filename.startswith(_PACKAGE):
                yield frame
            frame = frame.f_back


def _prefix(variables: dict[Any, Any]) -> str:
    name = dict.get(variables, "__name__")
    return f"{name}." if type(name) is str and name != "__main__" else ""
