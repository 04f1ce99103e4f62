"""Phases, tags, resets and the settings that thin a capture."""

import asyncio
import copy
import inspect
import json
import os
import pickle
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import vramscope


def take(size):
    return torch.empty(size, dtype=torch.uint8)


def phase_rises(device):
    start = device["start_requested_bytes"]
    return {p["name"]: p["peak"]["requested_bytes"] - start for p in device["phases"]}


def test_a_phase_counts_what_it_enters_with_and_continues_its_peak(cpu, group):
    with vramscope.record():
        vramscope.mark("load")
        kept = take(1001)
        with vramscope.phase("step"):
            take(5000)
        vramscope.mark("idle")
        with vramscope.phase("step"), vramscope.phase("inner"):
            take(300)
    assert phase_rises(cpu()) == {"load": 1001, "step": 6001, "idle": 1001, "inner": 1301}
    assert cpu()["peak"]["phase"] == "step"
    assert group(kept.nbytes)["phases"] == ["load"]


def test_the_innermost_tag_wins_and_an_exception_closes_it(group):
    @vramscope.tag("decorated")
    def decorated():
        return take(1004)

    with vramscope.record():
        with vramscope.tag("outer"):
            with pytest.raises(KeyError), vramscope.tag("inner"):
                kept = [take(1001)]
                raise KeyError
            kept += [take(1002), decorated()]
        kept.append(take(1003))
    tags = [group(size)["tag"] for size in (1001, 1002, 1003, 1004)]
    assert tags == ["inner", "outer", None, "decorated"]


def test_tags_and_modules_are_per_thread(group):
    kept = []

    class Spawner(torch.nn.Module):
        def forward(self):
            thread = threading.Thread(target=lambda: kept.append(take(1001)))
            thread.start()
            thread.join()
            kept.append(take(1002))

    with vramscope.record(), vramscope.tag("main"):
        Spawner()()
    assert (group(1001)["tag"], group(1001)["module"]) == (None, None)
    assert (group(1002)["tag"], group(1002)["module"]) == ("main", "Spawner")


def test_views_share_a_tensor_tag_and_the_first_is_kept(group):
    earlier = take(100_003)
    with vramscope.record():
        cache, pair = take(1001), {"kv": [take(1002)]}
        assert vramscope.tag_tensor(cache[500:], "kv cache").nbytes == 501
        vramscope.tag_tensor(cache, "second")
        vramscope.tag_tensor(pair, "pair")
        vramscope.tag_tensor(earlier, "earlier")
        del cache
        reused = take(1001)
    tags = [group(size)["tensor_tag"] for size in (reused.nbytes, 1002, 100_003)]
    assert tags == [None, "pair", "earlier"]
    at_peak = vramscope.report()["devices"][0]["peak"]["groups"]
    assert [g["tensor_tag"] for g in at_peak if g["bytes"] == 1001] == ["kv cache"]


def test_a_reset_begins_new_peaks_and_totals_and_keeps_what_is_alive(cpu, report_of):
    with vramscope.record():
        base = cpu()["start_requested_bytes"]
        vramscope.mark("first")
        kept = take(1000)
        take(90_000)
        vramscope.mark("second")
        vramscope.reset()
        take(500)
    latest, first = cpu(), cpu(report_of("run.vram", "--since-reset", "0"))
    assert latest["start_requested_bytes"] == base + kept.nbytes
    assert phase_rises(latest) == {"second": 500}
    assert latest["totals"]["allocated_count"] == 1
    assert first["peak_requested_bytes"] == base + 91_000
    assert first["totals"]["allocated_count"] == 2


def test_small_allocations_are_counted_but_not_listed(cpu):
    with vramscope.record(min_size="1KiB"):
        before = cpu()["end"]
        kept = [take(1023), take(1023), take(1024)]
    end = cpu()["end"]
    assert end["requested_bytes"] - before["requested_bytes"] == sum(t.nbytes for t in kept)
    assert end["unlisted_bytes"] - before["unlisted_bytes"] == 2046
    assert cpu()["totals"]["allocated_count"] == 3
    assert [origin["total_bytes"] for origin in cpu()["origins"]] == [1024]


def test_without_stacks_modules_and_tags_remain(group):
    layer, data = torch.nn.Linear(3, 251), torch.ones(3)
    with vramscope.record(stacks=False), vramscope.tag("t"):
        kept = layer(data)
    found = group(kept.nbytes)
    assert (found["stack"], found["module"], found["tag"]) == (None, "Linear", "t")


def test_stacks_are_limited_each_second_and_totals_are_not(cpu):
    with vramscope.record(max_stacks_per_s=5):
        for _ in range(2000):
            take(8)
    seconds = int(vramscope.report()["source"]["duration_s"]) + 1
    assert 5 <= sum(o["count"] for o in cpu()["origins"] if o["stack"]) <= 5 * seconds
    assert cpu()["totals"]["allocated_count"] == 2000


