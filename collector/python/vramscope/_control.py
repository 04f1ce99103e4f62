"""Starting and stopping a recording from inside a program."""

from __future__ import annotations

import contextlib
import operator
import os
import re
from collections.abc import Iterator
from typing import Literal

from . import _native, _ranks, _session
from ._launch import LaunchedSession
from ._session import Request, Session


def start(
    path: str | os.PathLike[str] = "run.vram",
    *,
    min_size: int | str = 0,
    stacks: bool = True,
    max_stacks_per_s: int = 0,
    log: Literal["peaks", "all"] | None = None,
    log_step: int | str = "64MiB",
) -> None:
    """Records into `path` until `stop()` or the end of the program.

    Allocations below `min_size` (bytes, or a text such as "1MiB") are counted in every total but
    not listed. `stacks=False` takes no stacks, and `max_stacks_per_s` at most so many; 0 is no
    limit. `log="peaks"` prints to standard error each time a peak has grown by `log_step`, and when
    an allocation fails; `log="all"` prints every allocation and free too.

    Under `vramscope record` that recording goes on, and this call changes nothing.
    """
    size, step, rate = _size(min_size), _size(log_step), operator.index(max_stacks_per_s)
    for name, value in (("min_size", size), ("log_step", step), ("max_stacks_per_s", rate)):
        if value < 0:
            raise ValueError(f"{name} must not be negative, but is {value}")
    if log not in (None, "peaks", "all"):
        raise ValueError(f'log must be "peaks", "all" or None, but is {log!r}')
    path = os.fspath(path)
    if (outer := _session.recording()) is not None and outer.request["folder"] is not None:
        _session.say(f"{path!r} is not written, since `vramscope record` records the whole program")
        return
    if active() and not isinstance(_session.current, LaunchedSession):
        raise RuntimeError("vramscope is recording already; call vramscope.stop() first")
    if _session.current is not None:
        _session.current.stop()
    request = Request(
        output=os.path.abspath(path),
        min_size=min(size, 2**63),
        stacks=bool(stacks),
        max_stacks_per_s=min(rate, 2**31),
        log=log,
        log_step=min(step, 2**63),
        folder=None,
    )
    session = Session(request)
    try:
        session.open(_name_for_rank(request["output"]), _ranks.current())
    except BaseException:
        session.stop()
        raise
    session.when_torch_is_imported(session.attach)


def _size(size: int | str) -> int:
    return _native.parse_size(size) if isinstance(size, str) else operator.index(size)


def _name_for_rank(path: str) -> str:
    """Keeps the ranks of one job apart, unless the program has put the rank in the name itself."""
    rank = _ranks.current()
    if rank is None or os.environ.get("WORLD_SIZE", "1") == "1" or _session.simulation is not None:
        return path
    if rank in map(int, re.findall("[0-9]+", os.path.basename(path))):
        return path
    return _native.with_suffix(path, f"rank{rank}")


def stop() -> None:
    """Ends the recording that `start()` began, and completes its file."""
    if _session.current is not None and not isinstance(_session.current, LaunchedSession):
        _session.current.stop()


@contextlib.contextmanager
def record(
    path: str | os.PathLike[str] = "run.vram",
    *,
    min_size: int | str = 0,
    stacks: bool = True,
    max_stacks_per_s: int = 0,
    log: Literal["peaks", "all"] | None = None,
    log_step: int | str = "64MiB",
) -> Iterator[None]:
    """Records a `with` block. The arguments are those of `start()`."""
    start(
        path,
        min_size=min_size,
        stacks=stacks,
        max_stacks_per_s=max_stacks_per_s,
        log=log,
        log_step=log_step,
    )
    try:
        yield
    finally:
        stop()


def active() -> bool:
    """Whether a recording is on."""
    session = _session.recording()
    # A native call would break the graph that `torch.compile` is building.
    return session is not None and (session.is_tracing() or session.native.is_active())
