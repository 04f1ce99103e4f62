"""Stacks read in place, against the interpreter's own account."""

import gc
import threading
import traceback

import torch

import vramscope


def allocate(size):
    """A tensor, and the stack at the line that made it."""
    return torch.empty(size, dtype=torch.uint8), traceback.extract_stack()


def assert_exact(group, tensor, expected):
    report = vramscope.report()
    stack = report["stacks"][group(tensor.nbytes, report)["stack"]]
    assert stack == [f"{f.filename}:{f.lineno} in {f.name}" for f in reversed(expected)]


def test_through_generators_constructors_coroutines_and_calls_from_c(group):
    class Holder:
        def __init__(self, size):
            self.made = allocate(size)

    def generate():
        # Often enough for the interpreter to specialise the call of the constructor.
        for size in range(1001, 1101):
            yield Holder(size).made

    async def coroutine():
        return sorted(map(allocate, [2001]))[0]

    def größe():
        return allocate(2002)

    with vramscope.record():
        made = [list(generate())[-1], größe()]
        try:
            coroutine().send(None)
        except StopIteration as stop:
            made.append(stop.value)
    for tensor, expected in made:
        assert_exact(group, tensor, expected)


def test_a_thousand_stacks_of_the_same_frames_are_told_apart(cpu):
    def descend(path):
        if path == 1:
            return allocate(size)
        if path & 1:
            return descend(path >> 1)
        return descend(path // 2)

    made = []
    with vramscope.record():
        # The second time round, each stack is known already.
        for size in range(1, 2049):
            made.append(descend((size - 1) % 1024 + 1))
    report = vramscope.report()
    found = {it["bytes"]: report["stacks"][it["stack"]] for it in cpu(report)["end"]["groups"]}
    assert found == {
        2 * tensor.nbytes + 1024: [f"{f.filename}:{f.lineno} in {f.name}" for f in reversed(stack)]
        for tensor, stack in made[:1024]
    }


def test_in_deep_recursion(group):
    def descend(depth):
        return descend(depth - 1) if depth else allocate(1001)

    with vramscope.record():
        made = descend(700)
    assert_exact(group, *made)


def test_code_that_is_freed_does_not_lend_its_name_to_the_next(cpu):
    addresses = set()
    with vramscope.record():
        for size in range(1000, 1050):
            code = compile(f"torch.empty({size}, dtype=torch.uint8)", f"cell{size}.py", "eval")
            addresses.add(id(code))
            eval(code)
            del code
    assert len(addresses) < 50
    found = {origin["max_bytes"]: origin["where"] for origin in cpu()["origins"]}
    assert found == {size: f"cell{size}.py:1 in <module>" for size in range(1000, 1050)}


def test_eight_threads_each_get_their_own_stack_and_tag(cpu):
    def work(size):
        with vramscope.tag(str(size)):
            for _ in range(20_000):
                torch.empty(size, dtype=torch.uint8)

    threads = [threading.Thread(target=work, args=(size,)) for size in range(1, 9)]
    gc.collect()
    with vramscope.record():
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    device = cpu()
    found = {o["tag"]: (o["total_bytes"], o["freed"], o["where"][-7:]) for o in device["origins"]}
    assert found == {str(size): (size * 20_000, 20_000, "in work") for size in range(1, 9)}
    assert device["end_requested_bytes"] == device["start_requested_bytes"]
