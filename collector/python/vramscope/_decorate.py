"""Puts a function inside a `with` block, keeping the kind of function that it is.

A generator or coroutine is inside only while it runs, so what runs between its turns is not.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager
from typing import Any

_NewBlock = Callable[[], AbstractContextManager[None]]


def decorate(function: Callable[..., Any], block: _NewBlock) -> Callable[..., Any]:
    def plain(*args: Any, **kwargs: Any) -> Any:
        with block():
            return function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _each_turn(function(*args, **kwargs), block))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await _each_turn(function(*args, **kwargs), block)

    async def stream(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        turn = inner.asend(None)
        while True:
            try:
                made = [await _each_turn(turn, block)]
            except StopAsyncIteration:
                return
            try:
                turn = inner.asend((yield made.pop()))
            except BaseException as error:
                turn = inner.athrow(error)

    kinds: dict[Callable[[Any], bool], Callable[..., Any]] = {
        inspect.isgeneratorfunction: generator,
        inspect.iscoroutinefunction: coroutine,
        inspect.isasyncgenfunction: stream,
    }
    wrapper = next((wrapper for is_kind, wrapper in kinds.items() if is_kind(function)), plain)
    return functools.wraps(function)(wrapper)


@types.coroutine
def _each_turn(inner: Any, block: _NewBlock) -> Generator[Any, Any, Any]:
    # What passes through is taken out of a list, since a name would keep a tensor alive.
    resume, passing = inner.send, [None]
    while True:
        try:
            with block():
                passing.append(resume(passing.pop()))
        except StopIteration as end:
            return end.value
        try:
            resume, passing = inner.send, [(yield passing.pop())]
        except BaseException as error:
            resume, passing = inner.throw, [error]  # type: ignore[list-item]
