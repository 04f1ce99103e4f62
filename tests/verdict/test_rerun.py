"""After an out-of-memory error, a second run without a limit tells what the whole job needs."""

import sys

import pytest

MIB = 1 << 20
START = (
    "import os, sys, torch\n"
    "take = lambda mib: torch.empty(mib << 20, dtype=torch.uint8, device='cuda')\n"
)
# It fails at 1,200 MiB, in the first of endless steps, and holds 1,800 MiB from the second on. Its
# momentum lands in the segment of the activations, whose other 600 MiB are then wasted.
TRAIN = START + (
    "os.mkdir('out')\n"
    "print('training')\n"
    "weight = torch.nn.Parameter(torch.empty(75 << 20, device='cuda'))\n"
    "optimizer = torch.optim.SGD([weight], momentum=0.9, foreach=False)\n"
    "while True:\n"
    "    activations = take(900)\n"
    "    weight.grad = torch.empty_like(weight)\n"
    "    del activations\n"
    "    optimizer.step()\n"
    "    weight.grad = None\n"
    "    open('log.txt', 'a').write('step\\n')\n"
)


@pytest.fixture
def dry_run(vramscope, report_of, tmp_path):
    def run(source, *flags, card="1GiB"):
        (tmp_path / "train.py").write_text(source)
        command = ["--dry-run", card, *flags, "--", sys.executable, "train.py"]
        done = vramscope("record", *command, cwd=tmp_path, check=False)
        return done, report_of(tmp_path / "run.vram")["verdict"]

    return run


def test_the_need_is_that_of_the_whole_job(dry_run, report_of, vramscope, tmp_path):
    done, verdict = dry_run(TRAIN, "--allow-write", "log.txt")
    assert (done.returncode, done.stdout) == (1, "training\n")
    assert (verdict["outcome"], verdict["oom"]["request_bytes"]) == ("runs_out", 900 * MIB)
    assert (verdict["required_bytes"], verdict["headroom_bytes"]) == (2400 * MIB, -1376 * MIB)
    assert "t4" in verdict["fits_on"]
    said = " ".join(done.stderr.split())
    assert "running it again on a card without a limit" in said
    assert "The whole job needs 2.34 GiB, which is 1.34 GiB too much." in said
    assert "Tensors take 1.76 GiB of that, and 600 MiB is lost to fragmentation." in said
    assert not (tmp_path / "log.txt").exists()

    whole = report_of(tmp_path / "run.vram.whole")["verdict"]
    assert (whole["allocated_bytes"], whole["stopped_after_steps"]) == (1800 * MIB, 3)
    assert "whole" not in vramscope("report", tmp_path).stdout.splitlines()[0]

    (tmp_path / "out").rmdir()
    _, on_that_card = dry_run(TRAIN, "--steps", "3", card="2400MiB")
    assert on_that_card["outcome"] == "fits"
    assert sorted(path.name for path in tmp_path.glob("run.*")) == [
        "run.vram",
        "run.vram.old",
        "run.vram.old.whole",
    ]


@pytest.mark.slow
def test_the_second_run_goes_on_while_memory_grows(dry_run):
    _, verdict = dry_run(START + "for mib in range(900, 2001, 100):\n    take(mib)")
    assert (verdict["required_bytes"], verdict["rerun"]["doubts"]) == (2000 * MIB, [])


@pytest.mark.slow
def test_the_second_run_waits_for_an_evaluation(dry_run):
    source = (
        "model = torch.nn.Linear(8, 8).cuda()\n"
        "optimizer, x = torch.optim.SGD(model.parameters()), torch.ones(8, device='cuda')\n"
        "for step in range(10**9):\n"
        "    take(1100), model(x).sum().backward(), optimizer.step()\n"
        "    if step % 20 == 19:\n"
        "        with torch.no_grad():\n"
        "            take(3000), model(x)\n"
    )
    done, verdict = dry_run(START + source)
    assert verdict["required_bytes"] > 3000 * MIB
    assert "Covers 21 optimizer steps, inputs up to [8], evaluation but" in done.stderr


