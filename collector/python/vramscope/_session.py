"""One recording, from its start to its file."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypedDict

from . import _ending, _native, _ranks
from ._imports import when_imported

if TYPE_CHECKING:
    from ._torch.model_events import Models

PARENT = "VRAMSCOPE_PARENT"
"""The variable in which a recording passes its request on to child processes."""

_ALLOCATOR_VARIABLES = (
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_HIP_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
)


class Request(TypedDict):
    output: str
    min_size: int
    stacks: bool
    max_stacks_per_s: int
    log: str | None
    log_step: int
    folder: str | None
    """Where `vramscope record` hears of captures; `None` if the program began the recording."""


current: Session | None = None
last_path: str | None = None
"""The file of the latest recording that has ended."""
simulation: dict[str, Any] | None = None
"""The simulated GPU that this process runs on."""
_forked = False


def say(text: str) -> None:
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"vramscope: {text}\n")


class Session:
    """Becomes the process's current recording. Events wait in memory until `open` is called."""

    def __init__(self, request: Request) -> None:
        global current
        self.request = request
        self.native = _native.Recording(
            request["min_size"], request["stacks"], request["max_stacks_per_s"]
        )
        self.path: str | None = None
        self.is_waiting = False
        """True in a child that is not recorded, though it may come to be."""
        self.watches_cpu = False
        """True once the native hooks report CPU tensors."""
        self.cleanups = contextlib.ExitStack()
        self.is_tracing: Callable[[], bool] = lambda: False
        """Whether `torch.compile` is reading the caller rather than running it."""
        self.catch_up: Callable[[], None] = lambda: None
        """Logs the events that a route which polls for them has not yet fetched."""
        self.label_everything: Callable[[], None] = lambda: None
        """Labels all tensors that Python can reach."""
        self.models: Models | None = None
        """Set once PyTorch is imported."""
        current = self

    def open(self, path: str, rank: int | None) -> None:
        libraries = {"vramscope": _native.version, "python": sys.version.split()[0]}
        if torch := sys.modules.get("torch"):
            libraries["torch"] = str(getattr(torch, "__version__", "unknown"))
        allocator = {name: os.environ[name] for name in _ALLOCATOR_VARIABLES if name in os.environ}
        # Where standard error is closed, its descriptor goes to the next file that is opened.
        if (level := self.request["log"]) and sys.__stderr__ is not None:
            with contextlib.suppress(OSError):
                self.native.start_log(level, self.request["log_step"], rank)
        self.path = self.native.open(
            path, sys.orig_argv, libraries, allocator, rank, json.dumps(simulation)
        )
        self.cleanups.callback(_restore_variable, PARENT, os.environ.get(PARENT))
        os.environ[PARENT] = json.dumps(self.request)
        _ranks.claim()
        multiprocessing = sys.modules.get("multiprocessing")
        if _forked or (multiprocessing and multiprocessing.parent_process()):
            _stop_before_bare_exit()

    def ensure_file(self) -> None:
        """Called when the file is needed, by a kind of session that puts off opening it."""

    def when_torch_is_imported(self, callback: Callable[[], None]) -> None:
        def unless_forked() -> None:
            if current is self:
                with self.guarded("attaching to PyTorch"):
                    callback()

        self.cleanups.callback(when_imported("torch", unless_forked))

    def attach(self) -> None:
        self.ensure_file()
        if self.native.is_active():
            from ._torch import attach

            attach(self)

    @contextlib.contextmanager
    def guarded(self, activity: str) -> Iterator[None]:
        """Keeps a fault of the recorder away from the program."""
        try:
            yield
        except Exception as error:
            self.warn(f"The capture lacks data, because {activity} failed: {error!r}")

    def warn(self, text: str) -> None:
        """Says something now, and in every report of the capture."""
        if self.native.is_active():
            say(text)
            self.native.warn(text)

    def stop(self, at_exit: bool = False) -> None:
        global current, last_path
        try:
            self.label_everything()
            with self.guarded("detaching from PyTorch"):
                self.cleanups.close()
            self.native.exit(*_ending.describe(at_exit))
        finally:
            self.native.stop()
            current, last_path = None, self.path or last_path


def recording() -> Session | None:
    return None if current is None or current.is_waiting else current


def _restore_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _stop_at_exit() -> None:
    if current is not None:
        current.stop(at_exit=True)


def _stop_before_bare_exit() -> None:
    """A forked child ends with `os._exit`, which runs no exit handlers."""
    bare_exit = os._exit

    def stop_and_exit(status: int) -> NoReturn:
        try:
            _ending.status = status
            _stop_at_exit()
        finally:
            bare_exit(status)

    os._exit = stop_and_exit


def forget_after_fork() -> Session | None:
    """Drops the parent's recording, and returns it."""
    global current, last_path, _forked
    parent, current, last_path, _forked = current, None, None, True
    return parent


# Registered on import, so that it runs after the handlers that the program adds.
atexit.register(_stop_at_exit)
