"""Puts a wrapper in place of a function for as long as a session lasts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from . import _session


def wrap(
    session: _session.Session, owners: list[Any], name: str, wrapper: Callable[..., Any]
) -> None:
    """Has `wrapper(original, ...)` called instead of the function `name`, which `owners` share."""
    original = getattr(owners[0], name, None)
    if not callable(original):
        return

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        # It outlives the session where the program has kept it, or has wrapped it in turn.
        if _session.current is not session or session.is_tracing():
            return original(*args, **kwargs)
        return wrapper(original, *args, **kwargs)

    def restore(owner: Any) -> None:
        if getattr(owner, name, None) is patched:
            setattr(owner, name, original)

    for owner in owners:
        if getattr(owner, name, None) is original:
            setattr(owner, name, patched)
            session.cleanups.callback(restore, owner)
