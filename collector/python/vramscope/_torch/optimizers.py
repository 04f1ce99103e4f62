"""Makes an optimizer's step a phase, and labels what the optimizer holds."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from .. import _native
from .._session import Session
from . import step_hooks

_PHASE = "_vramscope_phase"


def follow(session: Session, census: _native.Census) -> None:
    recording = session.native
    # By id, since an optimizer need not be hashable.
    met: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def before(optimizer: Any) -> None:
        if session.is_tracing():
            return
        session.catch_up()
        # No hook hears of a step that raises. Kept in the step's frame, the phase ends with that.
        sys._getframe(step_hooks.STEP_DEPTH).f_locals[_PHASE] = recording.enter_derived_phase(
            "optimizer"
        )
        # A model that runs only inside a compiled function is never seen to be called.
        if not recording.label_optimizer(optimizer, with_state=False) and id(optimizer) not in met:
            met[id(optimizer)] = optimizer
            census.take(insist=False)

    def after(optimizer: Any) -> None:
        if not session.is_tracing():
            session.catch_up()
            if (phase := sys._getframe(step_hooks.STEP_DEPTH).f_locals.get(_PHASE)) is not None:
                phase.close()
            recording.label_optimizer(optimizer, with_state=True)

    step_hooks.before.add(before, until=session.cleanups)
    step_hooks.after.add(after, until=session.cleanups)
