"""How the program's code ended, without which a run cannot be said to fit or to pass a check."""

from __future__ import annotations

import sys
from typing import Any

from ._imports import when_imported

status: int | None = None
"""The status with which this process is about to exit, where it can be known from inside."""


def describe(at_exit: bool) -> tuple[str | None, bool, int | None]:
    """The exception that is ending the program, whether a full GPU led to it, and the status."""
    # At a prompt or in a notebook, the last exception ended only one input.
    is_uncaught = at_exit and not hasattr(sys, "ps1")
    error = sys.exc_info()[1] or (getattr(sys, "last_value", None) if is_uncaught else None)
    if isinstance(error, SystemExit):
        return None, False, 1 if error.code else 0
    return (None if error is None else type(error).__name__), _comes_of_oom(error), status


def _comes_of_oom(error: BaseException | None) -> bool:
    seen = set()
    while error is not None and id(error) not in seen:
        if type(error).__name__ == "OutOfMemoryError":
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def watch_spawned() -> None:
    """A child of `multiprocessing` prints its exception, and keeps only a status."""

    def wrap() -> None:
        module: Any = sys.modules["multiprocessing.spawn"]
        run = module._main

        def run_and_note(*args: Any) -> Any:
            global status
            status = run(*args)
            return status

        module._main = run_and_note

    when_imported("multiprocessing.spawn", wrap)
