"""Programs that look like those with a bug, and have none. Some are simply too large."""

import collections
import copy
import functools
import io

import torch
from corpus import answer
from corpus_faulty import Metric, Sample, capture_graphs
from corpus_parts import Decoder, batch, mlp, sgd, step, train
from torch import nn

keep = []


@answer()
def textbook_loop():
    model = mlp(4)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(8):
        optimizer.zero_grad()
        output = model(batch(64))
        loss = output.square().mean()
        loss.backward()
        optimizer.step()
        keep.append(loss.detach())


def with_lengths(lengths):
    model = mlp()
    optimizer = sgd(model)
    for mib in lengths:
        data = batch(mib)
        output = step(model, optimizer, data)
    return output


@answer()
def three_longer_batches():
    with_lengths([13, 35, 49])


@answer()
def curriculum():
    with_lengths(range(8, 56, 6))


@answer()
def deque_that_is_still_filling():
    model, recent = mlp(), collections.deque(maxlen=20)
    optimizer = sgd(model)
    for _ in range(10):
        recent.append(step(model, optimizer, batch()))


@answer()
def list_that_has_filled():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(14):
        keep.append(step(model, optimizer, batch()))
        del keep[:-10]


@answer()
def replay_buffer():
    model = mlp()
    optimizer = sgd(model)
    for index in range(30):
        output = step(model, optimizer, batch())
        if index < 12:
            keep.append(output)
        else:
            keep[1 + index * 7 % 11] = output


@answer()
def small_lru_cache():
    model = mlp().requires_grad_(False)
    embed = functools.lru_cache(maxsize=16)(lambda _prompt: model(batch()))
    for prompt in range(10):
        embed(prompt)


@answer()
def outputs_of_each_epoch():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(2):
        outputs = []
        for _ in range(8):
            outputs.append(step(model, optimizer, batch()))


@answer()
def a_list_that_is_dropped_before_the_work_goes_on():
    requests = [(batch(2), batch(48)) for _ in range(6)]
    answers = [answer for answer, _ in requests]
    del requests
    keep.extend([answers, batch(60)])


@answer()
def predictions_of_each_evaluation():
    model = mlp()
    for _ in range(3):
        train(model)
        with torch.no_grad():
            torch.cat([model(batch()) for _ in range(8)]).mean()


@answer()
def metric_with_reset():
    model, metric = mlp(), Metric()
    optimizer = sgd(model)
    for index in range(18):
        if index % 6 == 0:
            metric.predictions.clear()
        metric.predictions.append(step(model, optimizer, batch()))


@answer()
def one_generation():
    Decoder().generate(40)


@answer()
def many_generations():
    model = Decoder()
    for tokens in [3, 30, 8, 2, 25, 35]:
        model.generate(tokens)


@answer()
def features_made_before_training():
    encoder = mlp().requires_grad_(False)
    features = [encoder(batch()) for _ in range(10)]
    head = mlp(1)
    optimizer = sgd(head)
    for data in features:
        step(head, optimizer, data)


@answer()
def gallery_made_before_queries():
    encoder = mlp().requires_grad_(False)
    gallery = [encoder(batch()) for _ in range(10)]
    for _ in range(3):
        query = encoder(batch(1))
        torch.stack([(query @ entry.T).max() for entry in gallery])


@answer(oom="capacity")
def unrolled_until_full():
    cell, state = mlp(), batch()
    while True:
        state = cell(state).tanh()


@answer(oom="capacity")
def unrolled_with_a_loss_at_each_position():
    cell, head, state, loss = mlp(1), nn.Linear(1024, 4096), batch(4), 0
    while True:
        state = cell(state).tanh()
        loss = loss + head(state).logsumexp(-1).mean()


@answer(oom="capacity")
def layers_built_until_full():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(4096, 4096) * 0.02)

    nn.ModuleList([Block() for _ in range(100)])


@answer(oom="capacity")
def batch_too_large():
    train(mlp(16), mib=200)


