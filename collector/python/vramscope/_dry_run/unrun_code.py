"""Finds the code of the program's own files that has not run yet, and would take GPU memory.

Only what is known to be heavy counts: a model, a backward pass, a matrix product and their like.
Logging, saving and a scheduler's step are often still to come, and must leave no doubt.
"""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

import torch

from .. import _source
from .._torch.objects import base_names, is_a
from .conditions import Conditions, as_block
from .reached import Reached
from .variables import Variables, globals_of, is_known

_HEAVY = re.compile(
    r"(manual_)?backward|grad|jacobian|hessian|[hvj][vj]p|vmap|functional_call|forward|generate"
    r"|(.*_)?sample(_loop)?|update_bn|matmul|b?mm|einsum|cdist|svd.*|eig.*|qr|p?inv|solve|lstsq"
    r"|conv(_transpose)?\dd|scaled_dot_product_attention|interpolate|grid_sample|unfold|one_hot"
    r"|(log_)?softmax|kl_div|repeat(_interleave)?|i?r?fft[2n]?"
)
# Variables that are called, and by their names hold no model.
_NO_MODEL = re.compile(r"tokeniz|transform$|process|schedul|callback|hook|metric|^lr|_lr|fn$|cls")
# Those of Lightning and of a Trainer's callbacks. A test or a prediction may never be asked for.
_HOOK = re.compile(r"on_(?!test|predict|exception|load|before|after).*")
_SIZE = re.compile(
    r"(?!mean|avg|total|sum)(.*_)?(batch_?size|bs|seq(_?len(gth)?)?|max_len(gth)?|resolution"
    r"|ctx|sz|imgsz|(img|image|crop|block|context|window)_?(size|len|length))|size|length",
    re.IGNORECASE,
)
_COPIES = re.compile(r"deepcopy|AveragedModel|ModelEma.*|EMA.*")
_UNFREEZES = re.compile(r"^(requires_grad_|add_param_group)$|unfreeze")
_NAME_FIELDS = ("id", "attr", "arg", "name")
_LEAVES = (ast.Continue, ast.Return)


class File:
    def __init__(self, path: str, source: _source.Source, frames: list[FrameType]) -> None:
        own = [frame for frame in frames if frame.f_code.co_filename == path]
        self.path, self.source = path, source
        self.variables = Variables(source, own[0].f_globals if own else globals_of(path), own)
        self.conditions = Conditions(self.variables)

    def place(self, node: Any) -> str:
        return f"{os.path.basename(self.path)}:{node.lineno}"


