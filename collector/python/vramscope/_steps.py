"""Steps: marked by the program, or else taken from its optimizer."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
import weakref
from collections import Counter, OrderedDict
from collections.abc import Callable
from types import FrameType
from typing import Any

from . import _session
from ._marks import _recording

_SUCCESSION = 10
"""An optimizer takes over after stepping so often while the leading one does not."""
_SETTLED = 3
"""Or with its first step, if the leading one has made so many, and until that steps again."""

_watched: weakref.WeakKeyDictionary[Any, contextlib.ExitStack] = weakref.WeakKeyDictionary()
_earlier_retries: dict[str, int] = {}
"""Those from before the recording."""


def step(sync: bool = False) -> None:
    """Ends a step. With `sync` the GPU is waited for first, so that the step's time is true."""
    _end_step(derived=False, sync=sync)


def next_run() -> None:
    """Begins a new series of steps, such as the next generation or epoch."""
    if (recording := _recording()) is not None:
        recording.next_run()


def watch_steps(model: Any, sync: bool = False) -> None:
    """Makes each call of `model` a step, until the recording ends."""
    if (session := _session.recording()) is None:
        return
    if not hasattr(type(model), "register_forward_hook"):
        session.warn(f"watch_steps() needs a module, and was given a {type(model).__name__}.")
        return
    calls = threading.local()

    def before(*_: object) -> None:
        if (recording := _recording()) is not None:
            _wait(sync)
            calls.began = recording.begin_step(), time.perf_counter()

    def after(*_: object) -> None:
        if _recording() is not None:
            _end_step(derived=False, sync=sync, began=getattr(calls, "began", None))

    # A call before each generation must not count every step twice.
    if earlier := _watched.get(model):
        earlier.close()
    hooks = _watched[model] = session.cleanups.enter_context(contextlib.ExitStack())
    for handle in (model.register_forward_pre_hook(before), model.register_forward_hook(after)):
        _keep_out_of_copies(handle)
        hooks.callback(_unhook, handle)


def _keep_out_of_copies(handle: Any) -> None:
    """A saved model must not need vramscope, and the calls of an averaged copy are no steps."""

    def without_the_hook(_protocol: int) -> tuple[object, ...]:
        others = [item for item in handle.hooks_dict_ref().items() if item[0] != handle.id]
        return OrderedDict, (), None, None, iter(others)

    # Both pickle and deepcopy ask the table itself for this, and not its class.
    handle.hooks_dict_ref().__reduce_ex__ = without_the_hook


def _unhook(handle: Any) -> None:
    handle.remove()
    if (table := handle.hooks_dict_ref()) is not None:
        vars(table).pop("__reduce_ex__", None)


def follow_optimizer(session: _session.Session) -> None:
    """Where a program has several optimizers, the first to step sets the pace while it steps."""
    from ._torch import step_hooks

    _earlier_retries.clear()
    _earlier_retries.update(_retries())
    leader: Callable[[], object] = lambda: None  # noqa: E731
    predecessor = leader
    # By id, since an optimizer need not be hashable.
    unled: Counter[int] = Counter()

    steps: Counter[int] = Counter()
    met: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def after(optimizer: Any) -> None:
        nonlocal leader, predecessor
        if session.is_tracing() or _is_inner_step(sys._getframe(step_hooks.STEP_DEPTH)):
            return
        key = id(optimizer)
        steps[key] = steps[key] + 1 if key in met else 1
        met[key] = optimizer
        unled[key] += 1
        # As in the next fold of a cross-validation, whose earlier optimizers may still be alive.
        is_successor = steps[key] == 1 and steps[id(leader())] >= _SETTLED
        if is_successor:
            predecessor = leader
        leads = is_successor or any(optimizer is one for one in (leader(), predecessor()))
        if leads or leader() is None or unled[key] >= _SUCCESSION:
            unled.clear()
            leader = weakref.ref(optimizer)
            _end_step(derived=True, sync=False)

    step_hooks.after.add(after, until=session.cleanups)


def _is_inner_step(wrapper: FrameType) -> bool:
    """Whether another optimizer's `step` has called this one, as a subclass or a wrapper does."""
    caller = wrapper.f_back
    while caller is not None and caller.f_code is not wrapper.f_code:
        caller = caller.f_back
    return caller is not None


def _end_step(derived: bool, sync: bool, began: tuple[int | None, float] | None = None) -> None:
    if (recording := _recording()) is not None:
        waited = _wait(sync)
        timing = None if began is None else (began[0], int((time.perf_counter() - began[1]) * 1e6))
        recording.step(derived, waited, timing, _retries())


def _used_gpus() -> list[int]:
    """Touching any other would give it a context, and so take memory."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return []
    return [it for it in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(it)]


def _wait(sync: bool) -> bool:
    """Waits for every GPU if asked to, and says whether it has. Graph capture forbids it."""
    gpus = _used_gpus() if sync else []
    if not gpus:
        return bool(sync)
    cuda = sys.modules["torch"].cuda
    if cuda.current_device() in gpus and cuda.is_current_stream_capturing():
        return False
    for index in gpus:
        cuda.synchronize(index)
    return True


def _retries() -> dict[str, int]:
    """How often the allocator has emptied its cache to serve a request. No event says that."""
    retries = {}
    for index in _used_gpus():
        from ._torch import allocator

        cuda, device = sys.modules["torch"].cuda, f"cuda:{index}"
        if cuda.get_allocator_backend() == "native" or allocator.serves == "cuda":
            total = cuda.memory_stats_as_nested_dict(index)["num_alloc_retries"]
            if total < _earlier_retries.get(device, 0):
                # The program has cleared PyTorch's counters.
                del _earlier_retries[device]
            retries[device] = total - _earlier_retries.get(device, 0)
    return retries
