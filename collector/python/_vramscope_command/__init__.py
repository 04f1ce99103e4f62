"""The `vramscope` command, which is the same code as the one that cargo installs.

It stands beside the package, since importing that would take a third of the time of a report.
"""

import os
import signal
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from types import ModuleType

_NATIVE = "vramscope._native"


def _load_native() -> ModuleType:
    package = os.path.join(os.path.dirname(os.path.dirname(__file__)), "vramscope")
    spec = PathFinder.find_spec(_NATIVE, [package])
    if spec is None or spec.loader is None:
        raise ImportError(f"{package} lacks its native module; install vramscope again")
    native = module_from_spec(spec)
    spec.loader.exec_module(native)
    return native


def main() -> int:
    # Python's own handler would put Ctrl-C off until the command returns.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    native = sys.modules.get(_NATIVE) or _load_native()
    return int(native.run_command(["vramscope", *sys.argv[1:]]))
