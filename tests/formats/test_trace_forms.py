"""Small profiler traces, one for each thing that real ones do."""

import json

import pytest


def memory(ts, size, address=None, total=None, reserved=None, tid=1, pid=1, device=0, oom=False):
    args = {"Bytes": size, "Device Type": 1, "Device Id": device, "Addr": address}
    args |= {"Total Allocated": total, "Total Reserved": reserved}
    args = {key: value for key, value in args.items() if value is not None}
    name = "[OutOfMemory]" if oom else "[memory]"
    return {"ph": "i", "name": name, "pid": pid, "tid": tid, "ts": ts, "args": args}


def span(name, ts, dur, cat="cpu_op", tid=1, args=None):
    times = {"ts": ts, "dur": dur, "args": args or {}}
    return {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": tid, **times}


def node(sequence, forward_thread=0):
    return {"Sequence number": sequence, "Fwd thread id": forward_thread}


@pytest.fixture
def read(report_of, tmp_path):
    def report(events, bare=False):
        path = tmp_path / "trace.json"
        path.write_text(json.dumps(events if bare else {"traceEvents": events}))
        return report_of(path)

    return report


@pytest.mark.parametrize("bare", [False, True])
def test_unsorted_events_with_a_start_and_reserved_totals(bare, read):
    events = [
        memory(4, 50, 3, total=750, reserved=1024),
        memory(3, -200, 2, total=700, reserved=4096),
        memory(2, 200, 2, total=900, reserved=4096),
        memory(1, -300, 1, total=700, reserved=2048),
    ]
    report = read(events, bare)
    (gpu,) = report["devices"]
    assert (gpu["peak_allocated_bytes"], gpu["peak_reserved_bytes"]) == (1000, 4096)
    assert [(it["bytes"], it["preexisting"]) for it in gpu["peak"]["groups"]] == [(300, 1)]
    assert (gpu["end"]["allocated_bytes"], gpu["end"]["reserved_bytes"]) == (750, 1024)
    assert not any("no event" in warning for warning in report["warnings"])


def test_totals_win_over_events_that_are_missing(read):
    events = [memory(1, 100, 1, 100), memory(2, 400, 2, 500), memory(3, 10, 3, 110)]
    report = read([*events, memory(4, 20, 4, 180), memory(5, 30, 4, 190)])
    (gpu,) = report["devices"]
    assert (gpu["peak_allocated_bytes"], gpu["end"]["allocated_bytes"]) == (500, 190)
    assert gpu["end"]["unlisted_bytes"] == 50
    assert any("by up to 400 B with no event" in warning for warning in report["warnings"])


def test_without_totals_the_start_is_the_least_that_the_frees_allow(read):
    report = read([memory(1, 100), memory(2, -400), memory(3, 50)])
    assert report["devices"][0]["peak_allocated_bytes"] == 400
    assert "unknown" in report["warnings"][0] and "300 B" in report["warnings"][0]


def test_devices_and_processes_keep_their_own_books(read):
    events = [memory(1, 10, 1, 10), memory(2, 20, 1, 20, device=3), memory(3, 30, 1, 30, pid=2)]
    peaks = {it["id"]: it["peak_allocated_bytes"] for it in read(events)["devices"]}
    assert peaks == {"cuda:0": 10, "cuda:3": 20, "cuda:0 (process 2)": 30}


def test_an_oom_has_the_totals_of_its_instant(read):
    events = [memory(1, 10, 1, 10, 2048), memory(2, 5000, None, 10, 512, oom=True)]
    (oom,) = read(events)["devices"][0]["ooms"]
    assert (oom["request_bytes"], oom["moment"]["reserved_bytes"]) == (5000, 512)


@pytest.mark.parametrize(("has_flow", "module"), [(True, "First"), (False, None)])
def test_a_flow_tells_apart_two_threads_with_one_sequence_number(has_flow, module, read):
    flow = {"cat": "fwdbwd", "name": "fwdbwd", "id": 9, "pid": 1}
    flows = [{**flow, "ph": "s", "tid": 1, "ts": 2}, {**flow, "ph": "f", "tid": 3, "ts": 21}]
    events = [
        span("nn.Module: First_0", 1, 5, "python_function"),
        span("aten::mm", 2, 2, args=node(7)),
        span("nn.Module: Second_0", 10, 5, "python_function", tid=2),
        span("aten::mm", 11, 2, tid=2, args=node(7)),
        span("autograd::engine::evaluate_function: MmBackward0", 20, 9, tid=3, args=node(7, 1)),
        span("MmBackward0", 21, 3, tid=3, args=node(7, 1)),
        span("aten::other_thread", 25, 3),
        memory(26, 64, 1, 64, tid=3),
    ]
    (group,) = read(events + flows * has_flow)["devices"][0]["peak"]["groups"]
    assert (group["module"], group["operation"]) == (module, "MmBackward0")


def test_an_old_trace_has_stacks_on_operators_and_threads_as_text(read):
    stack = "/v/site-packages/torch/nn/functional.py(9): relu;/my (copy)/a.py(12): main"
    events = [
        span("encode", 0, 5, "Operator", "1"),
        span("decode", 5, 5, "Operator", "1"),
        span("aten::add", 1, 4, "Operator", "1"),
        span("aten::relu", 5, 2, "Operator", "1", {"Call stack": stack}),
        memory(5, 64, 1, 64),
    ]
    peak = read(events)["devices"][0]["peak"]
    (group,) = peak["groups"]
    assert (group["operation"], group["where"]) == ("aten::relu", "/my (copy)/a.py:12 in main")
    assert peak["phase"] == "decode"


DEEP = [span("a.py(1): f", n, 40_000 - 2 * n, "python_function") for n in range(17_000)]


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([memory(1, "many")], "no valid `Bytes`"),
        ([memory(-1, 1)], "no valid `ts`"),
        ([memory(1, 1, 1, -5)], "no valid `Total Allocated`"),
        ([memory(1, -(2**63)), memory(2, -(2**63))], "more than any machine has"),
        ([memory(1, 1), 7], "expected an event"),
        ([memory(1, 1, device=n) for n in range(1025)], "limit of 1024 devices"),
        ([*DEEP, memory(20_000, 1, 1)], "limit of 16384 frames"),
    ],
)
def test_damage_is_named_in_one_line(events, cause, vramscope, tmp_path):
    (tmp_path / "bad.json").write_text(json.dumps({"traceEvents": events}))
    done = vramscope("report", tmp_path / "bad.json", check=False)
    assert done.returncode != 0 and cause in done.stderr and done.stderr.count("\n") == 1


def test_windows_paths_that_old_versions_left_unescaped(report_of, tmp_path):
    place = r"C:\users\me\new\train.py"
    events = [span("PLACE(7): step", 0, 9, cat="python_function"), memory(1, 512, 1)]
    text = json.dumps({"traceEvents": events}, indent=1).replace("PLACE", place)
    (tmp_path / "trace.json").write_text(text)
    (group,) = report_of(tmp_path / "trace.json")["devices"][0]["peak"]["groups"]
    assert group["where"] == f"{place}:7 in step"


def test_a_replay_counts_what_was_there_before_the_trace(vramscope, tmp_path):
    events = [memory(1, 512, 1, total=(90 << 20) + 512), memory(2, -512, 1, total=90 << 20)]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    flags = ["--limit", "20MiB", "--format", "json"]
    answer = json.loads(vramscope("replay", tmp_path / "trace.json", *flags).stdout)
    assert (answer["fits"], answer["peak_requested_bytes"]) == (False, (90 << 20) + 512)
