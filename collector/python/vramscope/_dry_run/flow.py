"""Reads the program's source to learn whether a value decides a path or a size, or is only logged.

The value cannot be followed as the program runs: `float()`, `int()` and NumPy strip any mark from
it, and a branch that is not taken shows nothing of what it holds. So it is followed through the
syntax tree instead, from the expression that read it to each use, in no particular order.
"""

from __future__ import annotations

import ast
import enum
import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import FrameType

from .. import _source
from .._source import Function, Source, name_of, root_of
from .conditions import Conditions
from .variables import Variables

_MOST_CALLERS = 8

_TAKES_A_SIZE = frozenset(
    """empty zeros ones full rand randn randint randperm arange linspace eye view reshape expand
    repeat repeat_interleave narrow split split_with_sizes tensor_split chunk topk pad tile unfold
    interpolate resize resize_ new_empty new_zeros new_ones new_full one_hot islice DataLoader
    pack_padded_sequence""".split()
)
_SIZE_KEYWORD = re.compile(r"(^|_)(size|shape|len|length|tokens|batch|steps|layers|width|height)$")
_INTEGER_MAKERS = frozenset(("int", "ceil", "floor", "trunc"))
_REDUCTIONS = frozenset(("sum", "mean", "max", "min", "std", "median", "any", "all", "item"))
_OF_THE_SHAPE = frozenset(("shape", "size", "numel", "nelement", "len"))
# A healthy run has no NaN, so a check for one comes out in a dry run as it would on a card.
_INDEPENDENT = frozenset(
    """isnan isinf isfinite isinstance hasattr type dtype device ndim dim keys is_cuda is_tensor
    is_floating_point requires_grad training""".split()
)
_STORES = frozenset(("append", "extend", "add", "update", "insert", "setdefault", "put"))


class Kind(enum.Enum):
    LOOSE = enum.auto()
    """A float or an array. A function that is not known is taken to compute a metric from it."""
    INTEGER = enum.auto()
    """An integer or a boolean. Such a function may size something by it."""
    SHAPE = enum.auto()
    """A tensor on the GPU whose shape is made up."""


class Use(enum.Enum):
    """Each value ends a sentence about the value."""

    PATH = "which decides what runs next"
    SIZE = "which decides a size"
    UNSEEN = "whose use cannot be seen"


class _Found(Exception):
    def __init__(self, use: Use) -> None:
        self.use = use


@dataclass(frozen=True)
class _File:
    source: Source
    is_users: bool
    """In a library an attribute's name means too many things to be followed out of a function."""


_known: dict[tuple[object, ...], Use | None] = {}


def use_of(frames: Iterable[FrameType], kind: Kind, attribute: str | None = None) -> Use | None:
    """What becomes of the value that the first of these frames is reading, if it decides anything.

    With `attribute`, the value is that attribute wherever the frame's function reads it.
    """
    stack = [frame for frame, _ in zip(frames, range(_MOST_CALLERS), strict=False)]
    key = (kind, attribute, *((frame.f_code, frame.f_lasti) for frame in stack))
    if key not in _known:
        try:
            _Search(stack).begin(kind, attribute)
            _known[key] = None
        except _Found as found:
            _known[key] = found.use
        except RecursionError:
            _known[key] = Use.UNSEEN
    return _known[key]