@answer()
def accumulation():
    model = mlp(32)
    optimizer = sgd(model)
    for _ in range(3):
        for _ in range(4):
            model(batch(8)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


@answer()
def recurrent_state():
    class Cell(nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = nn.Parameter(torch.zeros(1024))

        def forward(self, state):
            return state + self.bias

    cell, state = Cell(), batch(128)
    optimizer = sgd(cell)
    for _ in range(5):
        state = cell(state.detach())
        state.sum().backward()
        optimizer.step()


@answer()
def teacher_and_student():
    teacher = mlp(32)
    train(teacher, mib=1)
    student = mlp(32)
    optimizer = sgd(student)
    for _ in range(3):
        data = batch()
        output = student(data)
        with torch.no_grad():
            target = teacher(data)
        (output - target).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


@answer()
def moving_average_of_weights():
    model = mlp(32)
    average, optimizer = copy.deepcopy(model), sgd(model)
    average.load_state_dict(model.state_dict())
    for _ in range(4):
        step(model, optimizer, batch())
        torch._foreach_lerp_([*average.state_dict().values()], [*model.state_dict().values()], 0.1)


@answer()
def pipeline_of_three_models():
    encoder, denoiser, decoder = mlp(32), mlp(32), mlp(32)
    with torch.no_grad():
        latents = encoder(batch())
        for _ in range(6):
            latents = denoiser(latents)
        decoder(latents)


@answer()
def checkpoint_that_is_dropped():
    model, file = mlp(64), io.BytesIO()
    torch.save(model.state_dict(), file)
    model.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    train(model, mib=8)


@answer()
def checkpoint_that_becomes_the_weights():
    model, file = mlp(64), io.BytesIO()
    torch.save(model.state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()))
    model.load_state_dict(state, assign=True)
    train(model, mib=8)


@answer()
def start_that_each_fold_restores():
    model = mlp(64)
    start = copy.deepcopy(model.state_dict())
    for _ in range(3):
        model.load_state_dict(start)
        train(model, mib=4)


@answer()
def fresh_model_for_each_fold():
    for _ in range(4):
        train(mlp(16))


@answer()
def cycle_that_is_in_use():
    sample, model = Sample(), mlp()
    optimizer = sgd(model)
    for _ in range(6):
        step(model, optimizer, sample.loader())


@answer()
def hook_that_keeps_the_latest():
    model, latest = mlp(), {}
    model[0].register_forward_hook(
        lambda _module, _inputs, output: latest.update(a=output.detach())
    )
    train(model, 8)


@answer()
def temporary_in_each_layer():
    class Block(nn.Module):
        def forward(self, data):
            return (data * 2).relu()

    nn.Sequential(*(Block() for _ in range(30)))(batch(64))


@answer()
def one_side_stream():
    stream = torch.cuda.Stream()
    for _ in range(8):
        with torch.cuda.stream(stream):
            batch(512)


@answer()
def largest_graph_first():
    capture_graphs(range(128, 32, -24), torch.cuda.graph_pool_handle())


@answer()
def batch_size_finder():
    model = mlp(16)
    for mib in (400, 200, 50):
        try:
            return train(model, mib=mib)
        except torch.OutOfMemoryError:
            continue


@answer()
def last_three_checkpoints_and_their_mean():
    model, best = mlp(6), []
    for _ in range(8):
        train(model, mib=1)
        best = [*best, copy.deepcopy(model.state_dict())][-3:]
    model.load_state_dict({name: sum(state[name] for state in best) / 3 for name in best[0]})
    keep.append(best)
    model(batch(1))


def trained(model):
    train(model, steps=4, mib=1)
    return model


@answer()
def ensemble_that_runs_at_the_end():
    keep.extend(trained(mlp(8)) for _ in range(5))
    with torch.no_grad():
        sum(model(batch(1)) for model in keep)


@answer()
def ensemble_in_one_module():
    class Ensemble(nn.ModuleList):
        def forward(self, data):
            return sum(model(data) for model in self)

    keep.append(Ensemble([trained(mlp(8)) for _ in range(5)]))
    with torch.no_grad():
        keep[0](batch(1))


@answer()
def snapshots_that_vote():
    model = mlp(8)
    for _ in range(5):
        keep.append(copy.deepcopy(trained(model)))
    with torch.no_grad():
        sum(snapshot(batch(1)) for snapshot in keep)


@answer()
def folds_whose_states_are_each_loaded_again():
    for _ in range(5):
        keep.append(trained(mlp(8)).state_dict())
    model = mlp(8)
    for state in keep:
        model.load_state_dict(state)
        model(batch(1))


@answer()
def boosting_in_which_every_model_runs_in_each_round():
    for _ in range(5):
        keep.append(mlp(8))
        optimizer = sgd(keep[-1])
        for _ in range(4):
            with torch.no_grad():
                data = sum((model(batch(1)) for model in keep[:-1]), batch(1))
            step(keep[-1], optimizer, data)


@answer()
def soup_of_the_folds():
    for _ in range(5):
        keep.append(trained(mlp(8)).state_dict())
    mlp(8).load_state_dict({name: sum(state[name] for state in keep) / 5 for name in keep[0]})


@answer()
def models_that_are_averaged():
    members = [trained(mlp(8)) for _ in range(5)]
    mean = torch.optim.swa_utils.AveragedModel(members[0])
    for member in members:
        mean.update_parameters(member)


@answer()
def average_that_is_loaded_at_the_end():
    model = mlp(16)
    optimizer = sgd(model)
    mean = {name: weight.clone() for name, weight in model.named_parameters()}
    for _ in range(6):
        step(model, optimizer, batch(1))
        mean = {
            name: weight.clone().lerp(mean[name].detach(), 0.9)
            for name, weight in model.named_parameters()
        }
    model.load_state_dict(mean)
    keep.append(model)


@answer(oom="capacity")
def embeddings_before_a_request_that_is_too_large():
    encoder = mlp().eval()
    with torch.no_grad():
        embeddings = torch.cat([encoder(batch(8)) for _ in range(20)])
        embeddings @ embeddings.T


@answer(oom="capacity")
def views_that_wait_for_one_backward_pass():
    model = mlp(4)
    optimizer = sgd(model)
    views = [model(batch(64)) for _ in range(16)]
    torch.stack(views).var(0).mean().backward()
    optimizer.step()


@answer(oom="capacity")
def micro_batches_whose_losses_are_summed():
    model = mlp(4)
    optimizer = sgd(model)
    sum(model(batch(64)).mean() for _ in range(16)).backward()
    optimizer.step()


@answer()
def few_features_before_another_model():
    encoder = mlp().eval()
    with torch.no_grad():
        features = torch.cat([encoder(batch(1)) for _ in range(8)])
    keep.extend([features, mlp(4)])
