"""CUDA tensors, on two strict simulated GPUs of 1 GiB."""

import ctypes
import warnings

import torch
from torch import nn
from torch_scenarios_cpu import MIB, kept_until_exit, refusal

import vramscope


def block(mib, device="cuda"):
    return torch.empty(int(mib * MIB), dtype=torch.uint8, device=device)


def simulator(function, *arguments):
    call = getattr(ctypes.CDLL(None), f"vramscope_sim_{function}")
    call.restype = ctypes.c_uint64
    return call(*arguments)


def network():
    layers = [nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Flatten(2), nn.Linear(900, 1024), nn.GELU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * 1024, 10)).cuda()


def step(model, optimizer, batch):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()


def training():
    vramscope.install()
    with vramscope.record("training.vram"):
        model, side = network(), torch.cuda.Stream()
        optimizer = torch.optim.Adam(model.parameters(), capturable=True)
        static = torch.zeros(64, 3, 32, 32, device="cuda")
        for size in (64, 200, 16):
            with torch.cuda.stream(side):
                batch = torch.ones(size, 3, 32, 32).pin_memory().cuda(non_blocking=True)
            torch.cuda.current_stream().wait_stream(side)
            batch.record_stream(torch.cuda.current_stream())
            step(model, optimizer, batch.clone())
        graph = torch.cuda.CUDAGraph()
        optimizer.zero_grad()
        with torch.cuda.graph(graph):
            step(model, optimizer, static)
        for size in (300, 5):
            static.copy_(batch[:1].expand_as(static))
            graph.replay()
            block(size).zero_()
            torch.cuda.empty_cache()
        torch.cuda.synchronize()
        kept_until_exit.extend([model, graph, optimizer])
    return {"stats": torch.cuda.memory_stats(), "violations": simulator("violations")}


def other_stream():
    vramscope.install()
    side, target = torch.cuda.Stream(), block(8)
    plain = block(8).data_ptr() == block(8).data_ptr()
    source = block(8)
    with torch.cuda.stream(side):
        target.copy_(source)
    source.record_stream(side)
    address = source.data_ptr()
    del source
    again = block(8)
    again.copy_(block(8))
    torch.cuda.synchronize()
    return {"reused": [plain, again.data_ptr() == address], "violations": simulator("violations")}


def shared_pool():
    vramscope.install()
    source, graphs, addresses = block(30), [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()], []
    pool = torch.cuda.graph_pool_handle()
    for graph in graphs:
        with torch.cuda.graph(graph, pool=pool):
            addresses.append(source.clone().data_ptr())
    outside = block(30)
    addresses.append(outside.data_ptr())
    del outside, graph
    reserved = []
    while graphs:
        graphs[-1].replay()
        torch.cuda.synchronize()
        graphs.pop()
        torch.cuda.empty_cache()
        reserved.append(torch.cuda.memory_reserved())
    return {"addresses": addresses, "reserved": reserved, "violations": simulator("violations")}


def fragment():
    """Each large segment keeps one small block alive."""
    large = [block(200) for _ in range(4)]
    del large
    pairs = [(block(150), block(50)) for _ in range(4)]
    small = [pair[1] for pair in pairs]
    del pairs
    return {"refused": refusal(lambda: block(700)), "held": len(small)}


def fragment_with_vmm():
    vramscope.install()
    return {**fragment(), "violations": simulator("violations")}


