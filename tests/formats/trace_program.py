"""A small training run on the CPU. With a folder, it writes profiler traces of itself there."""

import sys

import torch
from torch import nn
from torch.profiler import profile, record_function, schedule
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        layers = (nn.Sequential(nn.Linear(256, 256), nn.ReLU()) for _ in range(3))
        self.blocks = nn.ModuleList(layers)

    def forward(self, x, recompute):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if recompute else block(x)
        return x


def train(after_step=lambda: None, rows=4096, steps=2, recompute=False):
    model, kept = Net(), []
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        kept.append(torch.empty(64, 1024, dtype=torch.bfloat16))  # the leak
        with record_function("forward pass"):
            loss = model(torch.randn(rows, 256), recompute).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        after_step()


def write_traces(folder):
    def trace(name, work, **options):
        with profile(**options) as profiler:
            work(profiler)
        profiler.export_chrome_trace(f"{folder}/{name}.json")

    def refused(_):
        try:
            torch.empty(1 << 50, dtype=torch.uint8)
        except RuntimeError:
            train()

    full = {"profile_memory": True, "with_stack": True, "with_modules": True, "record_shapes": True}
    trace("full", lambda _: train(), **full)
    trace("larger", lambda _: train(rows=8192), **full)
    trace("recompute", lambda _: train(recompute=True), **full)
    trace("plain", lambda _: train(), profile_memory=True)
    trace("no-memory", lambda _: train())
    trace("oom", refused, **full)
    plan = schedule(wait=1, warmup=1, active=5, repeat=1)
    trace("scheduled", lambda it: train(it.step, steps=7), schedule=plan, **full)


if __name__ == "__main__":
    # Lazy imports would otherwise fill the first trace.
    train(recompute=True, rows=1)
    write_traces(sys.argv[1]) if len(sys.argv) > 1 else train()
