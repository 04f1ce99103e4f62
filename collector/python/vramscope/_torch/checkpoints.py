"""Which files a model's weights came from, and which tensors they were copied from."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from .._imports import when_imported
from .._patches import wrap
from .._session import Session
from . import tensors
from .objects import attributes, is_a

# A file is recognised by some of its tensors, and only the latest files are.
_SAMPLE = 32
_MOST_FILES = 64


class Files:
    def __init__(self) -> None:
        self._read: list[tuple[str, dict[int, Any]]] = []
        """Weak references keep the ids of a file's storages from being reused."""
        self._of_model: dict[int, tuple[weakref.ref[Any], list[str]]] = {}

    def read(self, path: str, contents: object) -> None:
        sample = islice(_storages(contents, depth=3), _SAMPLE)
        if found := {storage._cdata: StorageWeakRef(storage) for storage in sample}:
            self._read = [*self._read[-_MOST_FILES:], (path, found)]

    def behind(self, state: object) -> list[str]:
        ids = {storage._cdata for storage in _storages(state, depth=1, each=None)}
        return [path for path, sample in self._read if not ids.isdisjoint(sample)]

    def add(self, model: object, paths: list[str]) -> None:
        entries = list(self._of_model.items())
        self._of_model = {key: entry for key, entry in entries if entry[0]() is not None}
        _, known = self._of_model.setdefault(id(model), (weakref.ref(model), []))
        known[:] = list(dict.fromkeys([*known, *paths]))[-_MOST_FILES:]

    def of(self, model: object) -> list[str]:
        reference, paths = self._of_model.get(id(model), (lambda: None, []))
        if reference() is model:
            return list(paths)
        # Where transformers and diffusers keep it.
        own = attributes(model)
        config = own.get("_internal_dict")
        source = dict.get(config, "_name_or_path") if is_a(config, dict) else None  # type: ignore[arg-type]
        return paths_in([own.get("name_or_path") or source])


def paths_in(values: list[Any]) -> list[str]:
    paths = [os.fsdecode(it) for it in values if is_a(it, (str, bytes, os.PathLike))]
    return [path.encode(errors="backslashreplace").decode() for path in paths if path]


def _storages(value: Any, depth: int, each: int | None = _SAMPLE // 4) -> Iterator[Any]:
    """Of the first `each` entries of every dict."""
    if is_a(value, torch.Tensor):
        with torch._C.DisableTorchFunction():
            found = tensors.storages(value)
        yield from found
    elif depth and is_a(value, dict):
        for entry in list(islice(dict.values(value), each)):
            yield from _storages(entry, depth - 1, each)


def _log_copied(session: Session, state: object) -> None:
    """A checkpoint that stays in memory after this is a second copy of the weights."""
    addresses = defaultdict(list)
    for storage in _storages(state, depth=1, each=None):
        with contextlib.suppress(RuntimeError):
            if storage.device.type != "cpu":
                addresses[str(storage.device)].append(storage.data_ptr())
    for device, found in addresses.items():
        marker = {"kind": "copied", "device": device, "addresses": found}
        session.native.log_marker(json.dumps(marker))


def follow(session: Session, files: Files, loaded: Callable[[Any, list[str]], None]) -> None:
    def read(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        contents = original(*args, **kwargs)
        with session.guarded("noting a checkpoint"):
            source = args[0] if args else kwargs.get("f", kwargs.get("filename"))
            for path in paths_in([source]):
                if is_a(contents, torch.nn.Module):
                    loaded(contents, [path])
                else:
                    files.read(path, contents)
        return contents

    def load(original: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(model, *args, **kwargs)
        with session.guarded("noting a checkpoint"):
            state = args[0] if args else kwargs.get("state_dict")
            if paths := files.behind(state):
                loaded(model, paths)
            _log_copied(session, state)
        return result

    def average(original: Callable[..., Any], mean: Any, model: Any) -> Any:
        with session.guarded("noting an averaged model"):
            _log_copied(session, dict(model.named_parameters()))
        return original(mean, model)

    def follow_safetensors() -> None:
        wrap(session, [sys.modules["safetensors.torch"]], "load_file", read)

    wrap(session, [torch.serialization, torch], "load", read)
    wrap(session, [torch.nn.Module], "load_state_dict", load)
    wrap(session, [torch.optim.swa_utils.AveragedModel], "update_parameters", average)
    session.cleanups.callback(when_imported("safetensors.torch", follow_safetensors))
