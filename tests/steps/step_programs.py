"""Programs whose steps slow down, and healthy twins. Each is forked, and leaves NAME.vram.

The simulator's kernels and driver take no time, so a model says how long it would have run, and the
clock with which steps are timed moves by that alone.
"""

import gc
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch._dynamo  # Once, rather than for each child's optimizer.

import vramscope

MIB = 1 << 20
COOL = {"clock_mhz": 1980, "power_mw": 310_500, "temperature_c": 64, "throttle_bits": 0x1}
HOT = {"clock_mhz": 1200, "power_mw": 240_000, "temperature_c": 91, "throttle_bits": 0x24}
kept = []


def take(mib, device="cuda"):
    return torch.empty(int(mib * MIB), dtype=torch.uint8, device=device)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.now = 0.0
        time.perf_counter = lambda: self.now
        vramscope.watch_steps(self, sync=True)

    def forward(self, seconds, mib=20, device="cuda"):
        take(mib, device)
        self.now += seconds


def play(**sensors):
    """Returns once the recorder has sampled these values. They are those of the second GPU."""
    lines = [f"1 {name} {value}\n" for name, value in sensors.items()]
    Path("next").write_text("".join([*lines, "0 clock_mhz 210\n"]))
    os.replace("next", os.environ["VRAMSCOPE_SIM_SENSORS"])
    # A sample that was under way may mix the two files.
    wanted = len(vramscope.report()["telemetry"]) + 2
    for _ in range(600):
        if len(vramscope.report()["telemetry"]) >= wanted:
            return
        time.sleep(0.1)
    raise TimeoutError("the sensors are not sampled")


def throttling(late=HOT):
    model = Model()
    kept.append(take(1, "cuda:1"))
    for sensors in (COOL, late):
        play(utilization_percent=99, **sensors)
        for _ in range(6):
            model(3960 / sensors["clock_mhz"], device="cuda:1")
    assert not torch._C._cuda_hasPrimaryContext(0)


def warm_but_steady():
    throttling(late={"clock_mhz": 1975, "temperature_c": 80})


def growing_shapes(growth=10):
    """Once two buffers no longer fit, each step makes PyTorch empty its cache and try again."""
    model = Model()
    for step in range(16):
        mib = 900 if step < 8 or not growth else 1200 + growth * step
        model(3 if mib > 900 else 2, mib)


def fixed_shapes():
    growing_shapes(growth=0)


def longer_each_step():
    model = Model()
    for step in range(12):
        model(10 + 2 * step)


def with_checkpoints():
    model = Model()
    for step in range(40):
        model(10 + step * 7 % 5 + (60 if step % 10 in (0, 9) else 0))


def spilling():
    vramscope.install(limit="100MiB", spill=True)
    for _ in range(16):
        kept.append(take(10))
        vramscope.step()


def watched_twice():
    model = Model()
    for _ in range(2):
        vramscope.watch_steps(model)
        vramscope.next_run()
        take(500)
        model(0)
        model(0)
        time.sleep(0.2)


def retries_before():
    vramscope.stop()
    take(1100)
    take(1200)
    vramscope.start("retries_before.vram")
    for mib in (1300, 1400):
        vramscope.reset()
        take(mib)
        vramscope.step()


class Derived(torch.optim.SGD):
    def step(self):
        super().step()
        take(1)


def optimizers():
    def make(kind=torch.optim.SGD):
        return kind([torch.zeros(1, device="cuda", requires_grad=True)])

    first, second, third = make(), make(Derived), make(Derived)
    for _ in range(3):
        first.step()
        second.step()
    vramscope.next_run()
    for _ in range(13):
        third.step()


def during_capture():
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        take(1).zero_()
        vramscope.step(sync=True)
    vramscope.step(sync=True)


def crowded_core():
    """The second step shares its core with three busy processes, and the third only sleeps."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    vramscope.step()
    rivals = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(3)]
    try:
        end = time.thread_time() + 0.2
        while time.thread_time() < end:
            pass
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
    vramscope.step()
    time.sleep(0.5)
    vramscope.step()


if sys.flags.ignore_environment:
    del os.environ["VRAMSCOPE_RECORD"]
# A child that looks through these objects would have to copy every page of them.
gc.freeze()
for name in sys.argv[1:]:
    if os.fork() == 0:
        os.environ["VRAMSCOPE_SIM_SENSORS"] = f"{name}.sensors"
        vramscope.start(f"{name}.vram")
        globals()[name]()
        os._exit(0)
    assert os.wait()[1] == 0, name
