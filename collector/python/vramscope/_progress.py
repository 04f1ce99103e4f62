"""How far the program has got, and ending it once it has made the steps of `--steps`.

A step is an optimizer's. Where the program makes no optimizer, it is a turn of its main loop.
"""

from __future__ import annotations

import ast
import atexit
import functools
import json
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from . import _native, _patches, _session, _source
from ._session import Session
from ._torch import step_hooks
from ._torch.cuda_start import when_cuda_starts
from ._torch.dynamo import break_graph, hide_from_dynamo

WARM_STEPS = 2
"""The first step makes the state, so only the second has it beside the activations."""
_Tracer = Callable[[FrameType, str, Any], Any]
_PATIENCE = 20
"""For so many further steps, the end waits for an optimizer that steps less often."""
_OVERTIME_S = 30
"""For so long, the run without a limit goes on while it is known to have missed something."""

_current: Progress | None = None


class Progress:
    def __init__(self, session: Session) -> None:
        global _current
        self.session = session
        self.limit = session.native.steps
        self.steps = 0
        self.least_steps = 0
        """The program is not ended before so many steps, whatever the limit is."""
        self.model_calls = 0
        self.is_stopped = False
        self.on_model_call: list[Callable[[Any, list[Any]], None]] = []
        self.on_step: list[Callable[[], None]] = []
        self.find_missed: Callable[[], list[str]] = list
        """Says what would not be seen if the program were ended now."""
        self.missed: list[str] = []
        self._overtime_ends: float | None = None
        self.optimizers = Optimizers(session, self._after_optimizer_step)
        self.turns = Turns(self)
        _current = self
        hide_from_dynamo(_note_model_call.__code__)
        _native.on_outermost_call(_note_model_call)

    def _after_optimizer_step(self, steps: int) -> None:
        is_early = not self.optimizers.all_are_warm() and steps < (self.limit or 0) + _PATIENCE
        self.reach(steps, may_stop=not is_early or self.limit == 1)

    def reach(self, steps: int, may_stop: bool = True) -> None:
        # A forked child inherits its parent's hooks, and must be ended by its own recording.
        if self.session is not _session.current:
            return
        if steps != self.steps:
            self.steps = steps
            for listener in self.on_step:
                listener()
        if may_stop and self.limit is not None and steps >= max(self.limit, self.least_steps):
            with self.session.guarded("looking for work that is still to come"):
                self.missed = self.find_missed()
            if not self._goes_on():
                self._stop()

    def _goes_on(self) -> bool:
        """The limit of the run without a memory limit is ours, and so may be passed."""
        if not self.missed or self.session.native.past_bytes is None:
            return False
        self._overtime_ends = self._overtime_ends or time.monotonic() + _OVERTIME_S
        return time.monotonic() < self._overtime_ends

    def _stop(self) -> None:
        was_stopped, self.is_stopped = self.is_stopped, True
        if not was_stopped:
            self.session.native.log_marker(json.dumps({"kind": "stop", "steps": self.steps}))
            unit = "optimizer step" if self.optimizers.any_was_made else "turn"
            plural = "" if self.steps == 1 else "s"
            _session.say(f"ending the program after {self.steps} {unit}{plural}")
            if threading.current_thread() is threading.main_thread():
                raise SystemExit(0)
        # The program has swallowed the exception, or it would end only this thread.
        atexit._run_exitfuncs()
        _session.exit_now(0)


def _note_model_call(model: Any, arguments: list[Any]) -> None:
    progress = _current
    if progress is not None and progress.session is _session.current:
        progress.model_calls += 1
        for listener in progress.on_model_call:
            listener(model, arguments)


@dataclass
class Count:
    optimizer: Callable[[], Any]
    origin: int | None
    parameters: frozenset[int]
    was_on_gpu: bool
    made_after_steps: int
    steps: int = 0


