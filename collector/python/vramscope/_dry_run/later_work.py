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
from types import FrameType
from typing import Any

from .. import _patches, _source
from .._imports import when_imported
from .._progress import Progress
from . import dispatch
from .reached import Reached
from .unrun_code import File, UnrunCode

_EVALUATES = re.compile(r"^(run_)?(evaluate|evaluation|validate|validation|predict|generate)(_|$)")
_UNFREEZES = re.compile(r"^(requires_grad_|add_param_group)$|unfreeze")
_LIGHTNING_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")


class LaterWork:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._ran_model, self._used_gpu = Reached(), Reached()
        self._model_names: set[str] = set()
        """The names by which the program calls a model."""
        self._models: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._trainer_evaluates = False
        if progress.limit is not None:
            progress.on_model_call.append(self._note_call)
            dispatch.on_gpu_operator.append(self._used_gpu.note)
            progress.session.cleanups.callback(dispatch.on_gpu_operator.remove, self._used_gpu.note)
            progress.session.cleanups.callback(when_imported("transformers.trainer", self._wrap))
            for module in _LIGHTNING_LOOPS:
                wrap = functools.partial(self._wrap_lightning, module)
                progress.session.cleanups.callback(when_imported(module, wrap))

    def reasons(self, has_evaluated: bool) -> list[str]:
        """What the program would still do from here on, each as what follows "the program"."""
        unrun, found = UnrunCode(self._used_gpu, self._model_names), []
        if self._trainer_evaluates and not has_evaluated:
            found.append("was stopped before its trainer's first evaluation")
        for frame in _source.users_frames() if self._progress.optimizers.any_was_made else ():
            if file := unrun.file(frame.f_code.co_filename):
                found += self._ahead_of(frame, file, has_evaluated)
        # Both readings often find the same work, and one more reason changes no verdict.
        return found or list(itertools.islice(unrun.reasons(), 1))

    def _ahead_of(self, frame: FrameType, file: File, has_evaluated: bool) -> Iterator[str]:
        has_run = functools.partial(self._ran_model.has, file.path)
        reader, source = _Reader(file, has_run, self._model_names, has_evaluated), file.source
        for running in source.running(frame)[:1]:
            outermost = [running, *source.loops_around(running)][-1]
            ahead = list(file.conditions.live([outermost, *source.statements_after(outermost)]))
            if call := next(filter(reader.runs_model_anew, ahead), None):
                yield f"was stopped before it ran the model at {file.place(call)}"
            node = next(filter(_unfreezes, ahead), None)
            if node and self._has_untrained_weights():
                yield f"was stopped before it trained what {file.place(node)} unfreezes"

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
    """Answers for one file. `has_run` says whether a model was called from within a node."""

    def __init__(
        self,
        file: File,
        has_run: Callable[[Any], bool],
        model_names: set[str],
        has_evaluated: bool,
    ) -> None:
        self._source, self._conditions, self._has_run = file.source, file.conditions, has_run
        self._model_names, self._has_evaluated = model_names, has_evaluated
        self._seen: set[ast.AST] = set()

    def runs_model_anew(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Call) or self._has_run(node) or self._is_other_way(node):
            return False
        functions = self._source.definitions(node)
        if any(map(self._has_run, functions)):
            return False
        name = _source.name_of(node)
        if name in self._model_names or (_EVALUATES.search(name) and not self._has_evaluated):
            return True
        unread = [function for function in functions if function not in self._seen]
        self._seen.update(unread)
        bodies = [statement for function in unread for statement in function.body]
        return any(map(self.runs_model_anew, self._conditions.live(bodies)))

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


def _unfreezes(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return _UNFREEZES.search(_source.name_of(node)) is not None
    is_assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    return is_assigned and getattr(node, "attr", "") == "requires_grad"
