"""Runs commands in turns, and takes the time and the peak RAM of each."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

COMMAND = os.environ.get("VRAMSCOPE_BIN") or str(Path(sys.executable).with_name("vramscope"))
BENCH = Path(__file__).parents[1] / "target" / "bench"


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_bytes >> 20:,} MiB"

    def over(self, other: "Cost") -> str:
        time, memory = self.seconds / other.seconds, self.peak_bytes / other.peak_bytes
        return f"{time:.2f} x the time, {memory:.2f} x the memory"


def cost_of(*command: object) -> Cost:
    began = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command} failed")
    return Cost(time.perf_counter() - began, usage.ru_maxrss << 10)


def best_costs(commands: list[list[object]], rounds: int = 3) -> list[Cost]:
    runs = [[cost_of(*command) for command in commands] for _ in range(rounds)]
    return [min(costs) for costs in zip(*runs, strict=True)]


def bare_load(path: Path) -> list[object]:
    """Ends without freeing the objects, which is no part of loading them."""
    program = "import os, pickle, sys; kept = pickle.load(open(sys.argv[1], 'rb')); os._exit(0)"
    return [sys.executable, "-c", program, path]


def stretched(tools: Path, snapshot: Path, events: int) -> Path:
    """A snapshot of so many events, which is kept in target/bench."""
    path = BENCH / f"{snapshot.stem}-{events}.pickle"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        cost_of(sys.executable, tools / "stretch_snapshot.py", snapshot, events, draft)
        draft.rename(path)
    return path


def capture_of(pickle: Path) -> Path:
    capture = pickle.with_suffix(".vram")
    cost_of(COMMAND, "convert", pickle, "-o", capture)
    return capture


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
