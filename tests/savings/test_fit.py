"""`vramscope fit` finds the largest value that fits, and has run both it and the next."""

import json
import sys
from pathlib import Path

import pytest

MIB = 1 << 20
PROGRAM = Path(__file__).with_name("sized_programs.py")


@pytest.fixture
def fit(vramscope, tmp_path):
    def run(kind, *flags, value="{}", check=True):
        command = ["--", sys.executable, PROGRAM, kind, value]
        return vramscope("fit", *flags, *command, cwd=tmp_path, check=check)

    return run


def checked(answer, unit=1):
    fits = {run["value"]: run["fits"] for run in answer["runs"]}
    assert (fits[answer["largest"]], fits[answer["largest"] + unit]) == (True, False)
    return answer


def test_a_batch_size_takes_at_most_five_runs(fit, tmp_path):
    done = fit("batch", "--dry-run", "4GiB", "--format", "json")
    answer = checked(json.loads(done.stdout))
    assert answer["largest"] > 300 and len(answer["runs"]) <= 5
    need = next(
        run["required_bytes"] for run in answer["runs"] if run["value"] == answer["largest"]
    )
    predicted = answer["fixed_bytes"] + answer["largest"] * answer["bytes_per_unit"]
    assert predicted == pytest.approx(need, rel=0.05)
    assert "run 3: trying" in done.stderr and "own output" not in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_length_whose_need_is_quadratic(fit):
    flags = ["--dry-run", "2GiB", "--min", "100", "--multiple-of", "8", "--format", "json"]
    answer = checked(json.loads(fit("length", *flags).stdout), unit=8)
    assert answer["runs"][0]["value"] == 104 and len(answer["runs"]) <= 6
    assert answer["bytes_per_unit_squared"] * answer["largest"] ** 2 > 1024 * MIB


@pytest.mark.slow
def test_several_cards_share_what_was_learnt(fit):
    answer = json.loads(fit("count", "--dry-run", "1GiB", "2GiB", "--format", "json").stdout)
    cards = [checked(card) for card in answer["cards"]]
    assert [card["largest"] for card in cards] == [14, 34]
    assert (answer["fixed_bytes"], answer["bytes_per_unit"]) == (300 * MIB, 50 * MIB)
    assert len(cards[1]["runs"]) <= 3


@pytest.mark.slow
def test_without_a_dry_run_it_uses_the_gpu_that_is_there(vramscope, tmp_path):
    program = "import sys, torch; torch.empty(int(sys.argv[1]) * 25 << 20, device='cuda')"
    inner = [
        vramscope.command,
        "fit",
        "--format",
        "json",
        "--",
        sys.executable,
        "-c",
        program,
        "{}",
    ]
    card = ["--dry-run", "1GiB", "--overhead", "0", "--no-capture", "--allow-write", "/"]
    done = vramscope("record", *card, "--", *inner, cwd=tmp_path)
    assert json.loads(done.stdout)["largest"] == 10


@pytest.mark.slow
def test_the_bounds(fit):
    done = fit("count", "--dry-run", "1GiB", "--min", "20", "--format", "json", check=False)
    assert (done.returncode, json.loads(done.stdout)["largest"]) == (1, None)
    text = fit("count", "--dry-run", "1GiB", "--max", "2").stdout
    assert text.startswith("The largest value that was allowed, 2, fits 1.00 GiB (simulated).\n")


def test_another_error_stops_it_and_is_shown(fit):
    done = fit("broken", "--dry-run", "1GiB", "--min", "3", check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert "ValueError: 3 does not divide the data" in done.stderr
    assert "at 3 the program ended with status 1, and not for lack of GPU memory" in done.stderr


def test_a_command_without_the_value_is_refused(fit):
    done = fit("count", value="3", check=False)
    assert done.returncode == 2 and "has no {} for the value" in done.stderr


@pytest.mark.parametrize(
    ("kind", "cause"), [("loader", "too few samples"), ("slices", "is there enough data")]
)
@pytest.mark.slow
def test_a_batch_that_is_larger_than_the_data_is_not_said_to_fit(fit, kind, cause):
    done = fit(kind, "--dry-run", "1GiB", check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr and "run 6" not in done.stderr


@pytest.mark.slow
def test_a_value_that_equals_the_batch_size_by_chance_is_not_taken_for_it(fit):
    answer = checked(json.loads(fit("width", "--dry-run", "1GiB", "--format", "json").stdout))
    assert answer["runs"][0]["value"] == 2 and answer["largest"] > 100
