"""Stands between PyTorch's operators and their CUDA kernels.

The kernels here are registered at `BackendSelect`, the last dispatch key before the back ends,
which is on in every thread. Unlike a `TorchDispatchMode` or a `TorchFunctionMode`, that is
invisible to the code above it, so composite operators, autograd, fast paths and `torch.compile`
choose as they always do. The real kernel still runs, and makes every device allocation.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import _native
from .._torch.dynamo import hide_from_dynamo
from . import contents, detour, doubts, host_weights, libraries, operators, readback, simulator
from .evaluate import Call
from .operators import BELOW, Arguments, Keywords, Operator

_Key = torch._C.DispatchKey
_BACK_ENDS = BELOW.remove(_Key.PythonDispatcher)
_SPARSE = (_Key.SparseCUDA, _Key.SparseCsrCUDA)
_frames = torch._C._dynamo.eval_frame
# A set of keys cannot be hashed, and older versions of torch do not give its bits.
_identify = getattr(torch._C.DispatchKeySet, "raw_repr", repr)

_library = torch.library.Library("aten", "IMPL")

on_gpu_operator: list[Callable[[], object]] = []
"""Called before each operator that the program runs on a GPU."""


class _Thread(threading.local):
    is_inside = False
    """Within a CUDA operator, whose inner calls are its own business."""
    answer = simulator.NO_ANSWER
    checks: Iterator[bool] = iter(())


_thread = _Thread()


class _Route:
    """Where a set of dispatch keys leads. Working that out costs as much as a simulated kernel."""

    def __init__(self, keys: Any) -> None:
        back_end = (keys & _BACK_ENDS).highestPriorityTypeId()
        self.below = keys & BELOW
        self.is_dense_cuda = back_end == _Key.CUDA
        self.is_on_gpu = self.is_dense_cuda or back_end in _SPARSE


_routes: dict[object, _Route] = {}


def install() -> None:
    detour.install()
    for name in operators.intercepted():
        _library.impl(name, _kernel_for(name), "BackendSelect", with_keyset=True)
    hide_from_dynamo(_kernel_for("").__code__)


def _kernel_for(name: str) -> Callable[..., Any]:
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        compiler = _frames.set_eval_frame(None)
        try:
            operator = operators.named(name)
            route = _routes.get(_identify(keys)) or _add_route(keys)
            if _thread.is_inside:
                return _run_inner(operator, route, args, kwargs)
            keys = route.below
            if not route.is_on_gpu:
                if host_weights.defers(operator, args, kwargs):
                    return args[0]
                return _run_kernel(operator, keys, args, kwargs)
            for listener in on_gpu_operator:
                listener()
            with torch._C.DisableTorchFunction():
                is_routine = operator.is_routine and route.is_dense_cuda
                if is_routine and (not operator.outputs or contents.is_blank(args[0])):
                    return _run_routine(operator, keys, args, kwargs)
                if route.is_dense_cuda or operator.family in readback.SIZED_BY_DATA:
                    return _run(operator, keys, args, kwargs)
                return _run_sparse(operator, keys, args, kwargs)
        except BaseException as error:
            # These frames would keep PyTorch's temporaries alive for as long as the exception.
            error.__traceback__ = None
            del args, kwargs
            libraries.note_refusals()
            raise
        finally:
            _frames.set_eval_frame(compiler)

    return kernel


def _add_route(keys: Any) -> _Route:
    return _routes.setdefault(_identify(keys), _Route(keys))


def _run(operator: Operator, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
    _thread.is_inside = True
    _native.mute_cpu(True)
    try:
        family = operator.family
        _thread.checks = iter(readback.PASSED_CHECKS.get(family, ()))
        if family == "copy" and not args[0].is_cuda:
            host_weights.prepare_for_write(args[0], replaces_all=True)
        call = Call(operator, args, kwargs)
        _native.take_oom_count()
        result = _run_answering(operator, keys, args, kwargs)
        doubts.note_recoveries()
        if family == "_local_scalar_dense":
            return readback.scalar(args[0])
        if family == "equal" and args[0].shape == args[1].shape:
            return readback.equal(args[0], args[1])
        if family == "copy" and not args[0].is_cuda:
            readback.copy_to_host(args[0], args[1])
        else:
            if not all(tensor.is_cuda for tensor in call.written):
                simulator.report_made_up_value()
            call.finish(result)
        if operator.uses_library:
            libraries.after_operator(operator, result)
        return result
    finally:
        _native.mute_cpu(False)
        _thread.is_inside = False


def _run_routine(operator: Operator, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
    """The short form of `_run`, for a call that reads nothing back and overwrites no values.

    Nearly all of a model's calls are such, and give large floats, which need no more work.
    """
    _thread.is_inside, _thread.answer = True, 0
    _native.enter_routine_kernel()
    try:
        result = operator.run(keys, args, kwargs)
        doubts.note_recoveries()
        if operator.is_evaluated and not contents.is_large_float(result):
            Call(operator, args, kwargs).finish(result)
        return result
    finally:
        _native.leave_routine_kernel()
        _thread.is_inside, _thread.answer = False, simulator.NO_ANSWER


def _run_sparse(operator: Operator, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Most of its work is in calls on its dense parts, which are treated as the program's own."""
    result = _run_answering(operator, keys, args, kwargs)
    libraries.note_guesses()
    for tensor in operators.tensors_at(operator.outputs, args, kwargs):
        if tensor.layout == torch.strided:
            contents.doubt(tensor)
    return result


def _run_inner(operator: Operator, route: _Route, args: Arguments, kwargs: Keywords) -> Any:
    family, keys, is_on_gpu = operator.family, route.below, route.is_on_gpu
    if is_on_gpu and family in readback.SIZED_BY_DATA:
        return _run_answering(operator, keys, args, kwargs)
    # A copy to the device converts its source on the CPU first.
    if family == "copy" and not is_on_gpu and host_weights.defers(operator, args, kwargs):
        return args[0]
    result = _run_kernel(operator, keys, args, kwargs)
    if is_on_gpu and family == "_local_scalar_dense" and args[0].dtype == torch.bool:
        return next(_thread.checks, result)
    return result


def _run_answering(operator: Operator, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Runs the real kernel, which reads zeros from the device, or the size that it needs."""
    outer = _thread.answer
    _thread.answer = readback.size_read_by(operator, args, kwargs)
    simulator.answer_reads(_thread.answer)
    try:
        return _run_kernel(operator, keys, args, kwargs)
    finally:
        _thread.answer = outer
        simulator.answer_reads(outer)


def _run_kernel(operator: Operator, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
    if operator.name in detour.NEEDED_BY:
        with detour.taken():
            return operator.run(keys, args, kwargs)
    return operator.run(keys, args, kwargs)
