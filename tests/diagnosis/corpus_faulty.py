"""Programs with a memory bug, each with its right answer."""

import copy
import functools
import gc
import io

import torch
from corpus import answer
from corpus_parts import Decoder, batch, mlp, sgd, step, train
from torch import nn

keep = []


@answer("leak", mib=16, holder="container", chain="keep[*] -> Tensor", oom="leak")
def late_leak():
    model = mlp()
    optimizer = sgd(model)
    for index in range(1000):
        output = step(model, optimizer, batch())
        if index >= 150:
            keep.append(output)


@answer("leak", mib=16, chain="outputs[*] -> Tensor")
def local_list(steps=8):
    model, outputs = mlp(), []
    optimizer = sgd(model)
    for _ in range(steps):
        outputs.append(step(model, optimizer, batch()))


@answer("leak", mib=16, chain="outputs[*] -> Tensor", oom="leak")
def local_list_until_full():
    local_list(1000)


class Trainer:
    def __init__(self):
        self.model, self.history = mlp(), {"loss": [], "rate": []}

    def fit(self):
        optimizer = sgd(self.model)
        for _ in range(8):
            step(self.model, optimizer, batch())
            self.history["loss"].append(self.model(batch()).square().mean())


@answer("leak", holder="graph", chain="self.history['loss'][*] -> Tensor -> autograd graph")
def history_of_graphs():
    Trainer().fit()


@answer(
    "leak", holder="graph", chain="total -> Tensor -> autograd graph", advice="Detach", oom="leak"
)
def running_total():
    model, total = mlp().eval(), 0
    while True:
        total = total + model(batch()).square().mean()


class Normaliser(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(1024))

    def forward(self, data):
        self.scale = 0.9 * self.scale + 0.1 * data.std(0)
        return data / self.scale.detach()


@answer("leak", holder="graph", chain=".scale -> Tensor -> autograd graph")
def buffer_with_a_graph():
    train(nn.Sequential(mlp(1), Normaliser()), 8)


@answer("leak", mib=64, holder="variable", chain="gathered -> Tensor", oom="leak")
def evaluation_with_cat():
    model = mlp()
    train(model)
    gathered = torch.empty(0, 1024)
    with torch.no_grad():
        while True:
            gathered = torch.cat([gathered, model(batch(64))])


@answer("leak", mib=16, chain="seen -> Tensor")
def training_with_cat():
    model, seen = mlp(), torch.empty(0, 1024)
    optimizer = sgd(model)
    for _ in range(8):
        seen = torch.cat([seen, step(model, optimizer, batch())])


@answer("leak", mib=64 / 5, holder="container")
def leak_in_each_epoch():
    model = mlp()
    for _ in range(4):
        train(model, 5)
        with torch.no_grad():
            keep.append(model(batch(64)))


class Handler:
    def __init__(self, weight):
        keep.append((batch() @ weight).relu())


@answer("leak", mib=16, chain="keep[*] -> Tensor")
def under_a_constructor():
    weight = batch(4)
    for _ in range(10):
        Handler(weight)


@answer("leak", holder="container", chain="sessions[*] -> Tensor")
def requests_of_any_length():
    model, sessions = Decoder(), {}
    for number, tokens in enumerate([3, 30, 8, 2, 25, 5, 40, 4, 12, 20]):
        sessions[number] = model.generate(tokens)


@answer("leak", mib=16, holder="hook", advice="Remove the hook")
def forgotten_hook():
    model = mlp()
    model[0].register_forward_hook(lambda _module, _inputs, output: keep.append(output.detach()))
    train(model, 8)


@answer("leak", mib=16, holder="cache", chain="its lru_cache[<str>] -> Tensor", advice="maxsize")
def unbounded_cache():
    model = mlp().requires_grad_(False)

    @functools.cache
    def embed(_prompt):
        return model(batch())

    for prompt in range(12):
        embed(f"a private prompt {prompt}")


