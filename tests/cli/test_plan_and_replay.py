"""`plan` and `replay`, which run the tracking allocator from the command line."""

import json
import os
import sys

import pytest

MIB = 1 << 20
INIT = {"op": "init"}
TWO_POOLS = {
    "small_pool_size_in_mb": 1,
    "small_pool_auto_growth_chunk_size_in_mb": 2,
    "large_pool_auto_growth_chunk_size_in_mb": 16,
    "small_pool_pre_alloc_in_mb": 2,
    "large_pool_pre_alloc_in_mb": 20,
}


def small(blocks):
    return {"op": "alloc_small", "mb_per_block": 0.5, "blocks": blocks}


def large(mb, op="alloc_large"):
    return {"op": op, "mb": mb}


@pytest.fixture(params=["host", "cuda"])
def plan(request, vramscope):
    """The host's settings go by FLAGS_JSON, and the simulated GPU's by variables."""

    def run(steps, **flags):
        flags = {f"FLAGS_{name}": value for name, value in flags.items()}
        command, variables = ["plan", "--backend", "host"], {"FLAGS_JSON": json.dumps(flags)}
        if request.param == "cuda":
            command = [
                "record",
                "--dry-run",
                "1GiB",
                "--no-capture",
                "--",
                vramscope.command,
                "plan",
            ]
            variables = {name: str(value) for name, value in flags.items()}
        done = vramscope(*command, "--plan", json.dumps(steps), env={**os.environ, **variables})
        result = json.loads(done.stdout)
        assert result["device"] == request.param
        in_mib = {key: [size / MIB for size in result[key]] for key in ("reserved", "allocated")}
        return {**result, **in_mib}

    return run


def test_two_pools_are_pre_allocated_and_the_small_one_grows(plan):
    result = plan([INIT, small(7)], **TWO_POOLS)
    assert (result["allocated"][1], result["reserved"]) == (3.5, [22, 24])
    assert plan([INIT, large(8), large(12)], **TWO_POOLS)["reserved"] == [22, 22, 22]


def test_the_large_pool_grows_by_its_chunk(plan):
    flags = dict.fromkeys(TWO_POOLS, 0) | {"small_pool_size_in_mb": 1}
    flags |= {"large_pool_auto_growth_chunk_size_in_mb": 16, "large_pool_pre_alloc_in_mb": 6}
    before, after = plan([INIT, large(8)], **flags)["reserved"]
    assert after - before == 16


def test_one_pool_ignores_the_settings_of_two(plan):
    flags = TWO_POOLS | {"small_pool_size_in_mb": 0, "auto_growth_chunk_size_in_mb": 10}
    result = plan([INIT, small(1), large(10), {"op": "all_block_info"}], **flags)
    assert (result["allocated"][1:3], result["reserved"][:3]) == ([0.5, 10.5], [10, 10, 20])
    (pool,) = result["all_block_info"]
    blocks = [(size / MIB, (address - pool[0][1]) / MIB, free) for size, address, free in pool]
    assert blocks == [(0.5, 0, False), (10, 0.5, False), (9.5, 10.5, True)]


def test_the_limit_refuses_a_try(plan):
    steps = [large(5, "try_alloc"), large(20, "try_alloc"), large(1e300, "try_alloc")]
    assert plan(steps, gpu_memory_limit_mb=10)["try_alloc_ok"] == [True, False, False]


def test_defaults_rounding_and_files(vramscope, tmp_path):
    steps = [{"op": "alloc_small"}, {"op": "alloc_large"}, {"op": "try_alloc"}, large(515 / MIB)]
    (tmp_path / "plan.json").write_text(json.dumps(steps))
    (tmp_path / "log").write_text("earlier\n")
    files = ["--plan", "@plan.json", "--out", "out.json", "--log", "log"]
    done = vramscope("plan", *files, "--backend", "host", "--limit", "1GiB", cwd=tmp_path)
    result = json.loads((tmp_path / "out.json").read_text())
    assert result["allocated"] == [2 * MIB, 10 * MIB, 10 * MIB + 512, 10 * MIB + 1024]
    earlier, settings, *lines = (tmp_path / "log").read_text().splitlines()
    assert (earlier, len(lines), done.stderr) == ("earlier", 4, "")
    assert "limit 1.00 GiB" in settings


@pytest.mark.parametrize(
    ("steps", "variables", "message"),
    [
        ([INIT, {"op": "free"}], {}, 'step 1 of the plan: the op "free" is unknown'),
        ([INIT, INIT, large(-1)], {}, 'step 2 of the plan: "mb" must not be negative'),
        ([large("8")], {}, 'step 0 of the plan: "mb" must be a number'),
        ([small(1.5)], {}, 'step 0 of the plan: "blocks" must be a whole number'),
        ([3], {}, "step 0 of the plan: it must be an object"),
        (INIT, {}, "must be a JSON array"),
        ([INIT, large(11)], {"FLAGS_gpu_memory_limit_mb": "10"}, "step 1 of the plan: out of mem"),
        ([], {"FLAGS_gpu_memory_limit_mb": "ten"}, "FLAGS_gpu_memory_limit_mb must be a number"),
        ([], {"FLAGS_JSON": "[]"}, "FLAGS_JSON must be a JSON object"),
    ],
)
def test_a_bad_plan_is_refused(vramscope, steps, variables, message):
    done = vramscope("plan", "--plan", json.dumps(steps), env=os.environ | variables, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.skipif(os.path.exists("/proc/driver/nvidia"), reason="this machine has a driver")
def test_without_a_driver_cuda_is_an_error_and_the_host_the_default(vramscope):
    done = vramscope("plan", "--plan", "[]", "--backend", "cuda", check=False)
    assert done.returncode == 2 and "no NVIDIA driver" in done.stderr
    assert json.loads(vramscope("plan", "--plan", "[]").stdout)["device"] == "host"


@pytest.fixture(scope="module")
def replay(vramscope):
    return lambda *args: json.loads(vramscope("replay", *args, "--format", "json").stdout)


def test_every_sample_fits_in_barely_more_than_it_asks_for(replay, samples):
    expected = json.loads((samples / "snapshots" / "expected.json").read_text())
    for name, devices in expected.items():
        path, peak = samples / "snapshots" / name, devices["cuda:0"]["peak_requested_bytes"]
        result = replay(path)
        smallest = result["smallest_limit_bytes"]
        assert result["fits"] and result["peak_requested_bytes"] == peak
        assert peak <= smallest <= 1.01 * peak + 32 * MIB, name
        tight = replay(path, "--limit", f"{smallest}B")
        assert tight["fits"] and tight["peak_reserved_bytes"] <= smallest
        assert "smallest_limit_bytes" not in tight and tight["driver_calls"] > 0
        assert not replay(path, "--limit", f"{smallest - 1}B")["fits"]


def test_a_capture_replays_and_the_text_says_where_it_fails(vramscope, replay, tmp_path):
    program = "import torch; kept = [torch.empty(3 << 20, dtype=torch.uint8) for _ in range(4)]"
    vramscope("record", "--", sys.executable, "-c", program, cwd=tmp_path)
    capture = tmp_path / "run.vram"
    assert replay(capture, "--device", "cpu")["smallest_limit_bytes"] == 12 * MIB
    text = vramscope("replay", capture, "--limit", "10MiB").stdout
    assert text.startswith(
        "cpu does not fit in 10.0 MiB: request 4 of 4, for 3.00 MiB, is refused."
    )
    done = vramscope("replay", capture, "--device", "cuda:3", check=False)
    assert done.returncode == 2 and "no device" in done.stderr
