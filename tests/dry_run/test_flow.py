"""Which uses of a made-up value decide something, and which only log it."""

import runpy
import sys
import textwrap
import traceback

import pytest

from vramscope._dry_run.flow import Kind, Use, use_of

# Each program reads one value. Whatever else it names does nothing.
LOGGING = {
    "printing": "print(f'{loss.item():.3f}', '%d' % n.item(), int(loss.item() * 100))",
    "a running total": """
        total = 0
        for batch in [1]:
            model(batch)
            total += n.item() * batch
        print(total / 2)
    """,
    "a history": """
        history = []
        for batch in [1]:
            history.append(loss.item())
            if len(history) % 10 == 0:
                evaluate(model)
        plt.plot(np.array(history))
    """,
    "a progress bar": """
        for batch in bar:
            if batch.size(0) == 1:
                continue
            model(batch)
            bar.set_postfix(correct=n.item())
    """,
    "a tracker": "wandb.log({'loss': loss.item(), 'correct': n.item()})",
    "keeping the best": """
        def validate():
            model(x)
            return n.item() / 7
        best = -1
        if (accuracy := validate()) > best:
            best = accuracy
            os.makedirs('out')
            torch.save(model.state_dict(), 'best.pt')
        model(x)
    """,
    "a check for NaN": """
        for batch in [1]:
            if math.isnan(loss.item()):
                continue
            optimizer.step()
    """,
    "a failure": """
        if loss.item() > 1e4:
            raise RuntimeError(describe(model))
        assert n.item() < 9
    """,
    "a meter beside another class with an update": """
        class Meter:
            def update(self, value):
                self.total = value
        class Average:
            def update(self, net):
                if net:
                    model(x)
        meter, average = Meter(), Average()
        meter.update(loss.item())
    """,
    "a logger that wraps the loader": """
        for step, batch in enumerate(bar.log_every([1])):
            if step:
                model(batch)
            bar.update(loss=loss.item())
    """,
    "a function of a module": """
        import statistics as stats
        stats.fmean([loss.item()])
        if stats.mode([1]):
            model(x)
    """,
    "an early stop that is switched off": """
        import argparse
        args = argparse.Namespace(target=None)
        for batch in [1]:
            model(batch)
            value = loss.item()
            if args.target is not None and value < args.target:
                break
    """,
    "a schedule": "scheduler.step(loss.item()); model(x)",
    "a meter of its own": """
        class Meter:
            total = 0
            def note(self, value):
                self.total += value
        meter = Meter()
        meter.note(n.item())
        print(meter.total)
    """,
    "a label": "print(names[n.item()], accuracy_score(labels, loss.item()))",
    "a namesake": """
        def train():
            value = 3
            if value:
                model(x)
        value = n.item()
        print(value)
    """,
}

PATHS = {
    "an early stop": """
        for epoch in [1]:
            model(x)
            if loss.item() < 0.01:
                break
    """,
    "patience": """
        def validate():
            return sum([float(loss.item())]) / 1
        best, bad = 9, 0
        for epoch in [1]:
            model(x)
            if (now := validate()) < best:
                best, bad = now, 0
            else:
                bad += 1
            if bad > 3:
                break
    """,
    "a stopper from elsewhere": """
        for epoch in [1]:
            stopper(loss.item())
            if stopper.should_stop:
                break
            model(x)
    """,
    "a stopper of its own": """
        class Stopper:
            is_done = False
            def see(self, value):
                if value < 0.1:
                    self.is_done = True
        watcher = Stopper()
        while not watcher.is_done:
            model(x)
            watcher.see(loss.item())
    """,
    "a skipped batch": """
        def step():
            if loss.item() == 0:
                return
            optimizer.step()
        step()
    """,
    "a choice": "y = big(x) if n.item() else x",
    "a count of turns": "[model(x) for _ in range(n.item())]",
    "an expert": "experts[n.item()](x)",
}

SIZES = {
    "a length": "longest = int(loss.item()); print(longest); torch.empty(64, longest)",
    "a slice": "x[:, : n.item()]",
    "a keyword": "model.generate(x, max_new_tokens=round(loss.item()))",
    "an argument": """
        def make_cache(name, rows):
            return torch.zeros(rows + 1)
        make_cache('keys', n.item())
    """,
}


class Anything:
    def __getattr__(self, name):
        return self

    def __call__(self, *args, **kwargs):
        return self

    def __iter__(self):
        return iter([self])

    __getitem__ = __call__


@pytest.fixture
def uses(tmp_path):
    def run(code):
        path, found = tmp_path / "program.py", set()
        path.write_text(textwrap.dedent(code))

        class Tensor:
            def __init__(self, kind):
                self.kind = kind

            def item(self):
                frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
                found.add(
                    use_of((f for f in frames if f.f_code.co_filename == str(path)), self.kind)
                )
                return 0

        names = """model x evaluate plt np bar wandb os torch math optimizer scheduler names labels
            accuracy_score stopper experts""".split()
        values = {"loss": Tensor(Kind.LOOSE), "n": Tensor(Kind.INTEGER)}
        runpy.run_path(str(path), dict.fromkeys(names, Anything()) | values)
        return found

    return run


@pytest.mark.parametrize("name", LOGGING)
def test_logging_decides_nothing(uses, name):
    assert uses(LOGGING[name]) == {None}


@pytest.mark.parametrize("name", PATHS)
def test_a_branch_around_work_decides_the_path(uses, name):
    assert uses(PATHS[name]) == {Use.PATH}


@pytest.mark.parametrize("name", SIZES)
def test_a_length_decides_a_size(uses, name):
    assert uses(SIZES[name]) == {Use.SIZE}


def test_an_integer_that_goes_to_an_unknown_function_may_decide_anything(uses):
    assert uses("model(x, n.item())") == {Use.UNSEEN}


def test_nothing_can_be_said_of_code_with_no_source():
    read = eval(compile("lambda: use_of([sys._getframe()], Kind.LOOSE)", "<stdin>", "eval"))
    assert read() is Use.UNSEEN
