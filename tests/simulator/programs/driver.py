"""The driver's interface through ctypes, for scenarios that need no torch."""

import ctypes
from ctypes import byref, c_int, c_size_t

UNIT = 2 << 20
NOT_READY = 600
NONE, READ, READ_WRITE = 0, 1, 3
GLOBAL, THREAD_LOCAL, RELAXED = 0, 1, 2
BLOCKING, NON_BLOCKING = 0, 1

_library = ctypes.CDLL(None)


def call(name, *arguments, returns=c_int):
    function = getattr(_library, name)
    function.restype = returns
    return function(*(c_size_t(each) if isinstance(each, int) else each for each in arguments))


def do(name, *arguments):
    status = call(name, *arguments)
    assert status == 0, f"{name} gave {status}"


def make(name, *arguments):
    """Calls a function whose first parameter takes the result."""
    result = c_size_t()
    do(name, byref(result), *arguments)
    return result.value


def control(name, *arguments):
    return call(f"vramscope_sim_{name}", *arguments, returns=ctypes.c_uint64)


def violations():
    indices = range(control("violations"))
    return [call("vramscope_sim_violation", at, returns=ctypes.c_char_p).decode() for at in indices]


def start(device=0):
    do("cuInit", 0)
    do("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", device))


def properties(device=0, kind=1):
    return (c_int * 8)(kind, 0, 1, device)


def access(rights, device=0):
    return (c_int * 3)(1, device, rights)


def reserve(size=UNIT):
    return make("cuMemAddressReserve", size, 0, 0, 0)


def chunk(size=UNIT):
    return make("cuMemCreate", size, properties(), 0)


def mapped(handle=None, rights=READ_WRITE):
    address = reserve()
    do("cuMemMap", address, UNIT, 0, handle or chunk(), 0)
    if rights is not None:
        do("cuMemSetAccess", address, UNIT, access(rights), 1)
    return address


def stream(flags=NON_BLOCKING):
    return make("cuStreamCreate", flags)


def event(on):
    made = make("cuEventCreate", 0)
    do("cuEventRecord", made, on)
    return made


def fill(address, byte, on=0):
    do("cuMemsetD8Async", address, byte, 8, on)


def copy(to, source, on=0):
    do("cuMemcpyAsync", to, source, 8, on)


def peek(address):
    """What is there now, without a word to the driver."""
    return ctypes.string_at(address, 1)[0]


def capture(mode=GLOBAL, flags=NON_BLOCKING):
    origin = stream(flags)
    do("cuStreamBeginCapture_v2", origin, mode)
    return origin


def end_capture(origin):
    return call("cuStreamEndCapture", origin, byref(c_size_t()))


def executable(origin):
    graph = c_size_t()
    do("cuStreamEndCapture", origin, byref(graph))
    return make("cuGraphInstantiateWithFlags", graph.value, 0)
