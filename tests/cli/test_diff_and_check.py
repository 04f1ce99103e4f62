"""`diff` and `check` on the public samples, and on a program before and after an edit."""

import json
import sys

import pytest

MIB = 1 << 20
PROGRAM = """\
import torch, vramscope
def take(mib):
    return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")
def main():
    weights = torch.empty(100 << 20, dtype=torch.uint8, device="cuda")
    vramscope.mark("decode")
    cache = torch.empty(20 << 20, dtype=torch.uint8, device="cuda")
    scratch = take(8)
main()
"""
EDITED = "# Every line moves.\n" + PROGRAM.replace("20 << 20", "50 << 20")


@pytest.fixture(scope="module")
def dry_run(vramscope, tmp_path_factory):
    def record(source):
        folder = tmp_path_factory.mktemp("checkout")
        (folder / "train.py").write_text(source)
        command = ["--dry-run", "2GiB", "--", sys.executable, "train.py"]
        vramscope("record", *command, cwd=folder, check=False)
        return folder / "run.vram"

    return record


@pytest.fixture(scope="module")
def runs(dry_run):
    return dry_run(PROGRAM), dry_run(EDITED)


@pytest.fixture
def contexts(samples):
    return [samples / "snapshots" / f"train-ctx{length}.pickle" for length in (128, 512)]


def test_the_changes_add_up_to_the_change_in_the_peak(vramscope, report_of, contexts):
    before, after = (report_of(file)["devices"][0]["peak_requested_bytes"] for file in contexts)
    [device] = json.loads(vramscope("diff", *contexts, "--format=json").stdout)["devices"]
    changes = [change["after_bytes"] - change["before_bytes"] for change in device["changes"]]
    assert sum(changes) == device["peak_change_bytes"] == after - before > 0
    assert changes == sorted(changes, key=abs, reverse=True)
    assert 0 not in changes


def test_the_text_fits_a_screen_and_leads_with_the_answer(vramscope, contexts):
    lines = vramscope("diff", *contexts).stdout.splitlines()
    assert lines[0].startswith("The peak on cuda:0 grew by ")
    assert len(lines) <= 30
    assert max(map(len, lines)) <= 100
    assert "| Change | Before | After |" in vramscope("diff", *contexts, "--format=md").stdout


def test_an_edit_that_moves_the_lines_and_the_folder_is_one_change(vramscope, runs):
    done = vramscope("diff", *runs, "--format=json", "--device=0")
    [device] = json.loads(done.stdout)["devices"]
    [change] = device["changes"]
    assert change["where"].endswith("train.py:8 in main")
    assert (change["before_bytes"], change["after_bytes"]) == (20 * MIB, 50 * MIB)
    phases = {phase["name"]: phase for phase in device["phases"]}
    assert phases["decode"]["changes"] == [change]


def test_a_snapshot_is_compared_with_a_capture(vramscope, small_snapshot, runs):
    done = vramscope("diff", small_snapshot, runs[0], "--format=json")
    devices = {device["id"]: device for device in json.loads(done.stdout)["devices"]}
    assert devices["cuda:0"]["peak_change_bytes"] == (128 - 6) * MIB
    assert devices["cuda:1"]["only_in"] == "before"


def test_a_gate_names_the_line_that_grew(vramscope, runs):
    gate = ["check", runs[1], "--baseline", runs[0], "--deny", "oom", "--max-growth"]
    failed = vramscope(*gate, "5%", check=False)
    assert failed.returncode == 1
    assert failed.stdout.startswith("FAILED: The peak on cuda:0 grew by 30.0 MiB")
    assert "train.py:8 in main" in failed.stdout
    assert vramscope(*gate, "30MiB").stdout.startswith("ok: ")


def test_a_dry_run_that_crashed_does_not_pass(vramscope, dry_run):
    done = vramscope("check", dry_run(PROGRAM + "1 / 0\n"), "--max-peak=1GiB", check=False)
    assert done.returncode == 1
    assert "ZeroDivisionError" in done.stdout


@pytest.mark.parametrize(
    ("ending", "why"), [("1 / 0", "failed with ZeroDivisionError"), ("exit(3)", "with status 3")]
)
def test_a_real_run_that_crashed_does_not_pass(vramscope, tmp_path, recorded, ending, why):
    capture, program = tmp_path / "run.vram", f"import torch; kept = torch.ones(999); {ending}"
    vramscope("record", "-o", capture, sys.executable, "-c", program, check=False)
    done = vramscope("check", capture, "--max-peak=1GiB", check=False)
    assert (done.returncode, why in done.stdout) == (1, True)
    assert why in vramscope("diff", recorded, capture).stdout
    assert vramscope("check", recorded, "--max-peak=1GiB").stdout.startswith("ok: ")


def test_a_gate_says_that_a_snapshot_ran_out(vramscope, samples):
    done = vramscope("check", samples / "snapshots" / "simulated-oom.pickle", "--max-peak=2GiB")
    assert "Warning: the run ran out of memory" in done.stdout


def test_a_dry_run_that_ran_out_does_not_pass(vramscope, dry_run):
    done = vramscope("check", dry_run(PROGRAM + "take(4096)\n"), "--max-peak=1GiB", check=False)
    assert done.returncode == 1
    assert done.stdout.startswith("FAILED: The run runs out of memory at")


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ([], "--max-peak"),
        (["--deny", "oom,laek"], "laek"),
        (["--baseline", "main.vram"], "--max-growth"),
        (["--max-peak=1GiB", "--max-growth=5%"], "--baseline"),
        (["--baseline", "missing.vram", "--max-growth=5%"], "missing.vram"),
    ],
)
def test_bad_usage_of_check_is_not_a_failed_check(vramscope, small_snapshot, flags, named):
    done = vramscope("check", small_snapshot, *flags, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert named in done.stderr
