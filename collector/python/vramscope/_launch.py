"""Recordings that the program did not begin itself: under `vramscope record`, and in children."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from . import _allocator, _ending, _native, _ranks, _session
from ._session import Request, Session

_DATA_LOADER = "torch.utils.data.dataloader"
_has_begun = False


class LaunchedSession(Session):
    """Opens its file only once torch is imported, so that a run which fails to start, or a helper
    script, replaces no earlier capture."""

    def __init__(self, request: Request, rank: Callable[[], int | None]) -> None:
        """`rank` gives the rank that the file is to be named after."""
        super().__init__(request)
        self._rank = rank

    def ensure_file(self) -> None:
        if self.path is not None:
            return
        rank = self._rank()
        try:
            self.open(self._claim_name(rank), _ranks.current() if rank is None else rank)
        except OSError as error:
            _session.say(f"not recording: {error}")
            self.stop()
        else:
            self._announce()

    def _plain_suffix(self) -> str:
        """The suffix of a process that has no rank."""
        return ""

    def _claim_name(self, rank: int | None) -> str:
        suffix = self._plain_suffix() if rank is None else f"rank{rank}"
        if claim := self._note(f"claimed-{suffix}"):
            try:
                os.mkdir(claim)
            except OSError:
                # An earlier process of this command has the name, such as a restarted rank.
                suffix = f"{suffix}.{os.getpid()}".lstrip(".")
        output = self.request["output"]
        return _native.with_suffix(output, suffix) if suffix else output

    def _announce(self) -> None:
        if note := self._note(f"capture-{os.getpid()}"):
            # The command may have ended already, and taken its folder with it.
            with contextlib.suppress(OSError), open(note, "wb") as file:
                file.write(os.fsencode(self.path or ""))

    def _note(self, name: str) -> str | None:
        """A path that `vramscope record` and its other processes can see."""
        folder = self.request["folder"]
        return os.path.join(folder, name) if folder else None


class ChildSession(LaunchedSession):
    """Keeps the child's marks, but records it only once it has a rank of its own or uses a GPU."""

    def __init__(self, request: Request, inherited_rank: int | None) -> None:
        super().__init__(request, lambda: self._own_rank)
        self.is_waiting = True
        # The workers of a pool all inherit the same rank.
        claim = self._note(f"claimed-rank{inherited_rank}")
        self._own_rank = None if claim and os.path.exists(claim) else inherited_rank
        self.cleanups.callback(_ranks.when_set(self._take_rank))
        self.when_torch_is_imported(self._watch)

    def attach(self) -> None:
        if self.is_waiting and _session.current is self:
            self.is_waiting = False
            with self.guarded("attaching to PyTorch"):
                super().attach()

    def _plain_suffix(self) -> str:
        return str(os.getpid())

    def _watch(self) -> None:
        if self._own_rank is not None:
            self.attach()
            return
        from ._torch.cuda_start import when_cuda_starts

        self.cleanups.callback(_ranks.when_joined(self._take_rank))
        self.cleanups.callback(when_cuda_starts(self.attach))

    def _take_rank(self, rank: int) -> None:
        had_none, self._own_rank = self._own_rank is None, rank
        if self.path is not None and had_none:
            # It chose its GPU before it joined the group.
            with self.guarded("naming it after the rank"):
                self.path = self.native.take_rank(rank, self._claim_name(rank)) or self.path
                self._announce()
        elif sys.modules.get("torch") is not None:
            self.attach()


def begin(request: Any, is_first: bool) -> None:
    """Called by `vramscope record` as each Python starts. `is_first`: no Python started it."""
    global _has_begun
    # Each of two nested commands puts its own start-up file on the path.
    if _has_begun:
        return
    _has_begun = True
    rank_at_start = _ranks.unclaimed()
    _session.simulation = request.get("simulation")
    if _session.simulation is not None:
        from . import _dry_run

        _dry_run.begin(_session.simulation)
        _ending.watch_spawned()
    if (settings := request.get("allocator")) is not None:
        _allocator.install_with_torch(settings["limit"], settings["spill"])
    if request.get("capture", True) and _session.current is None:
        # A rank that the program gives itself does not change the name that the user chose.
        _launch(request, (lambda: rank_at_start) if is_first else _ranks.unclaimed)


def _launch(request: Request, rank: Callable[[], int | None]) -> None:
    session = LaunchedSession(request, rank)
    session.when_torch_is_imported(session.attach)


def follow_parent() -> None:
    """Called on import, in case this process is the child of a recording."""
    if _session.PARENT in os.environ:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            ChildSession(json.loads(os.environ[_session.PARENT]), _ranks.unclaimed())


def _follow_after_fork() -> None:
    if (parent := _session.forget_after_fork()) is None:
        return
    if parent.path is None and not parent.is_waiting:
        # The parent has not imported torch, so this process may be the one to record.
        _launch(parent.request, _ranks.unclaimed)
        return
    callers = traceback.walk_stack(sys._getframe())
    is_worker = any(frame.f_globals.get("__name__") == _DATA_LOADER for frame, _ in callers)
    ChildSession(parent.request, None if is_worker else _ranks.unclaimed())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_follow_after_fork)
