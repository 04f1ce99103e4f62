"""Notes how much of the job a run has shown, and doubts one that has shown too little."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import _patches
from .._imports import when_imported
from .._progress import WARM_STEPS, Progress
from .._session import Session
from . import doubts
from .batches import Loader, Shape, shapes_in
from .later_work import LaterWork

_SAVERS = (
    ("torch", "save"),
    ("safetensors.torch", "save_file"),
    ("torch.distributed.checkpoint", "save"),
)
# The classes that show each, of which the first that is found counts.
_STRATEGIES = {
    "FSDPModule": "FSDP",
    "FullyShardedDataParallel": "FSDP",
    "DeepSpeedEngine": "DeepSpeed",
    "DistributedDataParallel": "DDP",
    "DataParallel": "DataParallel",
}


def watch(session: Session, progress: Progress, loaders: list[Loader]) -> None:
    coverage = _Coverage(progress, loaders)
    progress.on_model_call.append(coverage.note_call)
    progress.on_step.append(coverage.note_step)
    progress.find_missed = lambda: list(coverage.missed())
    for module, name in _SAVERS:

        def wrap(module: str = module, name: str = name) -> None:
            # Pickle finds a function in the module that defines it.
            home = getattr(getattr(sys.modules[module], name, None), "__module__", module)
            _patches.wrap(session, [sys.modules[module], sys.modules[home]], name, coverage.save)

        session.cleanups.callback(when_imported(module, wrap))
    session.cleanups.callback(coverage.log)


class _Coverage:
    def __init__(self, progress: Progress, loaders: list[Loader]) -> None:
        self._progress, self._loaders = progress, loaders
        self._later_work = LaterWork(progress)
        self._steps_with_pass_without_gradients = 0
        # By id, since a module need not be hashable.
        self._met: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._trained: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._run_in_eval_mode: weakref.WeakValueDictionary[int, Any]
        self._run_in_eval_mode = weakref.WeakValueDictionary()
        self._has_run_in_eval_mode = False
        self._classes: set[str] = set()
        self._largest: Shape | None = None
        self._largest_of_step: Shape | None = None
        self._largest_of_steps: set[Shape] = set()
        self._has_evaluated = self._has_saved = self._ends_without_gradients = False

    def note_call(self, model: Any, arguments: list[Any]) -> None:
        key = id(model)
        if key not in self._met:
            self._met[key] = model
            # Such as an average of the weights, which is often left in training mode.
            is_late = self._progress.optimizers.steps > WARM_STEPS
            self._has_evaluated |= is_late and not torch.is_grad_enabled()
            kinds = {type(module) for module in model.modules()}
            self._classes.update(base.__name__ for kind in kinds for base in kind.__mro__)
        shapes = [self._largest_of_step, *shapes_in(arguments)]
        self._largest_of_step = _largest(shapes)
        self._largest = _largest([self._largest, self._largest_of_step])
        if torch.is_grad_enabled() and model.training:
            self._trained[key] = model
        elif not model.training:
            self._run_in_eval_mode[key] = model
            self._has_run_in_eval_mode = True
        elif key in self._trained or not self._progress.optimizers.any_was_made:
            # If a step follows, this was a part of training, such as a reference model's pass.
            self._ends_without_gradients = True
        self._has_evaluated |= key in self._trained and key in self._run_in_eval_mode

    def note_step(self) -> None:
        if self._largest_of_step is not None:
            self._largest_of_steps.add(self._largest_of_step)
        self._largest_of_step = None
        if self._progress.optimizers.any_was_made:
            self._steps_with_pass_without_gradients += self._ends_without_gradients
            self._ends_without_gradients = False

    def save(self, save: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._has_saved = True
        return save(*args, **kwargs)

    def log(self) -> None:
        progress, optimizers = self._progress, self._progress.optimizers
        for count in optimizers.cold():
            text = "made an optimizer, and the run ended before its second step"
            doubts.unseen(text, count.origin)
        for reason in progress.missed if progress.is_stopped else ():
            doubts.unseen(reason)
        longest = max(self._loaders, key=lambda loader: loader.total or loader.seen, default=None)
        doubts.log(
            kind="coverage",
            optimizer_steps=optimizers.steps if optimizers.any_was_made else None,
            model_calls=progress.model_calls,
            largest_input=self._largest,
            batches=longest and longest.coverage(),
            batch_sizes=sorted({rows for loader in self._loaders for rows in loader.rows()}),
            evaluated=self._was_evaluated(),
            saved=self._has_saved,
            strategy=self._strategy(),
        )

    def missed(self) -> Iterator[str]:
        """What would not be seen if the program were ended now."""
        turns = self._progress.turns
        if not self._loaders and len(self._largest_of_steps) > 1:
            yield f"had inputs of varying shape, and was stopped at {list(self._largest or ())}"
        yield from self._later_work.reasons(self._was_evaluated())
        if self._progress.optimizers.any_was_made:
            return
        if turns.is_growing and not any(loader.searched for loader in self._loaders):
            yield "took more in each turn of its loop, and was stopped before the last"
        if turns.work_follows:
            yield "was stopped in a loop that more work follows"

    def _was_evaluated(self) -> bool:
        """A frozen encoder is in eval mode all through training, so it does not count. Nor does a
        pass without gradients that most steps make, such as a reference model's."""
        optimizers = self._progress.optimizers
        has_trained = optimizers.any_was_made and bool(optimizers.steps or self._trained)
        only_infers = self._has_run_in_eval_mode and not has_trained
        is_occasional = 0 < 2 * self._steps_with_pass_without_gradients < optimizers.steps
        return self._has_evaluated or only_infers or is_occasional or self._ends_without_gradients

    def _strategy(self) -> str:
        found = (strategy for name, strategy in _STRATEGIES.items() if name in self._classes)
        gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        used = sum(map(torch._C._cuda_hasPrimaryContext, gpus))
        return next(found, f"{used} cards" if used > 1 else "one card")


def _largest(shapes: list[Shape | None]) -> Shape | None:
    return max((shape for shape in shapes if shape is not None), key=math.prod, default=None)