def test_a_report_can_be_had_at_any_time_and_written(group, report_of):
    with vramscope.record():
        kept = take(1001)
        midway = vramscope.report("vram.json")
        assert vramscope.active()
    assert not vramscope.active()
    assert group(kept.nbytes, midway)["count"] == 1
    assert (midway["source"]["complete"], midway["warnings"]) == (True, [])
    assert json.loads(Path("vram.json").read_text()) == midway
    assert "test_marks.py" in Path("vram.md").read_text()
    assert vramscope.report() == report_of("run.vram")


def test_marks_do_nothing_while_nothing_records(python):
    done = python("""
        import sys, vramscope
        vramscope.mark("a"); vramscope.reset(); vramscope.stop()
        vramscope.name_models({"a": object()}); vramscope.tag_tensor(None, "a")
        with vramscope.phase("a"), vramscope.tag("b"):
            print(vramscope.active(), vramscope.report("vram.json")["devices"])
        print("torch" in sys.modules)
    """)
    assert (done.stdout, done.stderr) == ("False []\nFalse\n", "")
    assert os.listdir() == ["train.py"]


def test_any_name_is_taken_as_text(cpu):
    with vramscope.record():
        vramscope.mark(7)
        vramscope.mark("lone \ud800 相")
    assert [phase["name"] for phase in cpu()["phases"]] == ["7", "lone \\ud800 相"]


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"min_size": -1}, ValueError, "min_size must not be negative"),
        ({"min_size": "lots"}, ValueError, "is not a size"),
        ({"path": "nowhere/run.vram"}, FileNotFoundError, "nowhere/run.vram"),
        ({"path": "notes.txt"}, FileExistsError, "is not a capture"),
    ],
)
def test_bad_settings_are_refused_and_nothing_starts(settings, error, words):
    Path("notes.txt").write_text("my notes")
    with pytest.raises(error, match=words):
        vramscope.start(**settings)
    assert not vramscope.active()
    assert Path("notes.txt").read_text() == "my notes"


def test_a_second_start_is_refused_and_the_first_goes_on():
    with vramscope.record():
        with pytest.raises(RuntimeError, match="recording already"):
            vramscope.start("other.vram")
        assert vramscope.active()


def test_a_report_with_no_capture_to_read_says_why():
    with vramscope.record():
        pass
    os.remove("run.vram")
    report = vramscope.report("vram.json")
    assert (report["devices"], os.listdir()) == ([], [])
    assert "run.vram" in report["warnings"][0]


def test_the_calls_break_no_compiled_graph():
    @torch.compile(backend="eager", fullgraph=True)
    def double(data):
        vramscope.mark("inside")
        with vramscope.phase("inside"), vramscope.tag("inside"):
            return vramscope.tag_tensor(data * (2 if vramscope.active() else 3), "result")

    with vramscope.record():
        assert double(torch.ones(1)).item() == 2


def test_a_decorator_tags_a_generator_or_a_task_only_while_it_runs(group):
    kept = []

    @vramscope.tag("generator")
    def generator():
        try:
            kept.append(take((yield take(1001))))
            yield
        finally:
            kept.append(take(1003))

    async def task(size):
        await asyncio.sleep(0)
        return take(size)

    @vramscope.tag("stream")
    async def stream():
        yield await task(1007)

    async def serve():
        tasks = [vramscope.tag(f"task {size}")(task) for size in (1005, 1006)]
        assert all(map(inspect.iscoroutinefunction, tasks))
        kept.extend(await asyncio.gather(tasks[0](1005), tasks[1](1006)))
        async for made in stream():
            kept.extend([made, take(1008)])

    with vramscope.record():
        running = generator()
        yielded = weakref.ref(next(running))
        assert yielded() is None
        kept.append(take(1004))
        running.send(1002)
        running.close()
        asyncio.run(serve())
    tags = [group(size)["tag"] for size in range(1002, 1009)]
    assert tags == ["generator", "generator", None, "task 1005", "task 1006", "stream", None]


def test_the_tensors_of_a_cache_object_are_tagged_and_not_its_model(group):
    with vramscope.record():
        model = torch.nn.Linear(251, 1, bias=False)
        cache = SimpleNamespace(model=model, layers=[SimpleNamespace(keys=take(1001))])
        vramscope.tag_tensor(cache, "kv cache")
    assert (group(1001)["tensor_tag"], group(1004)["tensor_tag"]) == ("kv cache", None)


def test_a_watched_model_is_saved_and_copied_as_if_it_were_not():
    model = torch.nn.Linear(2, 2)
    model.register_forward_hook(print)
    plain = pickle.loads(pickle.dumps(model))
    with vramscope.record():
        vramscope.watch_steps(model)
        saved = pickle.dumps(model)
        for one in (model, copy.deepcopy(model), pickle.loads(saved)):
            one(torch.ones(2))
    assert b"vramscope" not in saved and len(vramscope.report()["steps"]) == 1
    assert pickle.loads(saved)._forward_hooks == plain._forward_hooks
    assert vars(model._forward_hooks) == {}


def test_a_mark_with_the_wrong_kind_of_argument_warns():
    with vramscope.record():
        vramscope.watch_steps(take)
        vramscope.name_models([torch.nn.ReLU()])
    assert vramscope.report()["warnings"] == [
        "watch_steps() needs a module, and was given a function.",
        "name_models() needs a dict, and was given a list.",
    ]
