"""A disk that fails in the middle of a run costs the recording, and not the program."""

import sys

import pytest

# Goes on until the recorder has given up, and then some more.
PROGRAM = """\
import itertools, os, random, resource, shutil, time, torch, vramscope
def work():
    return torch.ones(random.randrange(1, 1000)).mean().item()
kept = torch.empty(1001, dtype=torch.uint8)
vramscope.report()
{fault}
deadline = time.monotonic() + 120
while vramscope.active():
    assert work() == 1 and time.monotonic() < deadline
with vramscope.phase("after"), vramscope.tag("after"):
    print(sum(work() for _ in range(1000)))
"""
# The write that reaches the limit is cut short, as on a disk that fills.
FILL = "resource.setrlimit(resource.RLIMIT_FSIZE, [os.path.getsize('out/run.vram') + 100] * 2)"


@pytest.fixture
def run_with(script, vramscope, tmp_path):
    def run(fault):
        (tmp_path / "out").mkdir()
        path = script(PROGRAM.format(fault=fault))
        done = vramscope("record", "-o", "out/run.vram", "--", sys.executable, path)
        assert done.stdout == "1000.0\n"
        return done.stderr

    return run


def test_a_disk_that_fills_keeps_what_was_written(run_with, report_of, group):
    said = run_with(FILL)
    assert said.count("recording stopped") == said.count("File too large") == 1
    report = report_of("out/run.vram")
    assert not report["source"]["complete"]
    assert group(1001, report)["count"] == 1


def test_a_folder_that_vanishes_gives_one_warning(run_with):
    (warning,) = run_with("shutil.rmtree('out')").splitlines()
    assert "out/run.vram" in warning
    assert "has been deleted" in warning


def test_a_folder_that_is_renamed_keeps_the_capture(script, vramscope, report_of, tmp_path):
    (tmp_path / "out").mkdir()
    path = script("import os, torch; kept = torch.ones(3); os.rename('out', 'moved')")
    done = vramscope("record", "-o", "out/run.vram", "--", sys.executable, path)
    (warning,) = done.stderr.splitlines()
    assert "moved away from" in warning
    assert report_of("moved/run.vram")["source"]["complete"]
