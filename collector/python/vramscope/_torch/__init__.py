"""Attaches a session to PyTorch. Importing this imports torch.

Each native hook is checked against the public API, and has a slower public route to fall back on.
`VRAMSCOPE_NATIVE=0` takes those routes outright.
"""

from __future__ import annotations

import os
import sys

import torch

from .. import _native, _ranks, _steps
from .._session import Session
from . import autograd, cpu, cuda, labels, model_events, modules


def attach(session: Session) -> None:
    native = os.environ.get("VRAMSCOPE_NATIVE") != "0"
    session.is_tracing = getattr(torch.compiler, "is_dynamo_compiling", session.is_tracing)
    session.cleanups.callback(_ranks.when_joined(lambda _: None))
    with session.guarded("following the optimizer"):
        _steps.follow_optimizer(session)
    reads_frames = native and _learn_frames(object())
    if not reads_frames:
        session.warn("This Python's frames cannot be read in place, so stacks are slow to take.")
    # The CUDA hooks run under the allocator's lock, where waiting for the GIL could deadlock.
    for part, by_hook in (
        (labels, native),
        (modules, native),
        (autograd, native),
        (cpu, native),
        (cuda, reads_frames),
        (model_events, native),
    ):
        with session.guarded(f"attaching to PyTorch ({part.__name__.rpartition('.')[2]})"):
            part.attach(session, by_hook)


def _learn_frames(argument: object) -> bool:
    """A known frame, for the native side to search."""
    return _native.learn_frame_layout(sys._getframe(), argument)
