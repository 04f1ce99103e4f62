"""CPU tensors from the host back end."""

import os

import torch
from torch import nn

import vramscope

MIB = 1 << 20
kept_until_exit = []


def refusal(work):
    try:
        work()
    except Exception as error:
        return [type(error).__name__, str(error)]
    return None


def is_served(tensor):
    """The host back end's memory is a memory file's, and malloc's is not."""
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, end = (int(it, 16) for it in line.split()[0].split("-"))
            if start <= tensor.data_ptr() < end:
                return "memfd:" in line
    raise AssertionError("the tensor is not mapped")


def losses():
    torch.manual_seed(0)
    torch.set_num_threads(2)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(2), nn.Linear(900, 1024)
    )
    model.extend([nn.GELU(), nn.Dropout(0.1), nn.Flatten(), nn.Linear(16 * 1024, 10)])
    optimizer, found = torch.optim.AdamW(model.parameters()), []
    # Changing batches make it remap.
    for batch in (8, 96, 3, 160, 40, 128):
        loss = nn.functional.cross_entropy(
            model(torch.randn(batch, 3, 32, 32)), torch.randint(10, (batch,))
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        found.append(loss.item().hex())
    kept_until_exit.append(model)
    return {"losses": found, "served": is_served(model[4].weight)}


def cpu_plain():
    return losses()


def cpu_training():
    vramscope.install()
    with vramscope.record("cpu_training.vram"):
        return losses()


def cpu_installed_late():
    with vramscope.record("cpu_installed_late.vram"):
        early = [torch.full((MIB,), 1.0), torch.full((MIB,), 2.0)]
        vramscope.install()
        late = torch.full((3 * MIB,), 3.0)
        served = [is_served(early[0]), is_served(late)]
        early.pop()
    kept_until_exit.extend([early, late])
    return {"served": served, "sums": [early[0].sum().item() / MIB, late.sum().item() / MIB]}


def cpu_limit():
    vramscope.install(limit="64MiB")
    cache, calls = [torch.empty(40 * MIB, dtype=torch.uint8)], []
    refused = refusal(lambda: torch.empty(40 * MIB, dtype=torch.uint8))
    vramscope.on_pressure(lambda *details: (calls.append(details), cache.clear()))
    return {
        "refused": refused,
        "sum": torch.ones(10 * MIB).sum().item() / MIB,
        "calls": calls,
        "same": refusal(lambda: vramscope.install(limit=64 * MIB)),
        "other": refusal(lambda: vramscope.install(limit="64MiB", spill=True)),
        "bad": [refusal(lambda it=it: vramscope.install(it))[0] for it in (0, -1, "much", 1.5)],
    }


def cpu_fork():
    """Neither side of a fork may see what the other writes afterwards."""
    vramscope.install()
    torch.set_num_threads(1)
    with vramscope.record("cpu_fork.vram"):
        tensors = [torch.full((size,), 1.0) for size in (100, MIB, 8 * MIB)]
        written, tell = os.pipe()
        if (child := os.fork()) == 0:
            os.read(written, 1)
            is_intact = all(bool((it == 1).all()) for it in tensors)
            for tensor in tensors:
                tensor.fill_(3.0)
            tensors = [torch.full((size,), 4.0) for size in (100, MIB, 9 * MIB)]
            os._exit(0 if is_intact else 1)
        for tensor in tensors:
            tensor.add_(1.0)
        os.write(tell, b".")
        status = os.waitpid(child, 0)[1]
        rows = torch.utils.data.TensorDataset(torch.arange(64.0)[:, None].repeat(1, 50_000))
        loader = torch.utils.data.DataLoader(rows, batch_size=16, num_workers=2)
        means = [(batch * 2).double().mean().item() for _ in range(2) for (batch,) in loader]
    return {"status": status, "values": [it.unique().tolist() for it in tensors], "means": means}
