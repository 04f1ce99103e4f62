"""Loops that are ended after three steps, each in a child of its own.

A line that ends in `# later` is work that the run has not seen. A job without one is seen in full.
"""

import argparse
import copy
import gc
import itertools
import multiprocessing
import random
import sys

import torch
from jobs import make, tokens, train
from later_helpers import Meter, penalty
from torch import nn

args = argparse.Namespace(distill=False, prompts=None, every=16, sample=True, sizes=[4, 64])
config = {"eval": {"enabled": False}, "stages": [{"seq_len": 8}, {"seq_len": 64}]}


def parts():
    model = nn.Linear(8, 8).cuda()
    return model, torch.optim.Adam(model.parameters()), torch.ones(4, 8, device="cuda")


def penalty_on_every_sixteenth_step():
    model, optimizer, x = parts()
    for i in range(1, 40):
        loss = model(x.requires_grad_()).sum()
        is_due = i % args.every == 0
        if is_due:  # later
            loss = loss + torch.autograd.grad(loss, x, create_graph=True)[0].sum()
        loss.backward()
        optimizer.step()


def penalty_from_the_first_step():
    model, optimizer, x = parts()
    for i in range(40):
        loss = model(x.requires_grad_()).sum()
        if i % 16 == 0:
            loss = loss + torch.autograd.grad(loss, x, create_graph=True)[0].sum()
        loss.backward()
        optimizer.step()


def penalty_of_another_file_in_an_expression():
    model, optimizer, x = parts()
    done = 0
    while done < 40:
        done += 1
        (model(x).sum() + (penalty(model, x) if done % 8 == 0 else 0)).backward()  # later
        optimizer.step()


def second_loss_after_a_warm_up():
    (model, optimizer, x), critic = parts(), nn.Linear(8, 1).cuda()

    def update(number):
        output = model(x)
        if number < 20:  # later
            return output.sum()
        return critic(output).sum()

    for i in range(40):
        update(i).backward()
        optimizer.step()


def other_batch_in_later_epochs():
    model, optimizer, x = parts()
    for epoch in range(4):
        for _ in range(5):
            if epoch < 2:  # later
                model(x).sum().backward()
            else:
                model(torch.cat([x] * 9)).sum().backward()
            optimizer.step()


def object_with_a_counter():
    class Mining:
        def __init__(self):
            self.calls = 0

        def loss(self, features):
            self.calls += 1
            if self.calls > 30:  # later
                features = features @ features.T
            return features.sum()

    (model, optimizer, x), mining = parts(), Mining()
    for _ in range(40):
        mining.loss(model(x)).backward()
        optimizer.step()


def bank_that_fills():
    (model, optimizer, x), bank = parts(), []
    for _ in range(40):
        model(x).sum().backward()
        optimizer.step()
        bank.append(x.cpu())
        if len(bank) >= 20:  # later
            torch.cdist(torch.cat(bank).cuda(), x)


