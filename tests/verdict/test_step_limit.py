"""`--steps` ends a program that would go on for long, and the run counts as finished."""

import os
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = "import itertools\nfrom jobs import *\n"


@pytest.fixture
def run(vramscope, report_of, tmp_path):
    def run(code, steps=3, flags=("--dry-run", "2GiB")):
        (tmp_path / "program.py").write_text(PRELUDE + textwrap.dedent(code))
        env = {**os.environ, "PYTHONPATH": str(Path(__file__).parent)}
        command = ["record", *flags, "--steps", steps, "--", sys.executable, "program.py"]
        done = vramscope(*command, cwd=tmp_path, env=env)
        return done.stdout.split(), report_of(tmp_path / "run.vram")

    return run


def test_it_ends_a_real_run_cleanly_after_the_optimizers_steps(run, vramscope, tmp_path):
    code = """
        model = nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters())
        try:
            for turn in itertools.count():
                model(torch.ones(8)).sum().backward()
                print(turn)
                if turn % 2:
                    optimizer.step()
        finally:
            print("closed")
    """
    printed, report = run(code, flags=())
    assert printed == [*"012345", "closed"]
    assert len(report["steps"]) == 3 and report["source"]["failure"] is None
    vramscope("check", tmp_path / "run.vram", "--max-peak", "1GiB")


def test_the_largest_batch_is_run_beside_the_optimizers_state(run):
    printed, report = run("""
        job = make()
        for batch in ragged_loader():
            print(batch.shape[1])
            train(*job, batch)
    """)
    verdict = report["verdict"]
    assert printed == ["107", "4096", "4096"]
    assert (verdict["outcome"], verdict["doubts"]) == ("fits", [])
    assert verdict["stopped_after_steps"] == 3
    assert verdict["required_bytes"] > 8 * 4096 * 1000 * 4


@pytest.mark.slow
def test_a_compiled_step_is_a_step_and_swallowing_the_end_does_not_help(run):
    printed, report = run("""
        class Plain(torch.optim.Optimizer):
            def step(self):
                for weight in self.param_groups[0]["params"]:
                    weight.data -= weight.grad
        model, adam = make()
        plain = Plain(model.parameters(), {})
        step = torch.compile(train, backend="eager")
        for _ in range(2):
            step(model, adam, tokens(4, 8))
        del adam
        job = model, plain
        for turn in range(20):
            print(turn)
            try:
                step(*job, tokens(4, 8))
            except BaseException:
                pass
    """)
    assert printed == [*"01"]
    assert (report["verdict"]["outcome"], report["verdict"]["stopped_after_steps"]) == ("fits", 3)
    assert len(report["steps"]) >= 3


def test_with_no_optimizer_it_counts_the_turns_of_the_outermost_working_loop(run):
    printed, report = run("""
        layers = []
        for _ in range(8):
            layers.append(torch.ones(512, 512, device="cuda"))
        def forward(x):
            for weight in layers:
                x = x @ weight
        turn = 0
        while True:
            print(turn := turn + 1)
            forward(torch.ones(4, 512, device="cuda"))
    """)
    assert printed == [*"123"]
    assert (report["verdict"]["stopped_after_steps"], report["verdict"]["doubts"]) == (3, [])


def test_a_loop_that_grows_or_is_not_the_last_leaves_doubt(run):
    _, report = run("""
        model = nn.Linear(1000, 1000).cuda()
        for rows in range(1000, 9000, 1000):
            model(torch.ones(rows, 1000, device="cuda"))
        whole()
    """)
    doubts = " ".join(doubt["text"] for doubt in report["verdict"]["doubts"])
    assert all(words in doubts for words in ("varying shape", "in each turn", "more work follows"))


@pytest.mark.parametrize(
    ("head", "is_doubted"),
    [
        ('for part in ["train", "val"]', True),
        ("for rows in (8, 64)", True),
        ("for seed in (1, 2)", False),
    ],
)
@pytest.mark.slow
def test_a_loop_over_splits_or_sizes_leaves_doubt(run, head, is_doubted):
    _, report = run(f"""
        model, optimizer = make()
        {head}:
            for _ in range(6):
                train(model, optimizer, tokens(8, 8))
    """)
    doubts = [found["text"] for found in report["verdict"]["doubts"]]
    assert ["loop at program.py:5" in text for text in doubts] == [True] * is_doubted


def test_the_steps_of_a_sweep_add_up_while_its_optimizers_are_kept(run):
    printed, _ = run(
        """
        kept = []
        for trial in range(9):
            model, optimizer = make()
            kept.append(optimizer)
            for step in range(3):
                print(trial)
                train(model, optimizer, tokens(8, 8))
    """,
        steps=6,
    )
    assert printed == [*"000111"]


LOOP = """
    model = nn.Sequential(nn.Linear(8, 8).requires_grad_(False), nn.Linear(8, 8)).cuda()
    optimizer, x = torch.optim.Adam(model.parameters()), torch.ones(4, 8, device="cuda")
    def measure(net):
        with torch.no_grad():
            model(x)
    for epoch in range(3):
        {before}
        for _ in range(5):
            if len(x) < 9:
                model(x).sum().backward()
            else:
                model(x + 1).sum().backward()
            optimizer.step()
        {after}
"""


@pytest.mark.parametrize(
    ("before", "after", "doubt"),
    [
        ("pass", "measure(model)", "was stopped before it ran the model at program.py:17"),
        ("model[0].requires_grad_(epoch > 0)", "pass", "trained what program.py:10 unfreezes"),
        ("measure(model)", "measure(model); print(epoch)", None),
    ],
)
@pytest.mark.slow
def test_work_that_is_still_to_come_leaves_doubt(run, vramscope, tmp_path, before, after, doubt):
    _, report = run(LOOP.format(before=before, after=after))
    doubts = [found["text"] for found in report["verdict"]["doubts"]]
    checked = vramscope("check", tmp_path / "run.vram", "--max-peak", "1GiB", check=False)
    if doubt is None:
        assert (doubts, checked.returncode) == ([], 0)
    else:
        assert len(doubts) == 1 and doubt in doubts[0]
        assert checked.returncode == 1 and doubt in " ".join(checked.stdout.split())