class Optimizers:
    """Counts the steps of each optimizer that the program makes."""

    def __init__(self, session: Session, after_step: Callable[[int], None]) -> None:
        """`after_step` gets the most steps that an optimizer and its successors have made."""
        self._session, self._after_step = session, after_step
        self._cold: list[Count] = []
        self._warm_parameters: set[int] = set()
        # By id, since an optimizer need not be hashable.
        self._counts: dict[int, Count] = {}
        self._leader: Count | None = None
        self.steps = 0
        self.any_was_made = False
        _patches.wrap(session, [torch.optim.Optimizer], "__init__", self._make)
        step_hooks.hear_compiled_steps()
        step_hooks.after.add(self._count, until=session.cleanups)

    def all_are_warm(self) -> bool:
        return next(self.cold(), None) is None

    def weights_with_state(self) -> set[int]:
        """Their ids."""
        optimizers = [count.optimizer() for count in self._counts.values()]
        return {id(weight) for one in optimizers for weight in getattr(one, "state", ())}

    def cold(self) -> Iterator[Count]:
        """Those of weights on the GPU that neither they nor another have stepped twice."""
        for count in self._cold:
            is_on_gpu = count.was_on_gpu or _is_on_gpu(count.optimizer())
            if is_on_gpu and not count.parameters <= self._warm_parameters:
                yield count

    def _make(self, make: Callable[..., None], optimizer: Any, *args: Any, **kwargs: Any) -> None:
        make(optimizer, *args, **kwargs)
        self._count_of(optimizer)

    def _count_of(self, optimizer: Any) -> Count:
        key = id(optimizer)
        if key not in self._counts:
            self.any_was_made = True
            reference = weakref.ref(optimizer, lambda _: self._counts.pop(key, None))
            parameters = frozenset(map(id, _parameters(optimizer)))
            origin = self._session.native.origin()
            is_on_gpu = _is_on_gpu(optimizer)
            self._counts[key] = Count(reference, origin, parameters, is_on_gpu, self.steps)
            self._cold.append(self._counts[key])
        return self._counts[key]

    def _count(self, optimizer: Any) -> None:
        if self._session.is_tracing():
            # PyTorch's own optimizers break the graph themselves, and another would go unheard.
            break_graph()
            return
        # A step with no gradients does nothing.
        if not optimizer.state and all(weight.grad is None for weight in _parameters(optimizer)):
            return
        count = self._count_of(optimizer)
        count.steps += 1
        if count.steps == WARM_STEPS:
            self._cold = [other for other in self._cold if other is not count]
            self._warm_parameters |= count.parameters
        leader = self._leader
        # A sweep makes an optimizer for each trial, and may keep those of the earlier ones.
        follows = count.made_after_steps == self.steps
        if leader is None or leader.optimizer() is None or follows or count.steps > leader.steps:
            self._leader = leader = count
        if count is leader:
            self.steps += 1
        self._after_step(self.steps)


def _parameters(optimizer: Any) -> Iterator[Any]:
    for group in getattr(optimizer, "param_groups", ()):
        yield from group["params"]


def _is_on_gpu(optimizer: Any) -> bool:
    return any(weight.is_cuda for weight in _parameters(optimizer))


@dataclass
class _Totals:
    model_calls: int
    allocated: int = 0
    freed: int = 0
    peak: int = 0


@dataclass
class _Loop:
    before: _Totals
    """At the end of the latest turn."""
    turns: int = 0


