"""Remembers which expressions of the program's own files were running at certain moments."""

from __future__ import annotations

import sys
from collections import defaultdict
from types import CodeType, FrameType
from typing import Any

from .. import _source


class Reached:
    def __init__(self) -> None:
        # By the code's id, since hashing it reads all of it. The value keeps that id in use.
        self._known: dict[tuple[int, int], CodeType] = {}
        self.by_file: defaultdict[str, set[_source.Extent]] = defaultdict(set)

    def note(self) -> bool:
        """Notes what this thread is running, and says whether any of it is new."""
        count = len(self._known)
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            code = frame.f_code
            if _source.is_users(code.co_filename) and (id(code), frame.f_lasti) not in self._known:
                self._known[id(code), frame.f_lasti] = code
                self.by_file[code.co_filename].add(_source.extent_of(frame))
            frame = frame.f_back
        return len(self._known) > count

    def has(self, path: str, node: Any) -> bool:
        """Whether something within the node, of the file at `path`, has been noted."""
        first, last = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
        return any(first <= start and end <= last for start, end in self.by_file.get(path, ()))
