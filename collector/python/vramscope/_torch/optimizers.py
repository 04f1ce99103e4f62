"""Makes an optimizer's step a phase, and labels what the optimizer holds."""

from __future__ import annotations

import weakref
from typing import Any

from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .. import _native
from .._session import Session


def follow(session: Session, census: _native.Census) -> None:
    recording = session.native
    phases: dict[int, _native.DerivedPhase] = {}
    met: weakref.WeakSet[Any] = weakref.WeakSet()

    def before(optimizer: Any, *_: object) -> None:
        if session.is_tracing():
            return
        session.catch_up()
        _leave(phases, optimizer)
        phases[id(optimizer)] = recording.enter_derived_phase("optimizer")
        # A model that runs only inside a compiled function is never seen to be called.
        if not recording.label_optimizer(optimizer, with_state=False) and optimizer not in met:
            met.add(optimizer)
            census.take(insist=False)

    def after(optimizer: Any, *_: object) -> None:
        if not session.is_tracing():
            session.catch_up()
            _leave(phases, optimizer)
            recording.label_optimizer(optimizer, with_state=True)

    session.cleanups.callback(register_optimizer_step_pre_hook(before).remove)
    session.cleanups.callback(register_optimizer_step_post_hook(after).remove)


def _leave(phases: dict[int, _native.DerivedPhase], optimizer: object) -> None:
    if (phase := phases.pop(id(optimizer), None)) is not None:
        phase.close()
