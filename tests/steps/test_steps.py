"""Steps, the sensors beside them and the `slowdown` finding, on real programs."""

import sys
from pathlib import Path

import pytest

MIB = 1 << 20
PROGRAMS = Path(__file__).with_name("step_programs.py")
CAUSES = {
    "throttling": "throttling",
    "warm_but_steady": None,
    "growing_shapes": "allocator",
    "fixed_shapes": None,
    "longer_each_step": "unknown",
    "with_checkpoints": None,
}
SENSORS = ("clock_mhz", "power_w", "temperature_c", "utilization_percent", "throttle_reasons")


@pytest.fixture(scope="module")
def run(vramscope, tmp_path_factory):
    def run(python_flags, *names):
        folder = tmp_path_factory.mktemp("steps")
        flags = ["--dry-run", "2GiB", "--gpus", "2", "--no-capture"]
        vramscope(
            "record", *flags, "--", sys.executable, python_flags, PROGRAMS, *names, cwd=folder
        )
        return folder

    return run


@pytest.fixture(scope="module")
def folder(run):
    """With `-E` the program hides the dry run from the recorder, which sees a real card."""
    others = ["watched_twice", "retries_before", "optimizers", "during_capture", "crowded_core"]
    return run("-EB", *CAUSES, *others)


@pytest.fixture(scope="module")
def report(folder, report_of):
    return lambda name: report_of(folder / f"{name}.vram")


def causes(report):
    return [finding["cause"] for finding in report["findings"] if finding["kind"] == "slowdown"]


@pytest.mark.parametrize(("name", "cause"), CAUSES.items())
def test_a_program_provokes_its_cause_and_its_twin_none(name, cause, report):
    assert causes(report(name)) == ([cause] if cause else [])


def test_each_step_has_the_sensors_of_its_own_gpu(report):
    steps = report("throttling")["steps"]
    assert [steps[0][name] for name in SENSORS] == [1980, 310.5, 64, 99, []]
    assert [steps[-1][name] for name in SENSORS] == [1200, 240, 91, 99, ["power_cap", "thermal"]]
    assert {sample["device"] for sample in report("throttling")["telemetry"]} == {"cuda:1"}


def test_a_missing_sensor_is_unknown(report):
    last = report("warm_but_steady")["steps"][-1]
    assert [last[name] for name in SENSORS] == [1975, None, 80, 99, None]
    bare = report("fixed_shapes")
    assert (bare["telemetry"], bare["warnings"], bare["steps"][0]["clock_mhz"]) == ([], [], None)


def test_text_and_markdown_show_the_evidence(folder, vramscope):
    capture = folder / "throttling.vram"
    text = vramscope("report", capture).stdout
    assert len(text.splitlines()) <= 30 and max(map(len, text.splitlines())) <= 100
    evidence = "The clock falls from 1,980 to 1,200 MHz, at 91 °C and 240 W"
    assert evidence in " ".join(text.split())
    assert "Run Steps Total Median Last Driver calls Retries Clock" in " ".join(text.split())
    markdown = vramscope("report", capture, "--format", "md").stdout
    assert "| 1,200 MHz | 240 W | 91 °C | 99% | `power_cap` `thermal` |" in markdown
    assert vramscope("check", capture, "--deny", "slowdown", check=False).returncode == 1


def test_a_dry_run_foretells_retries_but_its_times_say_nothing(run, report_of):
    folder = run("-B", "longer_each_step", "growing_shapes", "spilling")
    assert causes(report_of(folder / "longer_each_step.vram")) == []
    assert causes(report_of(folder / "growing_shapes.vram")) == ["allocator"]
    assert causes(report_of(folder / "spilling.vram")) == ["spill"]


def test_a_watched_step_is_the_call_and_a_run_is_everything(report):
    found = report("watched_twice")
    seen = [(step["run"], step["index"], step["peak_bytes"]) for step in found["steps"]]
    assert seen == [(run, index, 20 * MIB) for run in (0, 1) for index in (0, 1)]
    assert [(run["steps_s"], run["total_s"] >= 0.2) for run in found["runs"]] == [(0, True)] * 2


def test_retries_from_before_a_start_or_a_reset_do_not_count(folder, report_of):
    for reset in (1, 2):
        (step,) = report_of(folder / "retries_before.vram", "--since-reset", reset)["steps"]
        assert step["retries"] == 1


def test_one_optimizer_sets_the_pace_and_another_can_take_over(report):
    assert [run["steps"] for run in report("optimizers")["runs"]] == [3, 13]


def test_a_step_that_could_not_wait_says_so(report):
    assert [step["synchronized"] for step in report("during_capture")["steps"]] == [False, True]


def test_a_step_knows_how_long_it_waited_for_a_core(report):
    if not Path("/proc/thread-self/schedstat").exists():
        pytest.skip("this kernel does not say")
    assert None not in [step["cpu_wait_s"] for step in report("fixed_shapes")["steps"]]
    _, crowded, asleep = report("crowded_core")["steps"]
    # With a quarter of a core, 0.2 s of work waits for about 0.6 s.
    assert 0.3 < crowded["cpu_wait_s"] < crowded["duration_s"] - 0.1
    # Sleep is no wait for a core, and the wait of the step before is not carried over.
    assert asleep["cpu_wait_s"] < asleep["duration_s"] - 0.4
