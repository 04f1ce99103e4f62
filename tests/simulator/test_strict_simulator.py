"""Each of the driver's rules fires when it is broken, and none for torch's own allocator."""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

PROGRAMS = Path(__file__).with_name("programs")
STRICT = {"VRAMSCOPE_SIM_STRICT": "1"}
TWO_GPUS = ["--gpus", "2"]
INVALID, OUT_OF_MEMORY, NO_CONTEXT, BAD_HANDLE, NOT_READY = 1, 2, 201, 400, 600
ALLOWED, SPOILED = [0, 0], [900, 901]


def run_rules(dry_run, env):
    command = [sys.executable, "-E", "-B", PROGRAMS / "rule_scenarios.py"]
    run = dry_run("1GiB", *command, flags=TWO_GPUS, env=env)
    outcomes = dict(map(json.loads, run.stdout.splitlines()))
    found = {name: SimpleNamespace(**facts) for name, facts in outcomes.items()}
    return SimpleNamespace(stderr=run.stderr, **found)


@pytest.fixture(scope="module")
def strict(dry_run):
    return run_rules(dry_run, STRICT)


@pytest.fixture(scope="module")
def ordinary(dry_run):
    return run_rules(dry_run, {})


@pytest.fixture(params=["strict", "ordinary"])
def either(request):
    return request.getfixturevalue(request.param)


def test_each_bad_argument_is_refused_and_named(either):
    assert either.bad_arguments.result == [INVALID]
    assert either.bad_arguments.violations == [
        "cuMemCreate: the size is no multiple of the granularity",
        "cuMemCreate: the type is not CU_MEM_ALLOCATION_TYPE_PINNED",
        "cuMemCreate: the flags are not 0",
        "cuMemAddressReserve: the alignment is no power of two",
        "cuMemMap: the address is no multiple of the granularity",
        "cuMemMap: the offset is not 0",
        "cuMemMap: the size is not the chunk's",
        "cuMemMap: the range is not inside one reservation",
        "cuMemMap: part of the range is mapped already",
        "cuMemMap: the chunk is unknown or released",
        "cuMemSetAccess: the range is not made of whole mappings",
        "cuMemSetAccess: the access flags are unknown",
        "cuMemUnmap: the range is not made of whole mappings",
        "cuMemAddressFree: the range is not one whole reservation",
        "cuMemAddressFree: part of the range is still mapped",
        "cuMemFree_v2: no allocation of this kind starts at the address",
        "cuMemsetD32_v2: the address is no multiple of 4",
    ]


def test_only_strict_mode_prints_violations(strict, ordinary):
    assert "vramscope: violation in cuMemMap: the offset is not 0\n" in strict.stderr
    assert "violation" not in ordinary.stderr


def test_a_context_must_be_current(strict, ordinary):
    assert strict.no_context.result == [NO_CONTEXT] * 4
    assert len(strict.no_context.violations) == 4
    assert ordinary.no_context.result == [NO_CONTEXT, NO_CONTEXT, 0, 0]


def test_memory_is_touched_only_with_the_right_to(either):
    assert either.access_rights.result == {
        "read": [0, 0] + [INVALID] * 4,
        "write": [0] + [INVALID] * 5,
    }
    assert len(either.access_rights.violations) == 9


def test_rights_and_events_belong_to_one_device(strict):
    expected = {"fill": INVALID, "peer_copy": 0, "event": BAD_HANDLE, "granted": 0}
    assert strict.another_device.result == expected


def test_contents_belong_to_the_chunk_and_not_to_the_address(strict):
    assert vars(strict.aliases) == {"result": [7, 7, 0], "violations": []}


def test_work_runs_only_when_awaited_or_polled_enough(strict, ordinary):
    assert strict.late_work.result == {
        "event": [[NOT_READY, 0]] * 3 + [[0, 1]],
        "stream": [[NOT_READY, 1]] * 3 + [[0, 2]],
        "destroyed": 3,
    }
    assert ordinary.late_work.result["event"] == [[0, 2]] * 4


def test_pageable_memory_is_read_at_once_and_pinned_memory_late(strict):
    assert strict.host_memory.result == {"pageable": 1, "pinned": 2}


def test_a_host_function_runs_in_its_turn(either):
    assert either.host_function.result == [1]


def test_early_reuse_gives_wrong_data_and_a_violation(strict):
    assert strict.early_reuse.result == [2, 2, 2]
    race = re.compile(r"cuMemsetD8Async: .* uses 0x\w+ while .* still does, and no event orders")
    assert [bool(race.match(each)) for each in strict.early_reuse.violations] == [True] * 3


