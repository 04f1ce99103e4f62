"""The report, from inside the program."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from . import _native, _session


def report(path: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """The JSON report of the current recording, or else of the last one.

    With a path such as "vram.json", it also writes vram.json and vram.md. If there is no
    capture to read, the report has only a warning that says why, and no file is written.
    """
    try:
        as_json, as_markdown = _both_forms()
    except (OSError, ValueError, LookupError) as error:
        (as_json, as_markdown), path = _native.empty_report(f"There is no report: {error}."), None
    if path is not None:
        stem = os.fspath(path)
        if stem.lower().endswith((".json", ".md")):
            stem = stem.rpartition(".")[0]
        Path(f"{stem}.json").write_text(as_json, encoding="utf-8")
        Path(f"{stem}.md").write_text(as_markdown, encoding="utf-8")
    result: dict[str, Any] = json.loads(as_json)
    return result


def _both_forms() -> tuple[str, str]:
    if (session := _session.recording()) is not None:
        session.ensure_file()
        session.catch_up()
        session.label_everything()
        return session.native.report()
    if _session.last_path is None:
        raise LookupError("nothing has been recorded")
    return _native.report_of_file(_session.last_path)
