"""Memory and phases are called what they are."""

import sys
from collections import Counter
from pathlib import Path

import pytest
from corpus import MIB

from vramscope._torch.inductor import modules_by_line


@pytest.fixture(scope="module")
def device_of(vramscope, report_of, tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    program = Path(__file__).with_name("label_programs.py")
    vramscope("record", "--dry-run", "2GiB", "--no-capture", sys.executable, program, cwd=folder)
    return lambda name: report_of(folder / f"{name}.vram")["devices"][0]


def phases(device):
    return {phase["name"]: phase["peak"] for phase in device["phases"]}


def mib_by(key, moment):
    totals = Counter()
    for group in moment["groups"]:
        totals[group[key]] += group["bytes"] / MIB
    return totals


def test_frozen_weights_autocasts_copies_and_an_optimizers_temporaries(device_of):
    peaks = phases(device_of("frozen_base_under_autocast"))
    forward, optimizer = (mib_by("category", peaks[name]) for name in ("Sequential", "optimizer"))
    assert (forward["frozen parameter"], forward["parameter"]) == (16, 8)
    # A frozen weight's copy is not cached, and so is gone by then.
    assert forward["autocast copy"] == 4
    assert (optimizer["optimizer state"], optimizer["optimizer temporary"]) == (16, 8)


def test_evaluation_is_a_phase_of_its_own(device_of):
    device = device_of("training_and_evaluation")
    assert list(phases(device)) == [
        "Sequential",
        "backward",
        "optimizer",
        "Sequential (evaluation)",
    ]
    assert device["peak"]["phase"] == "Sequential (evaluation)"


def test_a_model_that_runs_now_and_then_is_evaluated_and_a_teacher_is_not(device_of):
    names = phases(device_of("average_and_teacher"))
    assert [name for name in names if "evaluation" in name] == ["average (evaluation)"]
    assert "teacher" in names


def test_a_models_own_cache_and_its_two_phases(device_of):
    peaks = phases(device_of("generation"))
    assert list(peaks) == ["Decoder (prefill)", "Decoder (decoding)"]
    # The last call has extended the keys, and holds both the old values and the new.
    assert mib_by("category", peaks["Decoder (decoding)"])["KV cache"] == (23 + 22 + 23) / 4


def test_models_of_one_class_go_by_their_variables(device_of):
    assert list(phases(device_of("two_of_one_class")))[:2] == ["teacher", "student"]
    assert mib_by("module", device_of("layers_in_a_list")["peak"])["layers.*"] == 4 * (16 + 4)


def test_ddps_buckets_and_what_fsdp_gathers(device_of):
    assert mib_by("category", device_of("data_parallel")["peak"])["DDP bucket"] >= 32
    peaks = phases(device_of("fully_sharded"))
    forward, backward = (mib_by("category", peaks[name]) for name in ("FSDPSequential", "backward"))
    # The weights arrive in one buffer, and are copied out of it.
    assert (forward["parameter"], forward["gathered weight"]) == (16, 2 * 64)
    assert backward["unsharded gradient"] + backward["gathered weight"] >= 2 * 64
    assert backward["activation"] < 20


COMPILED = """\
def call(args):
    up, down, data = args
    buf0 = empty_strided_cuda((8, 32), (32, 1), torch.float32)
    extern_kernels.mm(data, reinterpret_tensor(up, (4, 32), (1, 4), 0), out=buf0)
    buf1 = empty_strided_cuda((8, 32), (32, 1), torch.float32)
    triton_poi_fused_gelu_0.run(buf0, buf1, 256, stream=stream0)
    buf2 = empty_strided_cuda((8, 4), (4, 1), torch.float32)
    extern_kernels.mm(buf1, down, out=buf2)
    buf3 = torch.ops.aten.sort.default(data)
"""


def test_a_compiled_buffer_goes_by_the_weights_that_its_kernel_reads():
    found = modules_by_line(COMPILED, ["net.mlp.up", "net.mlp.down", None])
    assert found == {3: "net.mlp.up", 5: "net.mlp", 7: "net.mlp.down"}
