"""What recording costs a PyTorch program, beside other recorders. CUDA is the simulated GPU.

usage: recording.py [cuda] [cpu] [step] [ram]   (by default, all)

Each recorder runs in a worker of its own, and the workers take turns on one core.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import COMMAND

WORKER = Path(__file__).with_name("recording_worker.py")
PEERS = {"cuda": ["history"], "cpu": ["memray", "profiler"]}
EVENTS_PER_TURN = 2 * 20_480
# Where a process's memory happens to lie changes its speed by a percent or two.
FRESH_STARTS = 3
WARM_UP = 2


class Worker:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def ask(self, request: str) -> float:
        assert self.process.stdin is not None and self.process.stdout is not None
        print(request, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline() or sys.exit("a worker has failed"))


@contextlib.contextmanager
def worker(device: str, recorder: str) -> Iterator[Worker]:
    gpu = [COMMAND, "record", "--dry-run", "24GiB", "--no-capture", "--"] * (device == "cuda")
    # Otherwise the C library gives large tensors back at whim, which drowns a percent.
    tuning = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w+") as log:
        # `-E` keeps out the Python side of a dry run, whose cost would hide the recorders'.
        command = [*gpu, sys.executable, "-E", str(WORKER), device, recorder, folder]
        pipe, env = subprocess.PIPE, {**os.environ, **tuning}
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, text=True, env=env
        ) as process:
            try:
                yield Worker(process)
            except SystemExit:
                sys.exit(Path(log.name).read_text())


def take_turns(
    device: str, recorders: list[str], workloads: list[str], rounds: int
) -> dict[str, dict[str, list[float]]]:
    """Nanoseconds by workload and recorder, one for each round."""
    times: dict[str, dict[str, list[float]]] = {it: {r: [] for r in recorders} for it in workloads}
    for _ in range(FRESH_STARTS):
        with contextlib.ExitStack() as stack:
            workers = [(name, stack.enter_context(worker(device, name))) for name in recorders]
            for workload in workloads:
                for turn in range(-WARM_UP, rounds):
                    for name, running in workers[:: 1 if turn % 2 else -1]:
                        times[workload][name] += [running.ask(workload)] * (turn >= 0)
    return times


def spread(ratios: list[float], digits: int = 2) -> str:
    low, median, high = statistics.quantiles(ratios, n=4)
    return f"{median:.{digits}f} x (quartiles {low:.{digits}f} to {high:.{digits}f})"


def allocations(device: str) -> None:
    recorders = ["none", "vramscope", *PEERS[device]]
    for workload, times in take_turns(device, recorders, ["one_stack", "many_stacks"], 9).items():
        base = times.pop("none")
        added = {
            name: [time - bare for time, bare in zip(taken, base, strict=True)]
            for name, taken in times.items()
        }
        medians = {name: statistics.median(taken) for name, taken in added.items()}
        peer = min(PEERS[device], key=medians.__getitem__)
        ratios = [a / b for a, b in zip(added["vramscope"], added[peer], strict=True)]
        costs = ", ".join(f"{name} +{cost:.0f}" for name, cost in medians.items())
        print(
            f"{device} torch.empty and del, {workload}: {statistics.median(base):.0f} ns; {costs}"
        )
        print(f"  {spread(ratios)} what {peer} adds")


def steps() -> None:
    workloads = ["small_step", "tiny_step"]
    for workload, times in take_turns("cpu", ["none", "vramscope"], workloads, 40).items():
        ratios = [ours / bare for bare, ours in zip(*times.values(), strict=True)]
        bare_ms = statistics.median(times["none"]) / 1e6
        print(
            f"transformer on the CPU, {workload}: {bare_ms:.1f} ms; recorded, {spread(ratios, 3)}"
        )


def ram() -> None:
    with worker("cuda", "none") as bare, worker("cuda", "vramscope") as ours:
        bare.ask("many_stacks")
        base, events = bare.ask("ram"), 0
        for millions in (1, 2, 5, 10):
            while events < millions * 10**6:
                ours.ask("many_stacks")
                events += EVENTS_PER_TURN
            more = (ours.ask("ram") - base) / 2**20
            print(f"RAM over no recording after {millions} million events: {more:.1f} MiB")


if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for part in sys.argv[1:] or ["cuda", "cpu", "step", "ram"]:
        allocations(part) if part in PEERS else {"step": steps, "ram": ram}[part]()