def figures():
    vramscope.install()
    cuda, found = torch.cuda, {}
    kept = block(100)
    block(200)
    found["levels"] = [cuda.memory_allocated(), cuda.max_memory_allocated(), cuda.memory_reserved()]
    found["snapshot"] = [
        [it["address"] - kept.data_ptr(), it["requested_size"]]
        for segment in cuda.memory_snapshot()
        for it in segment["blocks"]
        if it["state"] == "active_allocated"
    ]
    found["summary"], found["keys"] = cuda.memory_summary(), list(cuda.memory_stats())
    accelerator = getattr(torch, "accelerator", None)
    api = accelerator if hasattr(accelerator, "memory_stats") else cuda
    api.empty_cache()
    api.reset_peak_memory_stats()
    api.reset_accumulated_memory_stats()
    found["reset"] = [api.memory_allocated(), api.max_memory_allocated(), api.memory_reserved()]
    found["total"] = api.memory_stats()["allocated_bytes.all.allocated"]
    found["unused"] = [cuda.memory_allocated(1), torch._C._cuda_hasPrimaryContext(1)]
    storage = torch.UntypedStorage(10 * MIB, device="cuda")
    storage.resize_(20 * MIB)
    found["storage"] = cuda.memory_allocated()
    with warnings.catch_warnings(record=True) as heard:
        cuda.memory._record_memory_history()
    found["history"] = [str(it.message) for it in heard]
    found["ipc"] = refusal(lambda: kept.untyped_storage()._share_cuda_())
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        block(3)
    found["profiled"] = max(event.device_memory_usage for event in profile.events())
    found["others"] = [
        refusal(lambda: cuda.MemPool()),
        refusal(lambda: cuda.change_current_allocator(cuda.memory._get_current_allocator())),
    ]
    return found


def keys_of_pytorch():
    block(1)
    return {"keys": list(torch.cuda.memory_stats())}


def out_of_memory():
    vramscope.start("out_of_memory.vram")
    vramscope.install(limit="256MiB")
    loading = nn.Linear(4096, 4096, device="cuda")
    found = {"limit": refusal(lambda: block(230)), "after": block(100).data_ptr()}
    vramscope.step()
    found["reserved"], found["card"] = torch.cuda.memory_reserved(), torch.cuda.mem_get_info()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.125)
    found["fraction"] = refusal(lambda: block(100))
    torch.cuda.set_per_process_memory_fraction(1.0)
    found["lifted"] = [refusal(lambda: block(100)), refusal(lambda: block(230))[0]]
    # Only a search at the OOM can have labelled it.
    del loading
    vramscope.stop()
    return {**found, "stats": torch.cuda.memory_stats()}


def pressure():
    vramscope.install()
    cache, calls = [block(600)], []
    observed = []
    torch._C._cuda_attach_out_of_memory_observer(lambda *details: observed.append(details))
    vramscope.on_pressure(lambda *_: block(900))
    refused = refusal(lambda: block(600))
    vramscope.on_pressure(lambda *details: (calls.append(details), cache.clear()))
    return {
        "refused": refused,
        "then": refusal(lambda: block(600)),
        "calls": calls,
        "observed": observed,
    }


def copy_bytes(target, source):
    """Not through PyTorch, for which a dry run may answer without reading the device."""
    words = map(ctypes.c_size_t, (target.data_ptr(), source.data_ptr(), source.nbytes))
    by_address = 4
    assert ctypes.CDLL(None).cudaMemcpy(*words, by_address) == 0


def two_devices():
    vramscope.install()
    # The largest copy of floats that a dry run carries out.
    sent, back = torch.arange(MIB / 4), torch.zeros(MIB // 4)
    first = torch.empty_like(sent, device="cuda")
    copy_bytes(first, sent)
    second = first.to("cuda:1")
    torch.cuda.synchronize(0)
    copy_bytes(back, second)
    return {
        "intact": back.equal(sent),
        "allocated": [torch.cuda.memory_allocated(index) for index in range(2)],
        "violations": simulator("violations"),
    }


def too_late():
    kept = block(1)
    return {"refused": refusal(vramscope.install), "after": block(1).data_ptr() != kept.data_ptr()}


def inductor_graphs():
    vramscope.install()
    compiled = torch.compile(lambda it: it @ it, mode="reduce-overhead")
    shapes = [list(compiled(torch.ones(64, 64, device="cuda")).shape) for _ in range(4)]
    return {"shapes": shapes, "replays": simulator("calls", b"cudaGraphLaunch")}
