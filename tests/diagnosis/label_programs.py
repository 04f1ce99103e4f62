"""Programs whose memory and phases must get true labels. Each is forked, and leaves NAME.vram."""

import gc
import os

import torch
import torch._dynamo  # Once, rather than for each child's optimizer.
from corpus_parts import Decoder, batch, mlp, sgd, step, train
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore

import vramscope


def frozen_base_under_autocast():
    model = nn.Sequential(mlp(4).requires_grad_(False), mlp(2))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        with torch.autocast("cuda", torch.bfloat16):
            step(model, optimizer, batch())


def train_on_gpu(model):
    optimizer = sgd(model)
    for _ in range(2):
        step(model, optimizer, batch(1).cuda())


def data_parallel():
    torch.set_default_device(None)
    torch.distributed.init_process_group(
        "nccl", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    train_on_gpu(nn.parallel.DistributedDataParallel(mlp(8).cuda()))


def fully_sharded():
    torch.set_default_device(None)
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=4)
    train_on_gpu(fully_shard(mlp(16), mesh=torch.distributed.init_device_mesh("cuda", (4,))))


def training_and_evaluation():
    model = mlp()
    train(model)
    with torch.no_grad():
        model.eval()(batch(64))


def average_and_teacher():
    student, teacher, average = mlp(), mlp().eval(), mlp()
    optimizer = sgd(student)
    for turn in range(1, 9):
        with torch.no_grad():
            target = teacher(batch()) + teacher(batch())
        step(student, optimizer, target)
        with torch.no_grad():
            for _ in range(2 * (turn % 4 == 0)):
                average(batch(64))


def generation():
    Decoder().generate(8)


def two_of_one_class():
    teacher, student = mlp(), mlp()
    optimizer = sgd(student)
    step(student, optimizer, teacher(batch()).detach())
    del student, optimizer
    vramscope.release("Sequential")


def layers_in_a_list():
    layers, data = [nn.Linear(1024, 1024, bias=False) for _ in range(4)], batch()
    for layer in layers:
        data = layer(data)


# A child that looks through these objects would have to copy every page of them.
gc.freeze()
for program in (
    frozen_base_under_autocast,
    data_parallel,
    fully_sharded,
    training_and_evaluation,
    average_and_teacher,
    generation,
    two_of_one_class,
    layers_in_a_list,
):
    if os.fork() == 0:
        torch.set_default_device("cuda")
        with vramscope.record(f"{program.__name__}.vram"):
            program()
        os._exit(0)
    assert os.wait()[1] == 0