class UnrunCode:
    """Reads the program as it stands now, and is thrown away afterwards."""

    def __init__(self, reached: Reached, model_names: set[str], has_frozen_weights: bool) -> None:
        """`reached` has what has run an operator on the GPU."""
        self._reached, self._model_names = reached, model_names
        self.has_frozen_weights = has_frozen_weights
        self._frames = _source.users_frames()
        self._files: dict[str, File | None] = {}
        paths = [*(frame.f_code.co_filename for frame in self._frames), *reached.by_file]
        self._active = [file for path in dict.fromkeys(paths) if (file := self.file(path))]
        self._read: set[ast.AST] = set()

    def file(self, path: str) -> File | None:
        if path not in self._files:
            source = _source.of_file(path)
            self._files[path] = File(path, source, self._frames) if source else None
        return self._files[path]

    def reasons(self) -> Iterator[str]:
        """Each follows the words "the program"."""
        for file, block in self._blocks_in_use():
            for node in file.conditions.live(block):
                if self._has_untaken_branch(file, node):
                    place = file.place(node)
                    yield f"was stopped before the work at {place}, which only some steps do"
                elif self._varies_size(file, node):
                    yield f"was stopped before the size at {file.place(node)} had all its values"
        for file, block in (*self._blocks_ahead(), *self._hooks()):
            if node := self._first_work(file, block):
                yield f"was stopped before the work at {file.place(node)}"

    def _has_run(self, file: File, nodes: Iterable[ast.AST]) -> bool:
        return any(self._reached.has(file.path, node) for node in nodes)

    def _blocks_in_use(self) -> Iterator[tuple[File, list[ast.stmt]]]:
        """The bodies that have used the GPU, and those of the functions that they call."""
        blocks = [(file, file.source.tree) for file in self._active]
        waiting: list[tuple[File, Any]] = blocks + [
            (file, function)
            for file in self._active
            for functions in file.source.functions.values()
            for function in functions
            if self._has_run(file, [function]) or self._is_hook(file, function)
        ]
        seen = set()
        for file, scope in waiting:
            if scope not in seen:
                seen.add(scope)
                yield file, scope.body
                for node in file.conditions.live(scope.body):
                    waiting += self.definitions(file, node) if isinstance(node, ast.Call) else []

    def _blocks_ahead(self) -> Iterator[tuple[File, list[ast.stmt]]]:
        """What follows the loop that makes the steps. All within that loop has had its turn."""
        running = [
            (file, node)
            for frame in self._frames
            if (file := self.file(frame.f_code.co_filename))
            for node in file.source.running(frame)[:1]
        ]
        innermost = running[0][1] if running else None
        if isinstance(innermost, ast.Call) and "step" in _source.name_of(innermost):
            loops = [file.source.loops_around(node) for file, node in running]
            depth = next((depth for depth, around in enumerate(loops) if around), None)
            if depth is None:
                del running[0]
            else:
                running[: depth + 1] = [(running[depth][0], loops[depth][0])]
        for file, node in running:
            yield file, list(file.source.statements_after(node))

    def _hooks(self) -> Iterator[tuple[File, list[ast.stmt]]]:
        for file in self._active:
            for functions in file.source.functions.values():
                for function in functions:
                    if self._is_hook(file, function) and not self._has_run(file, [function]):
                        yield file, function.body

    def _is_hook(self, file: File, function: _source.Function) -> bool:
        owner = file.source.parents[function]
        if not isinstance(owner, ast.ClassDef) or not _HOOK.fullmatch(function.name):
            return False
        return file.variables.instances(owner) != []

    def _has_untaken_branch(self, file: File, node: ast.AST) -> bool:
        if not isinstance(node, (ast.If, ast.IfExp)) or not file.conditions.changes(node.test):
            return False
        if file.conditions.outcome(node.test) is not None:
            return False
        arms = [as_block(node.body), as_block(node.orelse)]
        if isinstance(node, ast.If) and isinstance(node.body[-1], _LEAVES):
            outer = file.source.parents[node]
            block = next(b for _, b in ast.iter_fields(outer) if type(b) is list and node in b)
            arms[1] = arms[1] + block[block.index(node) + 1 :]
        unrun = (arm for arm in arms if not self._has_run(file, arm))
        return any(self._first_work(file, arm) for arm in unrun)

    def _varies_size(self, file: File, node: Any) -> bool:
        """The size of a last batch is what is left over, so it is told by its subtraction."""
        if isinstance(node, ast.keyword) and not isinstance(node.value, ast.Name):
            targets: list[Any] = [node]
        elif isinstance(node, ast.Return) and node.value:
            targets = [file.source.function_of(node)]
        elif isinstance(node, (ast.Assign, ast.AugAssign)):
            targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
        else:
            return False
        names = (getattr(one, field, None) for one in targets for field in _NAME_FIELDS)
        if not any(name and _SIZE.fullmatch(name) for name in names):
            return False
        for part in ast.walk(node.value):
            is_measured = _source.last_name(part) in ("shape", "size", "len")
            if isinstance(part, ast.Sub) or (is_measured and part is not node.value):
                return False
        tests = [outer.test for outer in file.source.ancestors(node) if isinstance(outer, ast.If)]
        loops = file.source.loops_around(node)
        is_multiplied = isinstance(getattr(node, "op", None), ast.Mult)
        if is_multiplied and not file.variables.running.isdisjoint(loops):
            return True
        is_keyword = isinstance(node, ast.keyword)
        return any(map(file.conditions.changes, [node.value, *([] if is_keyword else tests)]))

    def _first_work(self, file: File, block: Iterable[ast.AST]) -> Any:
        for node in file.conditions.live(block):
            if self.has_frozen_weights and unfreezes(node):
                return node
            is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult)
            is_work = is_product or isinstance(node, ast.Call)
            if (
                is_work
                and not self._has_run(file, [node])
                and (is_product or self._works(file, node))
            ):
                return node
        return None

    def _works(self, file: File, call: ast.Call) -> bool:
        callee, name = file.variables.value_of(call.func), _source.name_of(call)
        if is_a(callee, torch.nn.Module) or _is_pipeline(callee):
            return _package(type(callee)) not in ("torchmetrics", "torchvision.transforms")
        if _COPIES.fullmatch(name) and call.args:
            copied = _root(call.args[0])
            is_model = is_a(file.variables.value_of(copied), torch.nn.Module)
            return is_model or _source.root_of(copied) in self._model_names
        if functions := self.definitions(file, call):
            if any(self._has_run(home, [function]) for home, function in functions):
                return False
            unread = [
                (home, function) for home, function in functions if function not in self._read
            ]
            # While it is being read, a function that calls itself is not read again.
            self._read.update(function for _, function in unread)
            works = any(self._first_work(home, function.body) for home, function in unread)
            self._read.difference_update(function for _, function in unread if works)
            return works
        if _source.is_reporting(call) and name != "log_softmax":
            return False
        root = file.variables.value_of(_root(call))
        if is_a(root, ModuleType) and not root.__name__.startswith("torch"):
            return False
        if _HEAVY.fullmatch(name) or name in self._model_names:
            return _source.root_of(call) != "random"
        is_variable = isinstance(call.func, ast.Name) and name in file.source.stores
        is_part = _source.root_of(call) == "self" and "." + name in file.source.stores
        is_unset = callee is None or not is_known(callee)
        may_be_model = is_variable or is_part or self._is_parameter(file, call)
        return may_be_model and is_unset and not _NO_MODEL.search(name)

    def _is_parameter(self, file: File, call: ast.Call) -> bool:
        function = file.source.function_of(call)
        names = [argument.arg for argument in function.args.args] if function else []
        return isinstance(call.func, ast.Name) and call.func.id in names

    def definitions(self, file: File, call: ast.Call) -> list[tuple[File, _source.Function]]:
        """The functions of the program's own files that the call may mean."""
        callee, name = file.variables.value_of(call.func), _source.name_of(call)
        while is_a(callee, FunctionType) and "__wrapped__" in vars(callee):
            callee = callee.__wrapped__
        if is_a(callee, FunctionType):
            code = callee.__code__
            home = self.file(code.co_filename) if _source.is_users(code.co_filename) else None
            namesakes = home.source.functions.get(code.co_name, []) if home else []
            # The code's first line is that of the first decorator.
            later = [one for one in namesakes if one.lineno >= code.co_firstlineno]
            return [(home, min(later, key=lambda one: one.lineno))] if home and later else []
        if isinstance(call.func, ast.Name):
            return [(file, function) for function in file.source.definitions(call)]
        if is_known(callee) or _source.is_light(call) or name == "forward":
            return []
        return [(home, one) for home in self._active for one in home.source.definitions(call)]


def unfreezes(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return _UNFREEZES.search(_source.name_of(node)) is not None
    is_assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    return is_assigned and getattr(node, "attr", "") == "requires_grad"


def _root(node: ast.expr) -> ast.expr:
    while isinstance(node, (ast.Attribute, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node


def _package(kind: type) -> str:
    parts = kind.__module__.split(".")
    return ".".join(parts[: 2 if parts[0] == "torchvision" else 1])


def _is_pipeline(value: object) -> bool:
    return any(name in ("DiffusionPipeline", "Pipeline") for name in base_names(value))