@answer("leak", mib=16, holder="closure", chain="output in its closure -> Tensor")
def closures():
    def report_later(output):
        return lambda: output.mean()

    model = mlp()
    optimizer = sgd(model)
    for _ in range(8):
        keep.append(report_later(step(model, optimizer, batch())))


@answer("leak", mib=16, holder="view", advice=".clone()")
def first_rows():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(8):
        keep.append(step(model, optimizer, batch())[0])


class Metric(nn.Module):
    def __init__(self):
        super().__init__()
        self.predictions = []


@answer("leak", mib=16, holder="metric", chain="metric.predictions[*] -> Tensor", advice="Reset")
def metric_without_reset():
    model, metric = mlp(), Metric()
    optimizer = sgd(model)
    for _ in range(8):
        metric.predictions.append(step(model, optimizer, batch()))


@answer("leak", mib=16, holder="traceback")
def kept_exceptions():
    def check(output):
        raise ValueError(len(output))

    model = mlp()
    optimizer = sgd(model)
    for _ in range(8):
        try:
            check(step(model, optimizer, batch()))
        except ValueError as error:
            keep.append(error)


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, data):
        ctx.result = data * 2
        return ctx.result

    @staticmethod
    def backward(_ctx, gradient):
        return gradient * 2


@answer("garbage", holder="garbage")
def output_on_its_context():
    gc.disable()
    model = mlp()
    optimizer = sgd(model)
    for _ in range(8):
        Doubling.apply(model(batch())).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


@answer("leak", holder="native_cycle", advice="pack function")
def pack_hook_that_keeps_its_tensor():
    model = mlp()
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved, lambda saved: saved):
        for _ in range(8):
            model(batch()).exp()


@answer("leak", holder="model", chain="keep[*] -> Sequential")
def sweep_that_keeps_its_models():
    for _ in range(5):
        keep.append(mlp(8))
        train(keep[-1])


@answer("leak", holder="model", chain="keep[*] -> Sequential")
def sweep_that_uses_only_its_best_model():
    sweep_that_keeps_its_models()
    keep[2](batch(1))


@answer("leak", holder="model", chain="keep[*] -> Sequential")
def teachers_of_which_only_the_latest_runs():
    model = mlp(8)
    for _ in range(5):
        train(model, mib=1)
        keep.append(copy.deepcopy(model))
        with torch.no_grad():
            keep[-1](batch(1))


@answer("leak", holder="optimizer", oom="leak")
def sweep_that_keeps_its_optimizers_until_full():
    while True:
        model = mlp(20)
        keep.append(torch.optim.Adam(model.parameters()))
        for _ in range(4):
            step(model, keep[-1], batch(1))


@answer("leak", holder="container", oom="leak")
def outputs_in_a_comprehension():
    model = mlp().eval()
    with torch.no_grad():
        keep.extend([model(batch(64)) for _ in range(99)])


@answer("leak", holder="model", mib=8)
def sweep_whose_models_keep_their_gradients():
    for _ in range(6):
        keep.append(mlp(8))
        optimizer = sgd(keep[-1])
        for _ in range(4):
            optimizer.zero_grad()
            keep[-1](batch(1)).sum().backward()
            optimizer.step()


@answer("leak", holder="container")
def snapshots_of_which_the_last_three_are_averaged():
    model = mlp(8)
    for _ in range(12):
        train(model, mib=1)
        keep.append(copy.deepcopy(model.state_dict()))
    model.load_state_dict({name: sum(state[name] for state in keep[-3:]) / 3 for name in keep[0]})


@answer("leak", mib=20)
def five_lines_that_leak():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(6):
        step(model, optimizer, batch(1))
        keep.append(torch.empty(20 << 18))
        keep.append(torch.empty(16 << 18))
        keep.append(torch.empty(12 << 18))
        keep.append(torch.empty(8 << 18))
        keep.append(torch.empty(4 << 18))


class Sample:
    def __init__(self):
        self.data, self.loader = batch(), self.load

    def load(self):
        return self.data


@answer("garbage", holder="garbage", chain="Sample.data -> Tensor", oom="garbage")
def cycle_until_full():
    gc.set_threshold(100_000)
    model = mlp()
    optimizer = sgd(model)
    while True:
        step(model, optimizer, Sample().loader())


