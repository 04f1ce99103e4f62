"""Labels and phases in programs off the beaten path. Some programs make their own assertions."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("awkward_programs.py")
NAMES = [
    *("failing_step", "extended_step", "compiled_step", "moved_after_running", "offloaded"),
    *("mixed_precision", "odd_tensors"),
    *("small_passes_beside_a_large_model", "layers_made_in_each_call"),
]


@pytest.fixture(scope="module")
def peak(vramscope, report_of, tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    flags = ["--dry-run", "2GiB", "--no-capture"]
    done = subprocess.run(
        [vramscope.command, "record", *flags, "--", sys.executable, PROGRAMS, *NAMES],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return lambda name: report_of(folder / f"{name}.vram")["devices"][0]["peak"]


def modules(moment, category):
    return {group["module"] for group in moment["groups"] if group["category"] == category}


@pytest.mark.parametrize("program", ["failing_step", "compiled_step"])
def test_the_optimizers_phase_does_not_outlast_its_step(peak, program):
    assert peak(program)["phase"] is None


def test_the_optimizers_phase_lasts_past_the_step_of_its_base_class(peak):
    assert peak("extended_step")["phase"] == "optimizer"


def test_a_layer_that_is_never_called_is_labelled_after_a_move(peak):
    found = modules(peak("moved_after_running"), "parameter")
    assert "TransformerEncoderLayer.self_attn.out_proj" in found


def test_an_offloaded_weight_is_no_activation(peak):
    assert modules(peak("offloaded"), "parameter") == {"Net.layer"}


def test_gradients_are_labelled_beside_a_large_model(peak):
    assert modules(peak("small_passes_beside_a_large_model"), "gradient") == {"Net.layer"}


def test_a_layer_that_is_made_in_each_call_is_named_after_its_class(peak):
    assert modules(peak("layers_made_in_each_call"), "activation") == {"Wasteful.ReLU"}
