"""Under `--steps`, a verdict is uncertain if later steps do other work, and only then."""

import ast
import sys
from pathlib import Path

import pytest

JOBS = Path(__file__).with_name("later_jobs.py")
LINES = JOBS.read_text().splitlines()
LATER = {
    node.name: [at for at in range(node.lineno, node.end_lineno + 1) if "# later" in LINES[at - 1]]
    for node in ast.parse(JOBS.read_text()).body
    if isinstance(node, ast.FunctionDef) and not node.args.args and node.name != "parts"
}
LATER["callback_that_is_registered"] = [
    number for number, line in enumerate(LINES, 1) if "# later, in a job" in line
]


@pytest.fixture(scope="module")
def captures(vramscope, tmp_path_factory):
    folder = tmp_path_factory.mktemp("later")
    command = ["record", "--dry-run", "2GiB", "--steps", "3", "--", sys.executable, JOBS, *LATER]
    children = map(str.split, vramscope(*command, cwd=folder).stdout.splitlines())
    return {job: folder / f"run.{pid}.vram" for job, pid in children}


@pytest.mark.parametrize("job", LATER)
def test_the_line_of_the_later_work_is_named(job, captures, report_of):
    verdict = report_of(captures[job])["verdict"]
    doubts = [one["text"] for one in verdict["doubts"] if "other processes" not in one["text"]]
    assert (verdict["outcome"], verdict["stopped_after_steps"]) == ("fits", 3)
    assert verdict["coverage"]["optimizer_steps"] in (3, None)
    assert len(doubts) == len(LATER[job]), doubts
    for doubt, line in zip(doubts, LATER[job], strict=True):
        assert f"later_jobs.py:{line}" in doubt
