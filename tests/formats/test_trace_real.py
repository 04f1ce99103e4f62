"""Profiler traces that PyTorch wrote: the public samples, and some made just now."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("trace_program.py")
LAYER_BYTES = 4096 * 256 * 4


def line_of(text):
    lines = PROGRAM.read_text().splitlines()
    return f"trace_program.py:{next(n for n, it in enumerate(lines, 1) if text in it)} "


def device_of(report, name):
    return next(device for device in report["devices"] if device["id"] == name)


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    subprocess.run([sys.executable, PROGRAM, folder], check=True, capture_output=True)
    return folder


@pytest.fixture
def converted_report(vramscope, report_of, tmp_path):
    def report(path):
        vramscope("convert", path, "-o", tmp_path / "converted.vram")
        found = report_of(path)
        assert report_of(tmp_path / "converted.vram") == found
        return found

    return report


def test_the_h100_sample(samples, converted_report):
    report = converted_report(samples / "traces" / "h100-bert-small.json.gz")
    gpu = device_of(report, "cuda:0")
    assert (gpu["peak_allocated_bytes"], gpu["peak_reserved_bytes"]) == (101_305_344, 121_634_816)
    assert (gpu["name"], gpu["capacity_bytes"]) == ("NVIDIA H100 80GB HBM3", 85_018_279_936)
    assert gpu["peak_requested_bytes"] is None and gpu["peak"]["heaps"] is None
    largest = gpu["peak"]["groups"][0]
    assert largest["module"] == "BertLMHeadModel.BertOnlyMLMHead.BertLMPredictionHead.Linear"
    assert largest["operation"] == "aten::linear"
    assert largest["where"].startswith("moca/") and largest["site"].startswith("transformers/")
    assert [step["duration_s"] for step in report["steps"]] == [pytest.approx(4426e-6, abs=1e-6)]
    assert [finding["cause"] for finding in report["findings"]] == ["before_recording"]
    assert report["warnings"] == []


def test_the_2021_sample_has_only_totals(samples, converted_report):
    report = converted_report(samples / "traces" / "2021-resnet50.json.gz")
    gpu = device_of(report, "cuda:0")
    assert gpu["peak_allocated_bytes"] == gpu["peak"]["unlisted_bytes"] == 2_791_505_408
    assert gpu["start_requested_bytes"] is None and gpu["peak_reserved_bytes"] is None
    assert "the start on cuda:0 is unknown" in report["warnings"][0]
    assert len(report["steps"]) == 6 and report["findings"] == []
    assert [phase["name"].split("#")[0] for phase in gpu["phases"]] == [
        "enumerate(DataLoader)",
        "Optimizer.zero_grad",
        "Optimizer.step",
    ]


@pytest.mark.parametrize("name", ["full", "recompute", "plain", "oom", "scheduled"])
def test_the_peak_is_the_profilers_own(name, traces, converted_report):
    path = traces / f"{name}.json"
    events = json.loads(path.read_text())["traceEvents"]
    totals = [it["args"]["Total Allocated"] for it in events if it["name"] == "[memory]"]
    report = converted_report(path)
    (cpu,) = report["devices"]
    assert cpu["peak_allocated_bytes"] == max(totals)
    assert cpu["peak_reserved_bytes"] is None
    assert "forward pass" in [phase["name"] for phase in cpu["phases"]]
    assert any("with_stack=True" in it for it in report["warnings"]) == (name == "plain")


def test_both_passes_have_the_module_and_line_of_the_forward(traces, report_of):
    origins = report_of(traces / "full.json")["devices"][0]["origins"]
    for operation, module in [
        ("aten::linear", "Net.Sequential.Linear"),
        ("AddmmBackward0", "Net.Sequential.Linear"),
        ("ReluBackward0", "Net.Sequential.ReLU"),
    ]:
        (origin,) = [it for it in origins if it["operation"] == operation]
        assert origin["module"] == module and line_of("else block(x)") in origin["where"]


def test_a_recomputed_module_keeps_its_path(traces, report_of):
    origins = report_of(traces / "recompute.json")["devices"][0]["origins"]
    modules = {it["module"] for it in origins if it["max_bytes"] == LAYER_BYTES}
    assert modules == {None, "Net.Sequential.Linear", "Net.Sequential.ReLU"}


def test_a_schedule_gives_steps_and_shows_a_leak(traces, report_of):
    report = report_of(traces / "scheduled.json")
    assert len(report["steps"]) == 5
    (leak,) = [finding for finding in report["findings"] if finding["kind"] == "leak"]
    assert leak["bytes"] == 64 * 1024 * 2 and line_of("# the leak") in leak["where"]


def test_only_a_bare_allocation_has_a_shape(traces, report_of):
    groups = report_of(traces / "full.json")["devices"][0]["peak"]["groups"]
    (leak,) = [it for it in groups if line_of("# the leak") in (it["where"] or "")]
    assert (leak["shape"], leak["dtype"]) == ([64, 1024], "bfloat16")
    assert {it["shape"] for it in groups if it["operation"] == "aten::relu"} == {None}


def test_an_out_of_memory_event(traces, report_of):
    (oom,) = report_of(traces / "oom.json")["devices"][0]["ooms"]
    assert oom["request_bytes"] == 1 << 50 and line_of("1 << 50") in oom["where"]


def test_a_trace_without_memory_says_what_to_do(traces, vramscope):
    done = vramscope("report", traces / "no-memory.json", check=False)
    assert done.returncode != 0 and "made without profile_memory=True" in done.stderr


def test_against_a_recording_and_a_larger_batch(traces, vramscope, tmp_path):
    def diff(before):
        done = vramscope("diff", before, traces / "full.json", "--format", "json")
        return json.loads(done.stdout)["devices"][0]

    vramscope("record", "-o", tmp_path / "run.vram", "--", sys.executable, PROGRAM)
    same = diff(tmp_path / "run.vram")
    assert same["peak_change_bytes"] == 0
    # Only the backward pass moves: from the line that starts it to that of its forward.
    moved = [
        it["where"] for it in same["changes"] if abs(it["after_bytes"] - it["before_bytes"]) > 64
    ]
    assert len(moved) == 2
    assert all(any(line_of(text) in it for it in moved) for text in ["else block", ".backward()"])

    smaller = diff(traces / "larger.json")
    assert smaller["peak_change_bytes"] == -5 * LAYER_BYTES
    assert smaller["changes"][0]["module"] == "Net.Sequential.ReLU"
