"""A GPU memory profiler: see what fills the peak, and which line made it.

    with vramscope.record("run.vram"):
        vramscope.name_models({"unet": unet})
        with vramscope.phase("denoise"):
            ...

While nothing records, the marking calls do nothing, so they can stay in a program.
"""

from ._allocator import install, on_pressure
from ._control import active, record, start, stop
from ._launch import follow_parent as _follow_parent
from ._marks import mark, name_models, phase, release, reset, tag, tag_tensor
from ._native import version as __version__
from ._report import report
from ._steps import next_run, step, watch_steps

__all__ = [
    "__version__",
    "active",
    "install",
    "mark",
    "name_models",
    "next_run",
    "on_pressure",
    "phase",
    "record",
    "release",
    "report",
    "reset",
    "start",
    "step",
    "stop",
    "tag",
    "tag_tensor",
    "watch_steps",
]

_follow_parent()
