"""Scripts as people write them get a certain verdict, with no edit and no weights."""

import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.heavy

SCRIPTS = Path(__file__).with_name("scripts")
GIB = 1 << 30
LLAMA_WEIGHTS = 8_030_261_248 * 2


@pytest.fixture
def verdict_of(vramscope, report_of, tmp_path, monkeypatch):
    # Otherwise transformers fetches kernels from the Hub.
    monkeypatch.setenv("USE_HUB_KERNELS", "0")

    def run(script, name, *flags, card="rtx4090"):
        command = [sys.executable, SCRIPTS / f"{script}.py", name]
        flags = ["--dry-run", card, "--empty-weights", *flags]
        vramscope("record", *flags, "--", *command, cwd=tmp_path)
        return report_of(tmp_path / "run.vram")["verdict"]

    return run


def assert_certain(verdict):
    assert (verdict["outcome"], verdict["doubts"], verdict["unknown_need"]) == ("fits", [], None)


@pytest.mark.parametrize("name", ["lora", "sft", "dpo"])
def test_training_meets_the_longest_text(verdict_of, name):
    verdict = verdict_of("language_models", name, "--steps", "3")
    assert_certain(verdict)
    assert verdict["coverage"]["largest_input"][-1] >= 500
    assert LLAMA_WEIGHTS < verdict["required_bytes"] < LLAMA_WEIGHTS + 4 * GIB


def test_generating(verdict_of):
    verdict = verdict_of("language_models", "generate")
    assert_certain(verdict)
    cache = 2 * 32 * 500 * 1024 * 2
    assert LLAMA_WEIGHTS + cache < verdict["required_bytes"] < LLAMA_WEIGHTS + GIB // 2


def test_a_card_of_just_the_size_that_is_needed_is_enough(verdict_of):
    verdict = verdict_of("image_models", "resnet", "--steps", "3")
    assert_certain(verdict)
    assert verdict["coverage"]["evaluated"]
    size = str(verdict["required_bytes"])
    again = verdict_of("image_models", "resnet", "--steps", "3", "--arch", "8.9", card=size)
    assert again["outcome"] == "fits"


def test_a_diffusion_pipeline(verdict_of):
    verdict = verdict_of("image_models", "sdxl")
    assert_certain(verdict)
    assert 8 * GIB < verdict["required_bytes"] < 14 * GIB


@pytest.mark.parametrize("script", ["language_models", "image_models"])
def test_a_trainers_early_stop_is_a_doubt(verdict_of, script):
    doubts = verdict_of(script, "early_stop")["doubts"]
    assert any("stopped early by its trainer" in doubt["text"] for doubt in doubts)


@pytest.mark.parametrize(
    ("name", "work"), [("late_validation", "first evaluation"), ("fine_tuning", "unfreezes")]
)
def test_so_is_a_stop_before_lightnings_later_work(verdict_of, name, work):
    (doubt,) = verdict_of("image_models", name, "--steps", "3")["doubts"]
    assert work in doubt["text"]


def test_so_is_generation_that_made_up_tokens_end(verdict_of):
    (doubt,) = verdict_of("language_models", "stops_generating")["doubts"]
    assert "before the greatest length" in doubt["text"]


@pytest.mark.parametrize("name", ["beams", "preferences"])
def test_rows_that_a_library_multiplies_are_not_called_the_batch(
    verdict_of, report_of, tmp_path, name
):
    verdict_of("language_models", name, "--steps", "3")
    suggestions = report_of(tmp_path / "run.vram")["suggestions"]
    (batch,) = [one for one in suggestions if one["kind"] == "batch"]
    assert batch["text"] == "Cut the rows that the model is given from 16 to 8"
    assert batch["how"].startswith("divide by 2 the batch size")
