"""Programs that use the allocator through PyTorch. Each runs in a child that is forked before CUDA
starts, and leaves what it returns in `NAME.json`."""

import faulthandler
import json
import os
import sys
import traceback
from pathlib import Path

import torch
import torch_scenarios_cpu
import torch_scenarios_cuda

SCENARIOS = {**vars(torch_scenarios_cpu), **vars(torch_scenarios_cuda)}


def run(name):
    faulthandler.enable()
    try:
        Path(f"{name}.json").write_text(json.dumps(SCENARIOS[name]()))
    except BaseException:
        Path(f"{name}.error").write_text(traceback.format_exc())
    # A full exit takes a second, so it is for those that leave tensors for it to free.
    (sys.exit if torch_scenarios_cpu.kept_until_exit else os._exit)(0)


if __name__ == "__main__":
    # Optimizers import this at their first use, which would cost each child seconds.
    __import__(f"{torch.__name__}._dynamo")
    for name in sys.argv[1:]:
        if (child := os.fork()) == 0:
            run(name)
        if status := os.waitpid(child, 0)[1]:
            Path(f"{name}.error").write_text(f"it ended with wait status {status}")
