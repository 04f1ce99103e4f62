"""Breaks each rule of the driver, and keeps it. Usage: rule_scenarios.py, which prints what every
scenario returned and its violations. Each has a process of its own."""

import ctypes
import json
import os
import threading
from ctypes import byref, c_double, c_int, c_size_t

import driver as cu
from driver import UNIT, call, control, copy, do, event, fill, make, mapped, peek, stream

SCENARIOS = {}


def scenario(function=None, **settings):
    if function is None:
        return lambda function: scenario(function, **settings)
    SCENARIOS[function.__name__] = (function, settings)
    return function


def in_thread(action):
    results = []
    thread = threading.Thread(target=lambda: results.append(action()))
    thread.start()
    thread.join()
    return results[0]


def out():
    return byref(c_size_t())


@scenario
def bad_arguments():
    free, used, released = cu.reserve(2 * UNIT), mapped(), cu.chunk()
    handle, double = cu.chunk(), cu.chunk(2 * UNIT)
    do("cuMemRelease", released)
    statuses = [
        call("cuMemCreate", out(), UNIT + 4096, cu.properties(), 0),
        call("cuMemCreate", out(), UNIT, cu.properties(kind=0), 0),
        call("cuMemCreate", out(), UNIT, cu.properties(), 1),
        call("cuMemAddressReserve", out(), UNIT, 3, 0, 0),
        call("cuMemMap", free + 4096, UNIT, 0, handle, 0),
        call("cuMemMap", free, UNIT, UNIT, double, 0),
        call("cuMemMap", free, UNIT, 0, double, 0),
        call("cuMemMap", free + UNIT, 2 * UNIT, 0, double, 0),
        call("cuMemMap", used, UNIT, 0, handle, 0),
        call("cuMemMap", free, UNIT, 0, released, 0),
        call("cuMemSetAccess", free, UNIT, cu.access(cu.READ), 1),
        call("cuMemSetAccess", used, UNIT, cu.access(2), 1),
        call("cuMemUnmap", used, UNIT // 2),
        call("cuMemAddressFree", free, UNIT),
        call("cuMemAddressFree", used, UNIT),
        call("cuMemFree_v2", used),
        call("cuMemsetD32_v2", used + 2, 0, 1),
    ]
    return sorted(set(statuses))


@scenario
def no_context():
    own, address = stream(), mapped()
    do("cuCtxPopCurrent_v2", out())
    return [
        call("cuMemAlloc_v2", out(), 8),
        call("cuMemGetInfo_v2", out(), out()),
        call("cuStreamQuery", own),
        call("cuMemsetD8Async", address, 1, 8, own),
    ]


@scenario
def access_rights():
    good, closed, readable = mapped(), mapped(rights=None), mapped(rights=cu.READ)
    revoked, remapped = mapped(), mapped()
    do("cuMemSetAccess", revoked, UNIT, cu.access(cu.NONE), 1)
    do("cuMemUnmap", remapped, UNIT)
    do("cuMemMap", remapped, UNIT, 0, cu.chunk(), 0)
    places = [good, readable, closed, revoked, remapped, cu.reserve()]
    return {
        "read": [call("cuMemcpyDtoD_v2", good + 8, each, 8) for each in places],
        "write": [call("cuMemsetD8_v2", each, 1, 8) for each in places],
    }


@scenario
def another_device():
    address, first = mapped(), make("cuEventCreate", 0)
    cu.start(1)
    own = mapped(rights=None)
    do("cuMemSetAccess", own, UNIT, cu.access(cu.READ_WRITE, 1), 1)
    facts = {
        "fill": call("cuMemsetD8_v2", address, 1, 8),
        "peer_copy": call("cuMemcpyPeer", own, 0, address, 0, 8),
        "event": call("cuEventRecord", first, stream()),
    }
    do("cuMemSetAccess", address, UNIT, cu.access(cu.READ_WRITE, 1), 1)
    return {**facts, "granted": call("cuMemsetD8_v2", address, 1, 8)}


@scenario
def aliases():
    handle = cu.chunk()
    first, second = mapped(handle), mapped(handle)
    fill(first, 7)
    do("cuCtxSynchronize")
    seen = [peek(second)]
    do("cuMemUnmap", first, UNIT)
    do("cuMemUnmap", second, UNIT)
    do("cuMemMap", first, UNIT, 0, cu.chunk(), 0)
    do("cuMemSetAccess", first, UNIT, cu.access(cu.READ), 1)
    return [*seen, peek(mapped(handle)), peek(first)]


@scenario
def late_work():
    address, own, seen = mapped(), stream(), {}
    fill(address, 1, own)
    marker = event(own)
    fill(address, 2, own)
    do("cuStreamSynchronize", stream())
    seen["event"] = [[call("cuEventQuery", marker), peek(address)] for _ in range(4)]
    seen["stream"] = [[call("cuStreamQuery", own), peek(address)] for _ in range(4)]
    fill(address, 3, own)
    do("cuStreamDestroy_v2", own)
    do("cuCtxSynchronize")
    return {**seen, "destroyed": peek(address)}


@scenario
def host_memory():
    own, pinned, device = stream(), make("cuMemHostAlloc", 8, 0), mapped()
    pageable, back = ctypes.create_string_buffer(b"\1", 8), ctypes.create_string_buffer(8)
    ctypes.memset(pinned, 1, 8)
    copy(device, pageable, own)
    copy(device + 8, pinned, own)
    for source in (pageable, pinned):
        ctypes.memset(source, 2, 8)
    copy(back, device, own)
    return {"pageable": peek(back), "pinned": peek(device + 8)}


@scenario
def host_function():
    address, own, seen = mapped(), stream(), []
    function = ctypes.CFUNCTYPE(None, c_size_t)(lambda _: seen.append(peek(address)))
    fill(address, 1, own)
    do("cuLaunchHostFunc", own, function, 0)
    fill(address, 2, own)
    do("cuStreamSynchronize", own)
    return seen


def reuse(first, second, order=lambda: None, is_aliased=False):
    """`second` fills a block that `first` was told to copy. Returns what was copied."""
    handle = cu.chunk()
    block, result = mapped(handle), mapped()
    fill(block, 1, first)
    do("cuCtxSynchronize")
    copy(result, block, first)
    order()
    fill(mapped(handle) if is_aliased else block, 2, second)
    do("cuStreamSynchronize", second)
    do("cuCtxSynchronize")
    return peek(result)


@scenario
def early_reuse():
    return [reuse(stream(), stream()), reuse(stream(), 0), reuse(0, stream(), is_aliased=True)]


@scenario
def ordered_reuse():
    first, second, blocking = stream(), stream(), stream(cu.BLOCKING)
    shared, copies = mapped(), mapped()
    copy(copies, shared, first)
    copy(copies + 8, shared, second)
    return [
        reuse(first, first),
        reuse(first, second, lambda: do("cuStreamWaitEvent", second, event(first), 0)),
        reuse(first, second, lambda: do("cuEventSynchronize", event(first))),
        reuse(blocking, 0),
        reuse(0, blocking),
    ]


@scenario
def early_unmap():
    address, result, own = mapped(), mapped(), stream()
    fill(address, 1, own)
    do("cuStreamSynchronize", own)
    copy(result, address, own)
    do("cuMemUnmap", address, UNIT)
    do("cuStreamSynchronize", own)
    return peek(result)


@scenario
def frees_that_wait():
    own, results = stream(), mapped()
    blocks = [
        (make("cuMemAlloc_v2", 8), "cuMemFree_v2"),
        (make("cuMemHostAlloc", 8, 0), "cuMemFreeHost"),
        (make("cuMemAllocAsync", 8, own), "cuMemFreeAsync"),
    ]
    for at, (block, free) in enumerate(blocks):
        fill(block, 5, own)
        copy(results + 8 * at, block, own)
        do(free, block, own)
    return [peek(results + 8 * at) for at in range(3)]


@scenario
def capture_modes():
    """For each mode of a capture and of a thread: may its own thread allocate, and another?"""

    def allocate(mode):
        cu.start()
        do("cuThreadExchangeStreamCaptureMode", byref(c_int(mode)))
        return call("cuMemAlloc_v2", out(), 8)

    def attempt(capture_mode, action):
        origin = cu.capture(capture_mode)
        return [action(), cu.end_capture(origin)]

    modes = [cu.GLOBAL, cu.THREAD_LOCAL, cu.RELAXED]
    return {
        "own": [[attempt(of, lambda m=m: allocate(m)) for m in modes] for of in modes],
        "other": [
            [attempt(of, lambda m=m: in_thread(lambda: allocate(m))) for m in modes] for of in modes
        ],
    }


@scenario
def calls_in_capture():
    other, block, pinned = stream(), make("cuMemAlloc_v2", 8), make("cuMemHostAlloc", 8, 0)
    earlier, address = event(other), mapped()

    def attempt(action, mode=cu.GLOBAL, flags=cu.NON_BLOCKING):
        origin = cu.capture(mode, flags)
        return [action(origin), cu.end_capture(origin)]

    def fork(origin):
        do("cuStreamWaitEvent", other, event(origin), 0)
        return call("cuMemsetD8Async", address, 1, 8, other)

    def fork_and_join(origin):
        return fork(origin) or call("cuStreamWaitEvent", origin, event(other), 0)

    unsafe = [
        ("cuMemFree_v2", block),
        ("cuMemHostAlloc", out(), 8, 0),
        ("cuMemFreeHost", pinned),
        ("cuEventQuery", earlier),
        ("cuEventSynchronize", earlier),
        ("cuStreamQuery", other),
        ("cuStreamSynchronize", other),
    ]
    foreign = cu.capture()
    return {
        "wrong_thread": in_thread(lambda: cu.end_capture(foreign)),
        "unsafe": [attempt(lambda _, each=each: call(*each)) for each in unsafe],
        "device_sync": attempt(lambda _: call("cuCtxSynchronize"), cu.RELAXED),
        "own_query": attempt(lambda origin: call("cuStreamQuery", origin), cu.RELAXED),
        "captured_event": attempt(lambda origin: call("cuEventQuery", event(origin)), cu.RELAXED),
        "legacy": attempt(lambda _: call("cuMemsetD8_v2", address, 1, 8), flags=cu.BLOCKING),
        "unjoined": attempt(fork),
        "joined": attempt(fork_and_join),
        "mapping": attempt(lambda _: mapped() and 0),
    }


@scenario
def replay():
    source, result, origin = mapped(), mapped(), cu.capture()
    fill(source, 4, origin)
    copy(result, source, origin)
    graph = cu.executable(origin)
    do("cuCtxSynchronize")
    seen = [peek(result)]
    do("cuGraphLaunch", graph, origin)
    seen.append(peek(result))
    do("cuCtxSynchronize")
    seen += [peek(result), control("violations")]
    do("cuMemUnmap", source, UNIT)
    do("cuGraphLaunch", graph, origin)
    do("cuCtxSynchronize")
    return seen


@scenario
def failures():
    def create():
        return call("cuMemCreate", out(), UNIT, cu.properties(), 0)

    def at_rate(seed):
        control("fail_rate", b"cuMem*", c_double(0.25), seed, 999)
        statuses = [call("cuMemGetInfo_v2", out(), out()) for _ in range(400)]
        return {"statuses": statuses, "failed": control("stop_failing")}

    control("fail_nth", b"cuMemCreate", 2, 2)
    facts = {"nth": [create() for _ in range(4)], "chunks": control("live", b"chunks")}
    control("fail_nth", b"cudaMalloc", 1, 2)
    facts["runtime"] = [call("cudaMalloc", out(), 8), call("cudaGetLastError")]
    control("fail_nth", b"nvmlInit", 1, 9)
    facts["nvml"] = [call("nvmlInit_v2"), call("nvmlInit_v2")]
    facts["failed"] = control("stop_failing")
    facts["rates"] = [at_rate(seed) for seed in (1, 1, 2)]
    names = [b"cuMemCreate", b"cuMemGetInfo", b"cuMem*", b"cuMemMap"]
    return {**facts, "calls": [control("calls", name) for name in names], "after": create()}


@scenario
def live_objects():
    kinds = b"chunks mappings reservations allocations pinned events streams".split()
    before = [control("live", kind) for kind in kinds]
    mapped(), make("cuMemAlloc_v2", 8), make("cuMemHostAlloc", 8, 0), event(stream())
    return [before, [control("live", kind) for kind in kinds]]


@scenario(OTHERS=str(100 * UNIT))
def others():
    def look():
        free, memory, count = c_size_t(), (c_size_t * 3)(), c_int(2)
        processes = (c_size_t * 6)()
        do("cuMemGetInfo_v2", byref(free), out())
        do("nvmlDeviceGetMemoryInfo", 1, memory)
        do("nvmlDeviceGetComputeRunningProcesses_v3", 1, byref(count), processes)
        held = processes[1::3][: count.value]
        return [size // UNIT for size in (free.value, memory[1], *held)]

    cu.chunk()
    facts = {"set": look(), "too_much": call("vramscope_sim_set_others", 0, 512 * UNIT)}
    do("vramscope_sim_set_others", 0, 511 * UNIT)
    facts["full"] = [*look(), call("cuMemAlloc_v2", out(), 8)]
    do("vramscope_sim_set_others", 0, 0)
    return {**facts, "gone": look()}


@scenario(NO_VIRTUAL_MEMORY="1")
def no_virtual_memory():
    supported = make("cuDeviceGetAttribute", 102, 0)
    return [supported, call("cuMemAddressReserve", out(), UNIT, 0, 0, 0)]


def run(function, settings):
    os.environ.update({f"VRAMSCOPE_SIM_{name}": value for name, value in settings.items()})
    try:
        cu.start()
        return {"result": function(), "violations": cu.violations()}
    except AssertionError as error:
        return {"result": str(error), "violations": cu.violations()}


if __name__ == "__main__":
    for name, job in SCENARIOS.items():
        if (child := os.fork()) == 0:
            print(json.dumps([name, run(*job)]), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