def length_on_a_schedule():
    job = make()
    for step in range(400):
        seq_len = 8 * (1 + step // 100)  # later
        train(*job, tokens(4, seq_len))


def batch_that_is_doubled():
    job, batch_size = make(), 4
    for step in range(400):
        if step == 100:
            batch_size *= 2  # later
        train(*job, tokens(batch_size, 8))


def last_batch_that_is_smaller():
    job = make()
    for start in range(0, 98, 4):
        batch_size = min(4, 98 - start)
        train(*job, tokens(batch_size, 8))


def other_model_after_the_loop():
    (model, optimizer, x), decoder = parts(), nn.Linear(8, 8).cuda()
    for _ in range(40):
        model(x).sum().backward()
        optimizer.step()
    if args.sample:
        decoder(x)  # later


def inference_with_a_rare_step():
    model, x = nn.Linear(8, 8).cuda(), torch.ones(4, 8, device="cuda")
    for i in range(1, 40):
        output = model(x)
        if i % 20 == 0:  # later
            torch.linalg.svd(output)


def bookkeeping_on_later_steps():
    (model, optimizer, x), meter = parts(), Meter()
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    for step in range(1, 40):
        loss = model(x).sum()
        loss.backward()
        if step % 10 == 0:
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            scheduler.step()
            print(meter.rate(model), loss.item(), random.sample(range(9), 2))
            torch.save(model.state_dict(), "/dev/null")
            gc.collect()
        optimizer.step()
    print(torch.stack([loss]).mean().item())


def work_that_is_switched_off():
    (model, optimizer, x), teacher = parts(), nn.Linear(8, 8).cuda()
    for step in range(1, 40):
        loss = model(x).sum()
        if args.distill and step > 10:
            loss = loss + teacher(x).sum()
        if x.dim() == 3:
            loss = loss + teacher(x[0]).sum()
        loss.backward()
        optimizer.step()
        if args.prompts is not None and step % 20 == 0:
            model(x)
    if args.distill:
        teacher(x)


def branches_among_layers():
    model, optimizer, x = parts()
    for _ in range(40):
        y = model(x)
        for i in range(2):
            y = y @ y.T @ y if i > 5 else y + 1
        y.sum().backward()
        optimizer.step()


def run_epoch(model, x, optimizer=None):
    for _ in range(5):
        loss = model(x).sum()
        if optimizer:
            loss.backward()
            optimizer.step()


def one_function_that_trains_and_validates():
    model, optimizer, x = parts()
    for _ in range(3):
        run_epoch(model, x, optimizer)
        run_epoch(model, x.new_ones(99, 8))  # later


def final_test_that_is_like_the_validation():
    model, optimizer, x = parts()
    val_data = test_data = x
    run_epoch(model, val_data)
    run_epoch(model, x, optimizer)
    run_epoch(model, test_data)


def sweep_of_batch_sizes():
    for _lr, batch_size in itertools.product([0.1, 0.01], args.sizes):  # later
        job = make()
        for _ in range(5):
            train(*job, tokens(batch_size, 8))


def sweep_of_rates_and_seeds():
    for _lr, seed in itertools.product([0.1, 0.01], args.sizes):
        torch.manual_seed(seed)
        job = make()
        for _ in range(5):
            train(*job, tokens(4, 8))


def stages_of_a_config():
    job = make()
    for stage in config["stages"]:  # later
        for _ in range(5):
            train(*job, tokens(4, stage["seq_len"]))


def list_of_batches_whose_last_is_smaller():
    job, batches = make(), list(zip(tokens(30, 8).split(4), range(8), strict=True))
    for data, _label in batches:
        train(*job, data)


def list_of_requests_with_a_long_one():
    model, requests = nn.Linear(8, 8).cuda(), [torch.ones(n, 8) for n in (4, 4, 4, 4, 4, 99)]
    for request in requests:  # later
        model(request.cuda())


def function_that_ramps_the_batch():
    def get_batch_size(done):
        return 4 if done < 10 else 64  # later

    job = make()
    for i in range(40):
        train(*job, tokens(get_batch_size(i), 8))


def copy_of_the_model_in_a_later_epoch():
    (model, optimizer, x), kept = parts(), []
    for epoch in range(4):
        run_epoch(model, x, optimizer)
        if epoch >= 2:  # later
            kept.append(copy.deepcopy(model))


class Learner:
    def __init__(self, settings):
        self.settings, self.teacher = settings, None
        self.model, self.optimizer, self.x = parts()

    def loss(self, step):
        if self.teacher is not None and step > 10:
            return self.teacher(self.x).sum()
        if self.settings["eval"].get("enabled", False) and step % 10 == 9:
            self.model(self.x)
        return self.model(self.x).sum()


def work_that_an_objects_settings_switch_off():
    learner = Learner(config)
    for step in range(40):
        learner.loss(step).backward()
        learner.optimizer.step()


def evaluation_without_its_data():
    model, optimizer, x = parts()
    held_out, splits = None, {"train": x}
    if args.distill:
        held_out = x
    for _ in range(3):
        run_epoch(model, x, optimizer)
        if held_out is not None or "validation" in splits or args.prompts in ("all", "some"):
            model(held_out)


def evaluation_whose_data_is_made_later():
    model, optimizer, x = parts()
    held_out = None
    run_epoch(model, x, optimizer)
    held_out = x
    if held_out is not None:
        model(held_out)  # later


class Sampler:
    def on_epoch_end(self, model, x):
        return model(x)  # later, in a job that has such an object


def callback_that_is_registered():
    (model, optimizer, x), _callbacks = parts(), [Sampler()]
    run_epoch(model, x, optimizer)


if __name__ == "__main__":
    import torch._dynamo  # Once, rather than for each child's optimizer.

    for job in sys.argv[1:]:
        child = multiprocessing.get_context("fork").Process(target=globals()[job])
        child.start()
        child.join()
        assert child.exitcode == 0, job
        print(job, child.pid, flush=True)
