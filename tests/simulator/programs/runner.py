"""Runs scenarios, each in a child that is forked before CUDA starts, so torch is imported once."""

import faulthandler
import json
import os
import sys
import traceback
from pathlib import Path

import memory_scenarios
import model_scenarios
import strict_scenarios
import system_scenarios

MODULES = [memory_scenarios, model_scenarios, strict_scenarios, system_scenarios]
SCENARIOS = {name: value for module in MODULES for name, value in vars(module).items()}


def run(label, name, variables):
    os.dup2(os.open(f"{label}.stderr", os.O_WRONLY | os.O_CREAT), 2)
    faulthandler.enable()
    os.environ.update(variables)
    try:
        Path(f"{label}.json").write_text(json.dumps(SCENARIOS[name]()))
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(0)


if __name__ == "__main__":
    # Optimizers import this at their first use, which would cost each child seconds.
    __import__("torch._dynamo")
    for label, (name, variables) in json.loads(sys.argv[1]).items():
        if (child := os.fork()) == 0:
            run(label, name, variables)
        os.waitpid(child, 0)
