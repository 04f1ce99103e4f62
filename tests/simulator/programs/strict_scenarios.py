"""Torch's own allocator at work on several streams and graphs, for the strict simulator."""

import torch
from driver import control, violations
from probes import MIB, block


def _hand_over(size, is_recorded):
    """A side stream copies a tensor that is then freed and overwritten. Returns what it copied."""
    side, result = torch.cuda.Stream(), block(size)
    source = torch.ones(size, dtype=torch.uint8).cuda()
    twos = torch.full((size,), 2, dtype=torch.uint8).cuda()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        result.copy_(source)
    if is_recorded:
        source.record_stream(side)
    del source
    twos.clone()
    torch.cuda.current_stream().synchronize()
    side.synchronize()
    return int(result[-1:].cpu())


def _train_with_a_graph():
    model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.LayerNorm(1024)).cuda()
    optimizer = torch.optim.Adam(model.parameters(), capturable=True)
    batch, side = torch.empty(512, 1024, device="cuda"), torch.cuda.Stream()
    count, graph = torch.tensor([0]).cuda(), torch.cuda.CUDAGraph()

    def step():
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()

    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        step()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            echo = count.clone()
        torch.cuda.current_stream().wait_stream(side)
    for index in range(1, 4):
        batch.copy_(torch.rand(512, 1024).pin_memory(), non_blocking=True)
        count.copy_(torch.tensor([index]).pin_memory(), non_blocking=True)
        graph.replay()
        torch.cuda.empty_cache()
    return echo.item()


def careful_program(allocator=""):
    torch.cuda.memory._set_allocator_settings(allocator)
    facts = {"copied": [_hand_over(size, is_recorded=True) for size in (8, 3 * MIB, 30 * MIB)]}
    facts["echo"] = _train_with_a_graph()
    facts["peer"] = torch.arange(MIB).cuda(0).to("cuda:1")[-1].item()
    facts["known"] = (torch.arange(4).cuda().clone() + 1).clone().tolist()
    block(40 * MIB).clone()
    torch.cuda.empty_cache()
    return {**facts, "unmaps": control("calls", b"cuMemUnmap"), "violations": violations()}


def careful_and_expandable():
    return careful_program("expandable_segments:True")


def careless_program():
    return {"copied": _hand_over(3 * MIB, is_recorded=False), "violations": violations()}