class _Search:
    def __init__(self, stack: list[FrameType]) -> None:
        self._stack = stack
        self._seen: set[tuple[ast.AST, Kind]] = set()

    def _running(self) -> Iterator[tuple[_File, list[ast.AST]]]:
        for frame in self._stack:
            if (source := _source.of(frame)) is None:
                raise _Found(Use.UNSEEN)
            yield _File(source, _source.is_users(frame.f_code.co_filename)), source.running(frame)

    def begin(self, kind: Kind, attribute: str | None) -> None:
        file, nodes = next(self._running(), (None, []))
        if file is None:
            return
        if attribute is not None:
            functions = {file.source.function_of(node) for node in nodes}
            reads = file.source.attributes.get(attribute, [])
            nodes = [read for read in reads if file.source.function_of(read) in functions]
        for node in nodes:
            if kind is Kind.INTEGER and _reads_a_size(node):
                raise _Found(Use.SIZE)
            # A statement or an operator reads the truth of its operands.
            operands = getattr(node, "values", None) if isinstance(node, ast.BoolOp) else None
            for value in operands or [getattr(node, "test", node)]:
                self._follow(file, value, Kind.LOOSE if _is_lookup(value, kind) else kind)

    def _follow(self, file: _File, node: ast.AST, kind: Kind) -> None:
        """The value of `node` depends on the made-up one."""
        if (node, kind) in self._seen or isinstance(node, ast.JoinedStr):
            return
        self._seen.add((node, kind))
        match parent := file.source.parents.get(node):
            case ast.Attribute(attr="log_every"):
                pass  # A logger that wraps a loader yields the loader's batches as they are.
            case ast.Attribute(attr=name):
                self._pass_through(file, parent, name, kind)
            case ast.BoolOp() if self._is_settled(file, parent):
                pass
            case ast.Call(func=function) if function is not node:
                self._pass_to(file, parent, node, kind)
            case ast.Call() if isinstance(node, ast.Subscript):
                raise _Found(Use.PATH)
            case ast.keyword():
                call = file.source.parents[parent]
                if isinstance(call, ast.Call):
                    self._pass_to(file, call, parent, kind)
            case ast.Slice() if kind is not Kind.SHAPE:
                raise _Found(Use.SIZE)
            case ast.Subscript(ctx=ast.Load(), slice=index):
                is_lookup = index is node and kind is Kind.INTEGER
                self._follow(file, parent, Kind.LOOSE if is_lookup else kind)
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]) | ast.FormattedValue():
                pass
            case ast.Compare(left=ast.Constant(), ops=[ast.In() | ast.NotIn()]):
                pass
            case ast.BinOp(left=ast.Constant(value=str())):
                pass
            case ast.BinOp(op=ast.Div()) if kind is Kind.INTEGER:
                self._follow(file, parent, Kind.LOOSE)
            case ast.If() | ast.While():
                self._branch(file, parent)
            case ast.IfExp(test=test) if test is node:
                if file.source.does_work([parent.body, parent.orelse]):
                    raise _Found(Use.PATH)
                self._follow(file, parent, Kind.LOOSE)
            case ast.For() | ast.comprehension():
                self._iterate(file, parent, node, kind)
            case ast.Assign(targets=targets):
                for target in targets:
                    self._assign(file, target, kind)
            case ast.AugAssign(target=target) | ast.AnnAssign(target=target) if target is not node:
                self._assign(file, target, kind)
            case ast.NamedExpr(target=target):
                self._assign(file, target, kind)
                self._follow(file, parent, kind)
            case ast.Return() | ast.Yield():
                self._return(file, file.source.function_of(parent), kind)
            case ast.expr() if not isinstance(getattr(parent, "ctx", None), ast.Store):
                self._follow(file, parent, kind)

    def _is_settled(self, file: _File, condition: ast.expr) -> bool:
        """Whether a setting decides it, as in `args.patience is not None and loss > best`."""
        frames = [frame for frame in self._stack if _source.of(frame) is file.source]
        if not file.is_users or not frames:
            return False
        variables = Variables(file.source, frames[0].f_globals, frames)
        return Conditions(variables).outcome(condition) is not None

    def _pass_through(self, file: _File, result: ast.AST, name: str, kind: Kind) -> None:
        """`result` is what the attribute, method or function `name` makes of the value."""
        if name in _OF_THE_SHAPE:
            if kind is Kind.SHAPE:
                self._follow(file, result, Kind.INTEGER)
        elif name in _INTEGER_MAKERS and isinstance(result, ast.Call):
            self._follow(file, result, Kind.INTEGER)
        elif kind is Kind.SHAPE and name in (*_REDUCTIONS, "cpu", "tolist"):
            self._follow(file, result, Kind.LOOSE)
        elif name not in _INDEPENDENT:
            self._follow(file, result, kind)

    def _pass_to(self, file: _File, call: ast.Call, argument: ast.AST, kind: Kind) -> None:
        name, source = name_of(call), file.source
        own = source.definitions(call) if file.is_users else []
        if _source.is_reporting(call) and not own:
            return
        if name == "range":
            loop = source.parents[call]
            if source.does_work([source.parents[loop] if _is_clause(loop) else loop]):
                raise _Found(Use.PATH)
        elif own:
            for function in own:
                for parameter in _parameters(function, call, argument):
                    self._follow_name(file, parameter, function, kind)
        elif not _source.is_light(call):
            keyword = getattr(argument, "arg", None) or ""
            if name in _TAKES_A_SIZE or _SIZE_KEYWORD.search(keyword) or kind is Kind.SHAPE:
                raise _Found(Use.SIZE)
            if kind is Kind.INTEGER and name not in ("tensor", "as_tensor"):
                raise _Found(Use.UNSEEN)
        # A list keeps what it is given, and so may an object that decides when to stop.
        holder = call.func.value if isinstance(call.func, ast.Attribute) else call.func
        may_keep = name in _STORES or (file.is_users and not own and not _source.is_light(call))
        if may_keep and getattr(holder, "id", "") not in ("self", "torch", "F", *source.modules):
            self._assign(file, holder, Kind.LOOSE)
        if not own or name in _STORES:
            self._pass_through(file, call, name, kind)

    def _branch(self, file: _File, branch: ast.If | ast.While) -> None:
        source, arms = file.source, [*branch.body, *branch.orelse]
        if source.does_work(arms):
            raise _Found(Use.PATH)
        for node in (node for arm in arms for node in ast.walk(arm)):
            if isinstance(node, (ast.Break, ast.Continue)):
                skipped: Iterable[ast.AST] = source.loops_around(node)[:1]
            elif isinstance(node, ast.Return):
                skipped = [*source.loops_around(node), *source.statements_after(branch)]
                self._return(file, source.function_of(node), Kind.LOOSE)
            else:
                skipped = []
                if isinstance(getattr(node, "ctx", None), ast.Store):
                    self._assign(file, node, Kind.LOOSE)
            if source.does_work(skipped):
                raise _Found(Use.PATH)

    def _iterate(
        self, file: _File, loop: ast.For | ast.comprehension, node: ast.AST, kind: Kind
    ) -> None:
        whole = file.source.parents[loop] if _is_clause(loop) else loop
        if node is not loop.iter:
            self._follow(file, whole, Kind.LOOSE)
        elif kind is Kind.SHAPE and file.source.does_work([whole]):
            raise _Found(Use.PATH)
        else:
            for target in ast.walk(loop.target):
                if isinstance(target, ast.Name):
                    self._follow_name(file, target.id, whole, kind)

    def _assign(self, file: _File, target: ast.AST, kind: Kind) -> None:
        source = file.source
        function = source.function_of(target)
        match target:
            case ast.Name(id=name):
                outer = (node for node in source.ancestors(target) if _binds(node, name))
                self._follow_name(file, name, next(outer, source.tree), kind)
            case ast.Attribute(attr=name):
                for read in source.attributes.get(name, []):
                    is_near = source.function_of(read) is function
                    if file.is_users or (is_near and root_of(read) == root_of(target)):
                        self._follow(file, read, kind)
            case ast.Subscript(value=holder) | ast.Starred(value=holder):
                self._assign(file, holder, Kind.LOOSE)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                for part in parts:
                    self._assign(file, part, kind)

    def _follow_name(self, file: _File, name: str, scope: ast.AST, kind: Kind) -> None:
        for read in file.source.names.get(name, []):
            for outer in file.source.ancestors(read):
                if outer is scope:
                    self._follow(file, read, kind)
                if outer is scope or _binds(outer, name):
                    break

    def _return(self, file: _File, function: Function | None, kind: Kind) -> None:
        if function is None or (function, kind) in self._seen:
            return
        self._seen.add((function, kind))
        if file.is_users:
            for read in file.source.reads(function.name):
                self._follow(file, read, kind)
        was_inside = False
        for caller, nodes in self._running():
            is_inside = any(function in caller.source.ancestors(node) for node in nodes)
            if was_inside and not is_inside:
                # A library that calls the program, as `Dataset.map` does, only keeps its floats.
                if file.is_users and not caller.is_users and kind is Kind.LOOSE:
                    return
                for node in nodes:
                    self._follow(caller, getattr(node, "iter", node), kind)
                return
            was_inside = is_inside


