"""Finds the shortest path of references from the program's variables to each block of memory."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType, ModuleType, TracebackType
from typing import Any, NamedTuple

import torch

from .. import _native
from .._source import PACKAGE
from .._torch import tensors
from .._torch.objects import is_a, type_name
from . import graphs, roots
from .cycles import Garbage
from .graphs import Graph
from .roots import Scope, Tier

TIME_LIMIT_S = 5.0

Path = list[Any]
"""From a `Scope` to a tensor, a graph or a model."""


class Block(NamedTuple):
    device: str
    address: int
    size: int
    origin: int | None


@dataclass
class Found:
    paths: list[tuple[Path, list[Block]]] = field(default_factory=list)
    unreached: list[Block] = field(default_factory=list)
    timed_out: bool = False


def find(
    blocks: dict[int, Block],
    models: dict[int, set[int]],
    arguments: list[object] | None = None,
    least_far_bytes: int = 0,
) -> Found:
    """`models` has the addresses of each model's weights by its id, since a reference to a model
    would keep it from being seen as garbage. `arguments` are those of a call that has no frame yet.

    Looking through all libraries and for garbage takes many times as long as the rest. It is done
    only for `least_far_bytes` or more, and less than that is left out of the result.
    """
    if not (blocks or models):
        return Found()
    return _Search(blocks, models, TIME_LIMIT_S).run(arguments or [], least_far_bytes)


def find_from(
    scope: Scope, blocks: dict[int, Block], barred: list[object], seconds: float
) -> Found:
    """Finds the blocks that `scope` alone leads to, by paths that enter nothing in `barred`."""
    return _Search(blocks, {}, seconds).run_from(scope, barred)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """The objects that a search makes would set off the collector, which would free the garbage."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        with torch._C.DisableTorchFunction():
            yield
    finally:
        if was_on:
            gc.enable()


def is_forgotten(path: Path) -> bool:
    """Whether it leads through something that the program does not mean to keep anything in."""
    return path[0].tier is Tier.NOTEBOOK or any(type(link) is TracebackType for link in path)


