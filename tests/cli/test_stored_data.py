"""What a release has written keeps opening, with every field and figure.

`stored/` has a recorded capture and its JSON report for each format version. They are never remade.
"""

import gzip
import json
from pathlib import Path

import pytest

STORED = Path(__file__).with_name("stored")
# Sentences may be reworded.
PROSE = {"text", "advice", "warnings"}


def assert_keeps(now, then, path="report"):
    if isinstance(then, dict):
        assert now.keys() >= then.keys(), path
        for key in then.keys() - PROSE:
            assert_keeps(now[key], then[key], f"{path}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), path
        for position, pair in enumerate(zip(now, then, strict=True)):
            assert_keeps(*pair, f"{path}[{position}]")
    else:
        assert now == then, path


@pytest.mark.parametrize("name", ["v1.vram", "v1.json.gz"])
def test_a_stored_file_gives_the_report_of_its_day(vramscope, name):
    then = json.loads(gzip.decompress((STORED / f"{name.split('.')[0]}.json.gz").read_bytes()))
    assert {it["kind"] for it in then["findings"]} >= {"leak", "release_held"}
    assert_keeps(json.loads(vramscope("report", STORED / name, "--format", "json").stdout), then)
