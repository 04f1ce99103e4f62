"""The Python side of `vramscope record --dry-run`.

The simulated GPU allocates as a real one does, but its kernels compute nothing. This package keeps
the program on the path that it would really take, and says where it cannot:

- `dispatch` stands between PyTorch's operators (`operators`) and their CUDA kernels.
- `evaluate` works out small results on the CPU, and `contents` remembers which ones are true.
- `readback` answers when a value leaves the device, and `doubts` reports an unknown one that
  `flow` finds to decide something.
- `coverage`, `batches`, `casualties`, `early_stops`, `free_memory`, `generation` and `streams` say
  what the run has not shown. `later_work` and `later_passes` read the source for what `--steps` cut
  off, with `unrun_code`, `conditions`, `variables` and `reached`.
- `ranks` stands in for the other processes of a distributed job, and `launchers` starts one rank.
- `libraries` reports what the simulator made up or refused, and `nccl` takes NCCL's buffers.
- `empty_weights` spares the download of a model, and `host_weights` its initialisation.
- `bindings` puts the simulated GPU under CuPy.
- `guard` names the files that are written as usual, and `publishing` turns uploads off.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from .._imports import when_imported
from .._session import Session, refuse
from . import bindings, empty_weights, guard, launchers, publishing

if TYPE_CHECKING:
    from .._progress import Progress


def begin(simulation: dict[str, Any]) -> None:
    """Called as each Python of a dry run starts, before torch is imported."""
    launchers.prepare(simulation)
    guard.watch()
    publishing.turn_off()
    bindings.watch()
    empty_weights.watch()
    when_imported("torch", lambda: _attach(simulation))


def observe(session: Session, progress: Progress) -> None:
    """Watches, for as long as a recording lasts, for what its verdict must allow for."""
    from . import (
        batches,
        casualties,
        coverage,
        doubts,
        early_stops,
        free_memory,
        generation,
        libraries,
        status_line,
        streams,
    )

    coverage.watch(session, progress, batches.watch(session, progress))
    casualties.watch(session)
    early_stops.watch(session)
    session.cleanups.callback(libraries.finish)
    free_memory.watch(session)
    generation.watch(session, doubts.unseen)
    streams.watch(session)
    status_line.watch(session, progress)


def _attach(simulation: dict[str, Any]) -> None:
    torch = sys.modules["torch"]
    if torch.version.cuda is None:
        refuse(
            f"a dry run needs a CUDA build of torch, and {sys.executable} has {torch.__version__}. "
            "On Linux, PyPI's is one, and installs with no GPU: pip install --force-reinstall torch"
        )
    from . import dispatch, host_weights, istft, nms, ranks, triton_kernels

    dispatch.install()
    host_weights.install()
    istft.watch()
    nms.watch()
    triton_kernels.watch()
    ranks.install(alone=simulation["world_size"] is not None)