def test_no_rerun_gives_no_need(dry_run, tmp_path):
    done, verdict = dry_run(TRAIN, "--no-rerun")
    assert (verdict["outcome"], verdict["required_bytes"]) == ("runs_out", None)
    assert "running it again" not in done.stderr
    assert not (tmp_path / "run.vram.whole").exists()


@pytest.mark.slow
def test_the_programs_own_cap_is_lifted_and_still_counts(dry_run):
    source = "torch.cuda.set_per_process_memory_fraction(0.5)\nkept = [take(300) for _ in 'abc']"
    _, verdict = dry_run(START + source)
    assert (verdict["required_bytes"], verdict["headroom_bytes"]) == (900 * MIB, -388 * MIB)


@pytest.mark.slow
def test_so_is_a_cap_in_the_allocators_settings(dry_run, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "per_process_memory_fraction:0.5")
    _, verdict = dry_run(START + "kept = [take(300) for _ in 'abc']")
    assert (verdict["required_bytes"], verdict["headroom_bytes"]) == (900 * MIB, -388 * MIB)


@pytest.mark.slow
def test_so_is_the_limit_of_the_tracking_allocator(dry_run):
    source = "kept = [take(300) for _ in 'abc']"
    _, verdict = dry_run(START + source, "--allocator", "vmm", "--limit", "512MiB")
    assert verdict["required_bytes"] == pytest.approx(900 * MIB, abs=20 * MIB)
    assert verdict["headroom_bytes"] == 512 * MIB - verdict["required_bytes"]


@pytest.mark.slow
def test_a_second_run_that_fails_gives_no_need(dry_run, tmp_path):
    (tmp_path / "run.vram.whole").write_text("mine")
    _, verdict = dry_run(START + "take(2000)\nraise KeyError")
    assert verdict["required_bytes"] is None
    assert "failed with KeyError" in verdict["unknown_need"]
    assert (tmp_path / "run.vram.whole").read_text() == "mine"


def test_a_leak_has_no_fixed_need(dry_run):
    source = (
        "weight = torch.nn.Parameter(torch.zeros(4, device='cuda'))\n"
        "optimizer, kept = torch.optim.SGD([weight]), []\n"
        "while True:\n"
        "    kept.append(take(20))\n"
        "    optimizer.step()\n"
    )
    done, verdict = dry_run(START + source)
    assert verdict["required_bytes"] is None
    assert "no fixed need, since it leaks 20.0 MiB" in verdict["unknown_need"]
    assert "running it again" not in done.stderr


def test_an_interruption_that_the_program_handles_is_a_doubt(dry_run):
    source = (
        "import signal\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "kept = take(20)\n"
        "try:\n"
        "    signal.raise_signal(signal.SIGINT)\n"
        "    take(2000)\n"
        "except KeyboardInterrupt:\n"
        "    pass\n"
    )
    _, verdict = dry_run(START + source)
    assert (verdict["outcome"], verdict["uncertain"]) == ("fits", True)
    assert "was interrupted" in verdict["doubts"][0]["text"]


PILES_UP_MODELS = START + (
    "def trained():\n"
    "    model = torch.nn.Linear(4096, 4096, device='cuda')\n"
    "    optimizer = torch.optim.SGD(model.parameters())\n"
    "    for _ in range(4):\n"
    "        model(torch.ones(4, 4096, device='cuda')).sum().backward()\n"
    "        optimizer.step()\n"
    "        optimizer.zero_grad()\n"
    "    return model\n"
    "models = [trained() for _ in range(10)]\n"
)


@pytest.mark.parametrize(
    ("rest", "cause"),
    [("[one(torch.ones(4096, device='cuda')) for one in models]", "capacity"), ("pass", "leak")],
)
@pytest.mark.slow
def test_the_second_run_tells_an_ensemble_from_a_leak(dry_run, rest, cause):
    _, verdict = dry_run(PILES_UP_MODELS + rest, card="512MiB")
    assert verdict["oom"]["cause"] == cause
    if cause == "capacity":
        assert 11 * 64 * MIB < verdict["required_bytes"] < 12 * 64 * MIB
    else:
        assert "leaks" in verdict["unknown_need"]