def _reads_a_size(node: ast.AST) -> bool:
    """Whether PyTorch or Python has read the tensor because it was given for a number."""
    if isinstance(node, ast.Subscript):
        return any(isinstance(part, ast.Slice) for part in ast.walk(node.slice))
    return isinstance(node, ast.Call) and name_of(node) in (*_TAKES_A_SIZE, "range")


def _is_lookup(node: ast.AST, kind: Kind) -> bool:
    return isinstance(node, ast.Subscript) and kind is Kind.INTEGER


def _is_clause(node: ast.AST) -> bool:
    return isinstance(node, ast.comprehension)


@functools.cache
def _binds(scope: ast.AST, name: str) -> bool:
    """Whether the node is a function that has a variable of that name."""
    nodes = list(ast.walk(scope)) if isinstance(scope, _source.FUNCTIONS) else []
    if any(isinstance(node, (ast.Global, ast.Nonlocal)) and name in node.names for node in nodes):
        return False
    return any(
        (isinstance(node, ast.arg) and node.arg == name)
        or (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
        for node in nodes
    )


def _parameters(function: Function, call: ast.Call, argument: ast.AST) -> list[str]:
    """The parameter that gets the argument, or all of them where that is not plain."""
    signature = function.args
    names = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
    names = names[1:] if names[:1] in (["self"], ["cls"]) else names
    every = [node.arg for node in ast.walk(signature) if isinstance(node, ast.arg)]
    if isinstance(argument, ast.keyword):
        return [argument.arg] if argument.arg and argument.arg in every else every
    position = next(at for at, given in enumerate(call.args) if given is argument)
    is_plain = position < len(names) and not any(isinstance(a, ast.Starred) for a in call.args)
    return [names[position]] if is_plain else every
