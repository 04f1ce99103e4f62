"""The live log, of the command and of `vramscope.record()`."""

import os
import re
import signal
import sys

import pytest
import torch

import vramscope as package

MIB = 1 << 20


def take(size):
    return torch.empty(size, dtype=torch.uint8)


def texts(stderr, word):
    """The lines that have `word`, without their times."""
    return re.findall(rf"^vramscope: [\d.]+ s (\S+ {word}.*)$", stderr, re.MULTILINE)


def test_peaks_and_the_state_at_an_oom_outlive_a_kill(vramscope, script):
    program = script("""
        import os, signal, torch, vramscope
        def take(mib):
            return torch.empty(int(mib * 2**20), dtype=torch.uint8, device="cuda")
        small = take(0.5)
        with vramscope.tag("kv\\x1b[2J\\ncache"):
            cache = [take(40) for _ in range(5)]
        take(10)
        vramscope.mark("decode")
        try:
            take(4000)
        except torch.OutOfMemoryError:
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    flags = ["--dry-run", "1GiB", "--log", "peaks"]
    done = vramscope("record", *flags, "--", sys.executable, program, check=False)
    assert (done.returncode, done.stdout) == (128 + signal.SIGKILL, "")
    place = r"train.py:4 in take [kv\u{1b}[2J\ncache]"
    assert texts(done.stderr, "peak") == [
        f"cuda:0 peak 80.5 MiB = large 80.0 MiB + small 512 KiB, reserved 82.0 MiB; {place}",
        f"cuda:0 peak 160 MiB = large 160 MiB + small 512 KiB, reserved 162 MiB; {place}",
    ]
    (request,) = texts(done.stderr, "out of memory")
    assert request.startswith("cuda:0 out of memory: asked for 4,000 MiB, free 822 MiB")
    assert request.endswith("train.py:4 in take; phase decode")
    state = done.stderr.partition(request)[2].splitlines()[1:4]
    assert [" ".join(line.split()[1:]) for line in state] == [
        "cuda:0 in use 200 MiB = large 200 MiB + small 512 KiB, reserved 202 MiB, peak 210 MiB",
        f"200 MiB in 5 blocks {place}",
        "512 KiB in 1 block train.py:4 in take",
    ]
    assert "\x1b" not in done.stderr


def test_all_has_every_allocation_and_free(capfd, cpu):
    with package.record(log="all", log_step="1GiB"):
        kept = take(12_345)
        for size in range(1, 2001):
            take(size)
    stderr, totals = capfd.readouterr().err, cpu()["totals"]
    for word, total in (("alloc", "allocated"), ("free", "freed")):
        sizes = [int(text.split()[2]) for text in texts(stderr, word)]
        assert (len(sizes), sum(sizes)) == (totals[f"{total}_count"], totals[f"{total}_bytes"])
    first = texts(stderr, "alloc")[0]
    assert first.startswith(f"cpu alloc 12345 B at {kept.data_ptr():#x}, in use ")
    assert re.search(r"; test_live_log.py:\d+ in take$", first)


@pytest.mark.parametrize(
    ("log", "step", "count"), [("peaks", "16MiB", 2), ("peaks", 0, 8), (None, 0, 0)]
)
def test_the_step_sets_how_often_a_peak_is_told(log, step, count, capfd):
    # After a reset, what other tests have left alive counts as told.
    with package.record(log=log, log_step=step):
        package.reset()
        kept = [take(4 * MIB) for _ in range(8)]
        kept.clear()
        take(32 * MIB)
    assert len(texts(capfd.readouterr().err, "peak")) == count


def test_with_standard_error_closed_the_log_goes_into_no_file(python, report_of, cpu, tmp_path):
    source = """
        import torch, vramscope
        with open("mine.txt", "w"), vramscope.record("run.vram", log="all"):
            torch.empty(77, dtype=torch.uint8)
    """
    assert python(source, preexec_fn=lambda: os.close(2)).returncode == 0
    assert (tmp_path / "mine.txt").read_text() == ""
    assert cpu(report_of("run.vram"))["peak_requested_bytes"] == 77


def test_bad_options_are_named_before_anything_starts(vramscope, tmp_path):
    for options, message in [({"log": "loud"}, "'loud'"), ({"log_step": -1}, "log_step")]:
        with pytest.raises(ValueError, match=message):
            package.start(**options)
    for flags, message in [(["--log", "loud"], "peaks, all"), (["--log-step", "1MiB"], "--log")]:
        done = vramscope("record", *flags, "--", "true", check=False)
        assert done.returncode == 2 and message in done.stderr
    assert not package.active() and not list(tmp_path.iterdir())
