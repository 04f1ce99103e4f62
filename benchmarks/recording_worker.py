"""One recorder, or none, in a process of its own. `recording.py` tells it what to run.

usage: recording_worker.py DEVICE RECORDER FOLDER

For each workload that is named on standard input, it prints the process's CPU time in nanoseconds
for each repetition. That takes in the recorder's own threads.
"""

import contextlib
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from measure import resident_bytes

DEPTH = 30
PAIRS = 20_480
BRANCHES = 10
"""The outermost frames that have two call sites each, which makes 1,024 stacks."""

sys.path.append(str(Path(__file__).parents[1] / "examples"))


def depth_here() -> int:
    frame, depth = sys._getframe(1), 0
    while frame is not None:
        frame, depth = frame.f_back, depth + 1  # type: ignore[assignment]
    return depth


class InModule(torch.nn.Module):
    def forward(self, work: Callable[[], None]) -> None:
        work()


class Workloads:
    """Each method returns how often it has repeated its work."""

    def __init__(self, device: str) -> None:
        self.device = torch.device(device)
        self.module = torch.nn.Sequential(InModule())
        self.paths = random.Random(0).choices(range(1 << BRANCHES), k=PAIRS)
        self.training: dict[str, Any] = {}

    def one_stack(self) -> int:
        empty, byte, device = torch.empty, torch.uint8, self.device

        def descend(levels: int) -> None:
            if levels > 1:
                return descend(levels - 1)
            for _ in range(PAIRS):
                empty(4096, dtype=byte, device=device)

        self.module(lambda: descend(DEPTH - depth_here()))
        return PAIRS

    def many_stacks(self) -> int:
        """Two allocations in a row share hardly more than the frames that lead here."""
        empty, byte, device = torch.empty, torch.uint8, self.device

        def descend(levels: int, path: int) -> None:
            if levels == 1:
                empty(4096, dtype=byte, device=device)
            elif path & 1:
                descend(levels - 1, path >> 1)
            else:
                descend(levels - 1, path // 2)

        def visit() -> None:
            levels = DEPTH - depth_here()
            for path in self.paths:
                descend(levels, path)

        self.module(visit)
        return PAIRS

    def small_step(self) -> int:
        return self.train(context=128, layers=4, width=192, steps=1)

    def tiny_step(self) -> int:
        return self.train(context=16, layers=2, width=48, steps=20)

    def train(self, context: int, layers: int, width: int, steps: int) -> int:
        from train_transformer import VOCABULARY, Transformer

        if (key := f"{context}") not in self.training:
            model = Transformer(context, layers, width)
            self.training[key] = model, torch.optim.AdamW(model.parameters())
        model, optimizer = self.training[key]
        for _ in range(steps):
            tokens = torch.randint(VOCABULARY, (4, context))
            logits = model(tokens).flatten(0, 1)
            torch.nn.functional.cross_entropy(logits, tokens.flatten()).backward()
            optimizer.step()
            optimizer.zero_grad()
        return steps


def begin(recorder: str, folder: Path) -> Any:
    """Returns what has to be kept alive."""
    if recorder == "vramscope":
        import vramscope

        vramscope.start(folder / "run.vram")
    elif recorder == "history":
        torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
    elif recorder == "memray":
        import memray

        return memray.Tracker(folder / "memray.bin").__enter__()
    return None


@contextlib.contextmanager
def stopwatch(recorder: str, clock: list[int]) -> Iterator[None]:
    """Moves `clock` on to the end of the block. What is done between turns counts for the next."""
    with contextlib.ExitStack() as profiling:
        if recorder == "profiler":
            # It keeps every event in RAM, so it has to start afresh. That is not counted.
            profiling.enter_context(torch.profiler.profile(profile_memory=True, with_stack=True))
            clock.append(time.process_time_ns())
        yield
        clock.append(time.process_time_ns())


def serve(device: str, recorder: str, folder: Path) -> None:
    torch.set_num_threads(1)
    # The C and C++ libraries skip locks until there is a second thread, as in any real program.
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    workloads = Workloads(device)
    torch.empty(1, device=device)
    _kept = begin(recorder, folder)
    clock = [time.process_time_ns()]
    for line in sys.stdin:
        if line == "ram\n":
            print(resident_bytes(), flush=True)
            continue
        with stopwatch(recorder, clock):
            repetitions = getattr(workloads, line.strip())()
        print((clock[-1] - clock[-2]) / repetitions, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