class Turns:
    """Counts the turns of the main loop of a program that has no optimizer.

    That is the outermost loop in the program's own files, or any loop over a `DataLoader`. A loop
    inside a library, such as that of `generate()`, must run to its end to show its peak.
    """

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._running: tuple[int, ast.stmt, _Loop] | None = None
        """The id of the frame that is in a loop, since the frame would keep its tensors alive."""
        self._is_tracing = False
        self.is_growing = False
        """Whether the latest turn raised the peak, though it was no longer warming up."""
        self.work_follows = False
        """Whether the program goes on to more than reporting after the loop."""
        if progress.limit is not None:
            session = progress.session
            progress.on_model_call.append(lambda *_: self._trace())
            session.cleanups.callback(when_cuda_starts(self._trace))
            session.cleanups.callback(self._untrace)
            iterator = torch.utils.data.dataloader._BaseDataLoaderIter
            _patches.wrap(session, [iterator], "__next__", self._fetch)

    def _fetch(self, fetch: Callable[[Any], Any], batches: Any) -> Any:
        if not self._progress.optimizers.any_was_made:
            self._end_turn(vars(batches).setdefault("_vramscope_loop", _Loop(self._totals())))
        return fetch(batches)

    def _trace(self) -> None:
        """Begins as late as it can, since tracing slows every call."""
        if self._is_tracing or self._progress.optimizers.any_was_made:
            return
        self._is_tracing = True
        hide_from_dynamo(Turns._on_call.__code__)
        hide_from_dynamo(Turns._on_line.__code__)
        for frame in reversed(_source.users_frames()):
            frame.f_trace = self._on_line
            if self._running is None and (loops := _loops_around(frame)):
                self._running = id(frame), loops[-1], _Loop(_Totals(0))
        sys.settrace(self._on_call)

    def _untrace(self) -> None:
        if sys.gettrace() == self._on_call:
            sys.settrace(None)
            # A frame that has a tracer keeps the copy that is made when its variables are read.
            for frame in _source.users_frames():
                frame.f_trace = None

    def _on_call(self, frame: FrameType, _event: str, _argument: Any) -> _Tracer | None:
        if self._progress.optimizers.any_was_made:
            self._untrace()
        elif self._running is None and _source.is_users(frame.f_code.co_filename):
            return self._on_line
        return None

    def _on_line(self, frame: FrameType, event: str, _argument: Any) -> _Tracer:
        line = frame.f_lineno
        if self._running is not None and self._running[0] == id(frame):
            _, node, loop = self._running
            if event == "return" or not node.lineno <= line <= (node.end_lineno or line):
                self._running = None
            elif event == "line" and line == node.lineno:
                self._end_turn(loop, node)
        if self._running is None and event == "line":
            found = _loops_by_line(_source.of(frame)).get(line)
            # A model's loop over its layers is no main loop.
            if found is not None and self._progress.session.native.running_module() is None:
                self._running = id(frame), found, _Loop(self._totals())
        return self._on_line

    def _end_turn(self, loop: _Loop, node: ast.stmt | None = None) -> None:
        before, now = loop.before, self._totals()
        loop.before = now
        # A loop that builds a model frees little of what it takes.
        taken, freed = now.allocated - before.allocated, now.freed - before.freed
        has_worked = now.model_calls > before.model_calls or 0 < taken <= 2 * freed
        if not has_worked or now.peak < (self._progress.session.native.past_bytes or 0):
            return
        loop.turns += 1
        self.is_growing = loop.turns > 2 and now.peak > before.peak + before.peak // 100
        if loop.turns >= (self._progress.limit or 0):
            self.work_follows = _work_follows(node)
        self._progress.reach(max(loop.turns, self._progress.steps))

    def _totals(self) -> _Totals:
        totals = _Totals(self._progress.model_calls)
        for index in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):
            if counts := torch.cuda.memory_stats_as_nested_dict(index).get("allocated_bytes"):
                totals.allocated += counts["all"]["allocated"]
                totals.freed += counts["all"]["freed"]
                totals.peak += counts["all"]["peak"]
        return totals


@functools.cache
def _loops_by_line(source: _source.Source | None) -> dict[int, ast.stmt]:
    nodes = source.parents if source else ()
    return {node.lineno: node for node in nodes if isinstance(node, _source.LOOPS)}


def _loops_around(frame: FrameType) -> list[ast.stmt]:
    source = _source.of(frame)
    nodes = source.running(frame) if source else []
    return source.loops_around(nodes[0]) if source and nodes else []


def _work_follows(loop: ast.stmt | None) -> bool:
    is_endless = isinstance(loop, ast.While) and isinstance(loop.test, ast.Constant)
    if loop and is_endless and not any(isinstance(node, ast.Break) for node in ast.walk(loop)):
        return False
    for frame in _source.users_frames():
        if source := _source.of(frame):
            for node in source.running(frame)[:1]:
                outermost = [node, *source.loops_around(node)][-1]
                if source.does_work(source.statements_after(outermost)):
                    return True
    return False
