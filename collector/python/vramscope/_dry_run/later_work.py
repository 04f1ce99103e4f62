"""Finds work that `--steps` has kept from running, such as an evaluation after each epoch.

It reads the program's own source from the running loop onwards, and looks for calls of a model
that have never been made, and for frozen weights that are trained later. `unrun_code` looks for
other work.
"""

from __future__ import annotations

import ast
import functools
import itertools
import re
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import _patches, _source
from .._imports import when_imported
from .._progress import Progress
from .._torch.objects import base_names
from . import dispatch
from .later_passes import later_passes
from .reached import Reached
from .unrun_code import File, UnrunCode, unfreezes

_EVALUATES = re.compile(r"^(run_)?(evaluate|evaluation|validate|validation|predict|generate)(_|$)")
_HELD_OUT = re.compile(r"valid(ation)?|val|test|dev|eval")
_LIGHTNING_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")


class LaterWork:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._ran_model, self._used_gpu, self._made_optimizer = Reached(), Reached(), Reached()
        self._model_names: set[str] = set()
        """The names by which the program calls a model."""
        self._models: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._trainer_evaluates = self._trainer_unfreezes = False
        if progress.limit is not None:
            progress.on_model_call.append(self._note_call)
            _patches.wrap(progress.session, [torch.optim.Optimizer], "__init__", self._make)
            dispatch.on_gpu_operator.append(self._used_gpu.note)
            progress.session.cleanups.callback(dispatch.on_gpu_operator.remove, self._used_gpu.note)
            progress.session.cleanups.callback(when_imported("transformers.trainer", self._wrap))
            for module in _LIGHTNING_LOOPS:
                wrap = functools.partial(self._wrap_lightning, module)
                progress.session.cleanups.callback(when_imported(module, wrap))

    def reasons(self, has_evaluated: bool) -> list[str]:
        """What the program would still do from here on, each as what follows "the program"."""
        unrun = UnrunCode(self._used_gpu, self._model_names, self._has_untrained_weights())
        found = []
        trains = self._progress.optimizers.any_was_made
        if self._trainer_evaluates and not has_evaluated:
            found.append("was stopped before its trainer's first evaluation")
        if self._trainer_unfreezes and unrun.has_frozen_weights:
            found.append("was stopped before it trained what its trainer's callback unfreezes")
        for frame in _source.users_frames():
            if file := unrun.file(frame.f_code.co_filename):
                for running in file.source.running(frame)[:1]:
                    made = self._made_optimizer
                    found += later_passes(file, running, made, has_evaluated and trains)
                    found += self._ahead_of(running, file, unrun, has_evaluated) if trains else []
        if found or self._progress.turns.work_follows:
            return found
        # The readings often find the same work, and one more reason changes no verdict.
        return list(itertools.islice(unrun.reasons(), 1))

    def _ahead_of(
        self, running: ast.AST, file: File, unrun: UnrunCode, has_evaluated: bool
    ) -> Iterator[str]:
        reader = _Reader(file, unrun, self._ran_model, self._model_names, has_evaluated)
        outermost = [running, *file.source.loops_around(running)][-1]
        ahead = list(file.conditions.live([outermost, *file.source.statements_after(outermost)]))
        if call := next(filter(reader.runs_model_anew, ahead), None):
            yield f"was stopped before it ran the model at {file.place(call)}"
        node = next(filter(unfreezes, ahead), None)
        if node and unrun.has_frozen_weights:
            yield f"was stopped before it trained what {file.place(node)} unfreezes"

    def _make(self, make: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self._made_optimizer.note()
        make(*args, **kwargs)

    def _wrap(self) -> None:
        trainer = sys.modules["transformers.trainer"].Trainer
        _patches.wrap(self._progress.session, [trainer], "train", self._train)

    def _train(self, train: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any) -> Any:
        self._trainer_evaluates = getattr(trainer.args, "eval_strategy", "no") != "no"
        return train(trainer, *args, **kwargs)

    def _wrap_lightning(self, module: str) -> None:
        loop = getattr(sys.modules[module], "_FitLoop", None)
        _patches.wrap(self._progress.session, [loop], "on_run_start", self._start_fit)

    def _start_fit(self, start: Callable[[Any], None], loop: Any) -> None:
        self._trainer_evaluates = loop.trainer.enable_validation
        self._trainer_unfreezes = any(
            "BaseFinetuning" in base_names(one) for one in loop.trainer.callbacks
        )
        start(loop)

    def _note_call(self, model: Any, _arguments: list[Any]) -> None:
        self._models[id(model)] = model
        self._used_gpu.note()
        if self._ran_model.note() and (source := _source.of(frame := _source.users_frames()[0])):
            calls = [node for node in source.running(frame) if isinstance(node, ast.Call)]
            self._model_names.update(map(_source.name_of, calls[:1]))

    def _has_untrained_weights(self) -> bool:
        """A GAN freezes each model in turn, but an optimizer then has a state for their weights."""
        trained = self._progress.optimizers.weights_with_state()
        weights = (weight for model in self._models.values() for weight in model.parameters())
        return any(not weight.requires_grad and id(weight) not in trained for weight in weights)


class _Reader:
    """Answers for one file."""

    def __init__(
        self,
        file: File,
        unrun: UnrunCode,
        ran_model: Reached,
        model_names: set[str],
        has_evaluated: bool,
    ) -> None:
        self._file, self._source, self._unrun, self._ran_model = file, file.source, unrun, ran_model
        self._model_names, self._has_evaluated = model_names, has_evaluated
        self._seen: set[ast.AST] = set()

    def _has_run(self, node: ast.AST) -> bool:
        return self._ran_model.has(self._file.path, node)

    def runs_model_anew(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Call) or self._has_run(node) or self._is_other_way(node):
            return False
        definitions = self._unrun.definitions(self._file, node)
        if any(self._ran_model.has(home.path, function) for home, function in definitions):
            return not self._repeats_a_call(node)
        functions = self._source.definitions(node)
        name = _source.name_of(node)
        if name in self._model_names or (_EVALUATES.search(name) and not self._has_evaluated):
            return True
        unread = [function for function in functions if function not in self._seen]
        self._seen.update(unread)
        bodies = [statement for function in unread for statement in function.body]
        return any(map(self.runs_model_anew, self._file.conditions.live(bodies)))

    def _repeats_a_call(self, call: ast.Call) -> bool:
        """Whether a call that is over had the same arguments, or those of another held-out split.

        One function often both trains and validates, so it is not enough that it has run.
        """
        uses = self._source.reads(_source.name_of(call))
        others = {self._source.parents[use] for use in uses} - self._file.variables.running
        texts = (_HELD_OUT.sub("", ast.unparse(other)) for other in others if self._has_run(other))
        return _HELD_OUT.sub("", ast.unparse(call)) in texts

    def _is_other_way(self, call: ast.Call) -> bool:
        """Whether the call is in one branch of an `if` whose other branch has run the model."""
        inner: ast.AST = call
        for outer in self._source.ancestors(call):
            if isinstance(outer, ast.If) and inner is not outer.test:
                other = outer.orelse if inner in outer.body else outer.body
                if any(map(self._has_run, other)):
                    return True
            inner = outer
        return False
