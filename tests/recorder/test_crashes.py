"""A program that dies with no chance to close its capture."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

# Blocks until the test writes a line, and then dies as it is told.
VICTIM = """\
import ctypes, os, resource, sys, torch
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
ending, waiting, device = sys.argv[1:]
kept = torch.empty(1001, dtype=torch.uint8, device=device)
print(os.getpid(), flush=True)
libc = ctypes.PyDLL(None) if waiting == "holding the GIL" else ctypes.CDLL(None)
libc.read(0, ctypes.create_string_buffer(1), 1)
os._exit(3) if ending == "os._exit" else ctypes.string_at(0)
"""
STATUS = {"SIGKILL": 137, "SIGTERM": 143, "segfault": 139, "os._exit": 3}
# How long to wait before calling the recorder stuck. It measures no speed.
PATIENCE_S = 120


def start(vramscope, *words):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([vramscope.command, "record", *words], text=True, **pipes)


def alive_at_end(report, device):
    ends = [it["end"] for it in report["devices"] if it["id"] == device and it["end"]]
    return [(group["bytes"], group["where"]) for end in ends for group in end["groups"]]


@pytest.mark.parametrize(
    ("ending", "waiting", "device"),
    [
        ("SIGKILL", "idle", "cpu"),
        ("SIGKILL", "holding the GIL", "cuda:0"),
        ("SIGTERM", "idle", "cuda:0"),
        ("SIGTERM", "holding the GIL", "cpu"),
        ("segfault", "holding the GIL", "cpu"),
        ("os._exit", "idle", "cpu"),
    ],
)
def test_the_capture_opens_while_it_is_written_and_after_a_death(
    ending, waiting, device, script, vramscope, report_of
):
    path = script(VICTIM)
    expected = (1001, f"{path}:4 in <module>")
    gpu = [] if device == "cpu" else ["--dry-run", "2GiB"]
    with start(vramscope, *gpu, "--", sys.executable, path, ending, waiting, device) as process:
        pid = int(process.stdout.readline())
        deadline = time.monotonic() + PATIENCE_S
        while expected not in alive_at_end(meanwhile := report_of("run.vram"), device):
            assert time.monotonic() < deadline, "the tensor never reached the file"
            assert not meanwhile["source"]["complete"]
            time.sleep(0.1)
        if ending.startswith("SIG"):
            # A scheduler signals the command that it started, and the kernel the program.
            os.kill(process.pid if ending == "SIGTERM" else pid, getattr(signal, ending))
            process.wait(PATIENCE_S)
        _, said = process.communicate("\n", timeout=PATIENCE_S)
    assert process.returncode == STATUS[ending]
    assert "incomplete" in said
    report = report_of("run.vram")
    assert not report["source"]["complete"]
    assert expected in alive_at_end(report, device)
    assert "incomplete" in vramscope("report", "run.vram").stdout


@pytest.mark.parametrize("library", ["CDLL", "PyDLL"], ids=["idle", "holding the GIL"])
def test_a_kill_loses_less_than_the_last_second(library, python, report_of, cpu):
    # The program's own ticks are the clock, so a machine that stalls fails nothing.
    ticks, ticks_per_s = 345, 100
    done = python(f"""
        import ctypes, os, sys, torch, vramscope
        vramscope.start()
        sys.setswitchinterval(1000)
        kept, libc = [], ctypes.{library}(None)
        for _ in range({ticks}):
            kept.append(torch.empty(1, dtype=torch.uint8))
            libc.usleep({10**6 // ticks_per_s})
        os.kill(os.getpid(), 9)
    """)
    assert done.returncode == -signal.SIGKILL
    assert ticks - ticks_per_s <= cpu(report_of("run.vram"))["end_requested_bytes"] <= ticks


def test_an_oom_is_in_the_file_however_soon_the_program_dies(script, vramscope):
    path = script("""
        import os, torch
        try:
            torch.empty(3 << 30, dtype=torch.uint8, device="cuda")
        finally:
            os.kill(os.getpid(), 9)
    """)
    vramscope("record", "--dry-run", "2GiB", "--", sys.executable, path, check=False)
    report = json.loads(vramscope("report", "run.vram", "--format", "json").stdout)
    assert not report["source"]["complete"]
    assert report["findings"][0]["kind"] == "oom"