class _Search:
    def __init__(
        self, blocks: dict[int, Block], models: dict[int, set[int]], seconds: float
    ) -> None:
        self.blocks = dict(blocks)
        self.models = {
            key: [self.blocks.pop(address) for address in addresses & self.blocks.keys()]
            for key, addresses in models.items()
        }
        """A model holds its own weights, whoever else does too."""
        self.first_tensors: dict[int, object] = {}
        """The first tensor met at each address, in case its model turns out to be abandoned."""
        self.found = Found()
        self.nodes: dict[int, object] = {}
        self.array = getattr(sys.modules.get("numpy"), "ndarray", Scope)
        stops = [Scope, Graph, FrameType, torch.nn.Module, self.array, *tensors.HOLDS_MEMORY]
        deferred = {Graph: Tier.GRAPHS, TracebackType: Tier.TRACEBACKS, ModuleType: Tier.MODULES}
        if shells := sys.modules.get("IPython.core.interactiveshell"):
            # It has every output again, under names that the user has never seen.
            deferred[shells.InteractiveShell] = Tier.MODULES
        self.walk = _native.Walk(stops, list(deferred.items()), max(0.0, seconds))

    def run(self, arguments: list[object], least_far_bytes: int) -> Found:
        given = Scope({"the call's arguments": arguments}, Tier.LIBRARY_FRAMES)
        far = []
        for scope in [*roots.scopes(), given]:
            if scope.tier is Tier.MODULES:
                self.walk.add_root(scope.variables)
                far.append(scope)
            else:
                self.add_root(scope, scope.tier)
        self.drain()
        if sum(block.size for block in self.left()) < least_far_bytes:
            self.found.timed_out = self.walk.timed_out
            return self.found
        for scope in far:
            self.add_root(scope, scope.tier)
        self.drain()
        self.models = {key: self.not_held_otherwise(left) for key, left in self.models.items()}
        if self.is_looking():
            garbage, held_natively, loose = self.walk.unmet(torch.Tensor)
            for scope in roots.comprehensions(loose):
                self.add_root(scope, Tier.OWN)
                self.drain()
            self.search_garbage(garbage)
            self.search_native_cycles(held_natively)
        self.found.timed_out = self.walk.timed_out
        self.found.unreached += self.left()
        return self.found

    def run_from(self, scope: Scope, barred: list[object]) -> Found:
        self.walk.bar(barred)
        self.add_root(scope, Tier.OWN)
        self.drain()
        self.found.timed_out = self.walk.timed_out
        return self.found

    def left(self) -> list[Block]:
        return [*self.blocks.values(), *(one for own in self.models.values() for one in own)]

    def is_looking(self) -> bool:
        return bool(self.blocks or self.models) and not self.walk.timed_out

    def add_root(self, scope: Scope, tier: Tier) -> None:
        self.walk.add_root(scope.variables)
        self.walk.add_root(scope, tier)

    def drain(self) -> None:
        while self.is_looking() and (value := self.walk.next_stop()) is not None:
            self.claim(value)
            self.walk.add(value, self.children(value))

    def children(self, value: Any) -> list[object]:
        if type(value) is Scope:
            return list(dict.values(value.variables))
        if type(value) is Graph:
            return list(graphs.kept_by(value, self.nodes))
        if type(value) is FrameType and value.f_code.co_filename.startswith(PACKAGE):
            return []
        found = gc.get_referents(value)
        if is_a(value, torch.Tensor):
            found += [tensors.gradient(value), tensors.field(value, "_base")]
            if (root := tensors.field(value, "grad_fn")) is not None:
                # The collector may know the first node too, which is to be seen as the graph.
                found = [child for child in found if child is not root] + [Graph(root)]
        elif is_a(value, self.array):
            with contextlib.suppress(Exception):
                found.append(self.array.base.__get__(value))  # type: ignore[union-attr]
        return found

    def claim(self, value: object) -> None:
        if id(value) in self.models:
            path, held = self.path_to(value), self.models.pop(id(value))
            self.found.paths.append(
                (path, self.not_held_otherwise(held) if is_forgotten(path) else held)
            )
        elif is_a(value, tensors.HOLDS_MEMORY):
            for address in tensors.addresses(value):
                self.first_tensors.setdefault(address, value)
                if address in self.blocks:
                    self.found.paths.append((self.path_to(value), [self.blocks.pop(address)]))

    def not_held_otherwise(self, weights: list[Block]) -> list[Block]:
        """Gives those that have been met, as in an optimizer, to the path that they were met on."""
        for block in weights:
            if block.address in self.first_tensors:
                self.found.paths.append((self.path_to(self.first_tensors[block.address]), [block]))
        return [block for block in weights if block.address not in self.first_tensors]

    def path_to(self, value: object) -> Path:
        path = self.walk.path_to(value)
        # How a graph holds its tensors is PyTorch's affair.
        graph = next((index for index, link in enumerate(path) if type(link) is Graph), len(path))
        return path[: graph + 1]

    def search_garbage(self, objects: list[object]) -> None:
        holders = [value for value in objects if is_a(value, tensors.HOLDS_MEMORY)]
        garbage = Garbage(objects if holders else [])
        for holder in holders:
            if self.is_looking() and not self.walk.has_met(holder):
                cycle = garbage.cycle_above(holder)
                variables = {type_name(cycle[0]): cycle[0]}
                self.add_root(Scope(variables, cycle=cycle, is_collectable=True), Tier.OWN)
                self.drain()

    def search_native_cycles(self, candidates: list[object]) -> None:
        """Walks on from each tensor that has a graph, and sees whether that leads back to it."""
        nodes = [(tensors.field(tensor, "grad_fn"), tensor) for tensor in candidates]
        nodes = [(node, tensor) for node, tensor in nodes if node is not None]
        # The latest come first, since their graphs contain those of the others.
        for _, tensor in sorted(nodes, key=lambda pair: -pair[0]._sequence_nr()):
            if self.walk.has_met(tensor) or not self.is_looking():
                continue
            start, known = Scope({}), len(self.found.paths)
            self.walk.add_root(start)
            self.walk.add(start, self.children(tensor))
            self.drain()
            new, self.found.paths[known:] = self.found.paths[known:], []
            if self.walk.has_met(tensor):
                cycle = [tensor, *self.walk.path_to(tensor)[1:]]
                path = [Scope({"a cycle through C++": tensor}, cycle=cycle), tensor]
                self.found.paths += [(path, blocks) for _, blocks in new]
            else:
                self.found.unreached += [block for _, blocks in new for block in blocks]