def test_ordered_reuse_and_frees_that_wait_are_no_violation(either):
    assert vars(either.ordered_reuse) == {"result": [1] * 5, "violations": []}
    assert vars(either.frees_that_wait) == {"result": [5] * 3, "violations": []}


def test_an_early_unmap_loses_the_copy_and_is_a_violation(strict):
    (violation,) = strict.early_unmap.violations
    assert re.fullmatch(r"cuMemUnmap: stream 0x\w+ has not finished with 0x\w+", violation)
    assert strict.early_unmap.result == 0


def test_the_modes_of_a_capture_and_of_a_thread_decide_what_is_forbidden(either):
    """Rows are the capture's mode and columns the thread's: global, thread-local, relaxed."""
    assert either.capture_modes.result == {
        "own": [[SPOILED, SPOILED, ALLOWED], [SPOILED, SPOILED, ALLOWED], [ALLOWED] * 3],
        "other": [[SPOILED, ALLOWED, ALLOWED], [ALLOWED] * 3, [ALLOWED] * 3],
    }
    assert len(either.capture_modes.violations) == 5


def test_a_forbidden_call_spoils_the_capture(either):
    assert either.calls_in_capture.result == {
        "wrong_thread": 908,
        "unsafe": [SPOILED] * 7,
        "device_sync": SPOILED,
        "own_query": SPOILED,
        "captured_event": [907, 901],
        "legacy": [906, 901],
        "unjoined": [0, 904],
        "joined": ALLOWED,
        "mapping": ALLOWED,
    }


def test_a_graph_runs_at_replay_and_must_find_its_memory_mapped(strict):
    assert strict.replay.result == [0, 0, 4, 0]
    assert strict.replay.violations == ["cuGraphLaunch: in the graph, the memory is not mapped"] * 2


def test_calls_fail_as_told_and_are_counted(either):
    run = SimpleNamespace(**either.failures.result)
    assert (run.nth, run.chunks, run.after) == ([0, OUT_OF_MEMORY, 0, 0], 3, 0)
    assert (run.runtime, run.nvml, run.failed) == ([OUT_OF_MEMORY] * 2, [9, 0], 3)
    first, again, other = run.rates
    assert first == again != other
    assert 70 < first["statuses"].count(999) == first["failed"] < 130
    assert run.calls == [4, 1200, 1204, 0]
    assert either.failures.violations == []


def test_what_is_alive_is_counted(either):
    assert either.live_objects.result == [[0] * 7, [1] * 7]


def test_cuda_and_nvml_both_show_another_process(either):
    """In chunks: what CUDA and NVML call free, then what each process holds."""
    assert either.others.result == {
        "set": [411, 411, 1, 100],
        "too_much": OUT_OF_MEMORY,
        "full": [0, 0, 1, 511, OUT_OF_MEMORY],
        "gone": [511, 511, 1],
    }


def test_virtual_memory_can_be_missing(either):
    assert either.no_virtual_memory.result == [0, 801]


@pytest.fixture(scope="module")
def torch_run(scenarios):
    jobs = ["careful_program", "careful_and_expandable", "careless_program"]
    return scenarios("2GiB", jobs, flags=TWO_GPUS, env=STRICT)


@pytest.mark.parametrize("name", ["careful_program", "careful_and_expandable"])
def test_torchs_allocator_breaks_no_rule(torch_run, name):
    run = torch_run(name)
    assert (run.violations, run.copied, run.echo) == ([], [1, 1, 1], 3)
    assert run.peer == (1 << 20) - 1
    assert (run.unmaps > 0) == (name == "careful_and_expandable")


def test_a_missing_record_stream_is_caught(torch_run):
    run = torch_run("careless_program")
    assert (run.copied, len(run.violations)) == (2, 1)


def test_a_dry_runs_values_survive_strict_mode_and_races_still_show(dry_run):
    code = (
        "import json, strict_scenarios as s;"
        "print(json.dumps([s.careful_and_expandable(), s.careless_program()]))"
    )
    run = dry_run("2GiB", sys.executable, "-Bc", code, flags=TWO_GPUS, env=STRICT, cwd=PROGRAMS)
    careful, careless = json.loads(run.stdout)
    assert (careful["violations"], careful["known"]) == ([], [1, 2, 3, 4])
    assert len(careless["violations"]) == 1