@answer("garbage", holder="garbage", advice="Break the cycle")
def cycle_with_a_sawtooth():
    gc.disable()
    model = mlp()
    optimizer = sgd(model)
    for index in range(50):
        step(model, optimizer, Sample().loader())
        if index % 20 == 19:
            gc.collect()


@answer(
    "stale", "checkpoint", mib=256, chain="state['weights'][*] -> Tensor", advice="map_location"
)
def checkpoint_after_resuming():
    model, file = mlp(64), io.BytesIO()
    torch.save({"weights": model.state_dict()}, file)
    state = torch.load(io.BytesIO(file.getvalue()))
    model.load_state_dict(state["weights"])
    train(model, mib=4)


@answer("stale", "traceback", holder="traceback", oom="stale")
def retry_inside_except():
    model = mlp(16)
    try:
        model(batch(160))
    except torch.OutOfMemoryError:
        model(batch(80))


@answer("stale", "earlier_model", mib=1200, chain="model -> Sequential", oom="stale")
def model_built_again():
    model = mlp(75, 2048)
    with torch.no_grad():
        model(torch.randn(8, 2048))
    model = mlp(75, 2048)


@answer("stale", "earlier_model", mib=256, chain="first -> Sequential")
def first_stage_left_behind():
    first = mlp(64)
    train(first, mib=1)
    train(mlp(24, 1024), mib=32)


@answer("stale", "outputs", mib=256, chain="logits -> Tensor")
def last_steps_logits():
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 16384, bias=False))
    optimizer = sgd(model)
    for _ in range(4):
        logits = model(torch.randn(4096, 64))
        model[1].weight.sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return logits


@answer("stale", "outputs", holder="graph", oom="stale", advice="no_grad")
def evaluation_with_gradients():
    model = mlp(16).eval()
    for _ in range(3):
        output = model(batch(80))
    return output


@answer("stale", "gradients", mib=256, advice="zero_grad")
def late_zero_grad():
    model = mlp(64)
    optimizer = sgd(model)
    for _ in range(3):
        loss = model(batch(8)).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@answer("fragmentation", "streams", advice="Make the stream once")
def stream_for_each_epoch():
    for _ in range(8):
        with torch.cuda.stream(torch.cuda.Stream()):
            batch(128)


def capture_graphs(sizes, pool=None):
    model = mlp().requires_grad_(False)
    model(batch(1))
    for mib in sizes:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool):
            keep.append((graph, model(batch(mib)).sum()))


@answer("fragmentation", "graph_pools", advice="one pool", oom="graph_pools")
def pool_for_each_graph():
    capture_graphs(range(64, 160, 8))


@answer("fragmentation", "graph_pools", advice="largest graph first")
def smallest_graph_first():
    capture_graphs(range(32, 128, 24), torch.cuda.graph_pool_handle())


@answer("leak", mib=1, chain="keep[*] -> Tensor", oom="capacity")
def small_leak_beside_a_batch_too_large():
    model = mlp()
    optimizer = sgd(model)
    for mib in [1] * 8 + [900]:
        keep.append(step(model, optimizer, batch(mib)))


@answer("oom", "unknown", advice="If it fails again", oom="unknown")
def gaps_while_use_still_rises():
    for _ in range(3):
        torch.empty(500 << 20, dtype=torch.uint8)
        keep.append(torch.empty(260 << 20, dtype=torch.uint8))
    keep.append(torch.empty(700 << 20, dtype=torch.uint8))


@answer("leak", advice="their optimizers")
def folds_that_keep_their_optimizers():
    for _ in range(5):
        model = mlp(8)
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(4):
            step(model, optimizer, batch(1))
        keep.append({"optimizer": optimizer})


@answer("oom", "capacity", holder="unrolled_graph", advice="torch.no_grad()", oom="capacity")
def sampling_with_gradients():
    model, sample = mlp().eval(), batch()
    while True:
        sample = sample - 0.01 * model(sample)
