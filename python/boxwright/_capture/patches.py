"""Replacements for library functions and builtins, in place only while a capture runs.

Other threads may be running the same code, so each replacement acts as the original for any thread but the capturing
one. Captures take turns, so no two set patches at once.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxwright._capture.session import Session, Traced, current_session
from boxwright._capture.symbols import PLAIN_KINDS, SYMBOLIC_TYPES, as_python_number, presumed
from boxwright._errors import UnsupportedError

_ABSENT = object()
RESEEDING = (
    "the call sets the state of PyTorch's generator, which compiled code cannot repeat; seed it outside the model"
)


class Patch(NamedTuple):
    """`replacement(session, original, *args, **kwargs)` is called in place of `owner.name`.

    The owner is a class, a module or a module's globals. For a builtin, it is the module that uses it. For a method
    that the class neither has nor inherits, `original` is None.
    """

    owner: Any
    name: str
    replacement: Callable[..., Any]


@contextlib.contextmanager
def applied(patches: Iterable[Patch]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for patch in patches:
            _apply(patch, undo)
        yield


def _apply(patch: Patch, undo: contextlib.ExitStack) -> None:
    owner, name, replacement = patch
    namespace = owner if isinstance(owner, dict) else vars(owner)
    previous = namespace.get(name, _ABSENT)
    if previous is not _ABSENT:
        original: Any = previous
    else:
        original = getattr(owner, name, None) if isinstance(owner, type) else getattr(builtins, name)

    @functools.wraps(original, updated=())
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        session = current_session()
        return original(*args, **kwargs) if session is None else replacement(session, original, *args, **kwargs)

    assign, remove = (setattr, delattr) if isinstance(owner, type) else (operator.setitem, _discard)
    holder: Any = owner if isinstance(owner, type) else namespace
    if previous is _ABSENT:
        undo.callback(remove, holder, name)
    else:
        undo.callback(assign, holder, name, previous)
    assign(holder, name, staticmethod(dispatch) if isinstance(previous, staticmethod) else dispatch)


def _discard(namespace: dict[str, Any], name: str) -> None:
    namespace.pop(name, None)


def wherever_imported(function: Callable[..., Any], replacement: Callable[..., Any]) -> Iterator[Patch]:
    """A patch for each module that holds `function` under its own name."""
    name = getattr(function, "__name__", "")
    for module in list(sys.modules.values()):
        if type(module) is types.ModuleType and vars(module).get(name) is function:
            yield Patch(module, name, replacement)


def is_overridden(patch: Patch, library: str) -> bool:
    """Whether someone has put code of their own where the patch expects the library's. That code must be traced."""
    function = (patch.owner if isinstance(patch.owner, dict) else vars(patch.owner)).get(patch.name)
    while function is not None:
        if isinstance(function, types.FunctionType):
            if str(function.__globals__.get("__name__")).partition(".")[0] not in (library, "torch", "contextlib"):
                return True
        elif not hasattr(function, "__wrapped__"):
            return True
        function = getattr(function, "__wrapped__", None)
    return False


def _extreme(symbolic: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """min or max as an expression. The builtins compare, which would tie the program to the outcome."""

    def replacement(_session: Session, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if options or not args:
            return original(*args, **options)
        items = list(args[0]) if len(args) == 1 else list(args)
        one_kind = any(
            all(isinstance(item, kind) for item in items) for kind in ((int, torch.SymInt), (float, torch.SymFloat))
        )
        if one_kind and any(isinstance(item, SYMBOLIC_TYPES) for item in items):
            return functools.reduce(symbolic, items)
        return original(items)

    return replacement


def _len(_session: Session, original: Callable[[Any], int], value: Any) -> Any:
    if isinstance(value, Traced) and value.dim():
        return value.shape[0]
    method = next((vars(kind)["__len__"] for kind in type(value).__mro__ if "__len__" in vars(kind)), None)
    if not isinstance(method, types.FunctionType):
        return original(value)
    # The builtin would ask for the value of a size that the method returns.
    length = method(value)
    if isinstance(length, torch.SymInt) and presumed(length >= 0):
        return as_python_number(length)
    if (length := operator.index(length)) < 0:
        raise ValueError("__len__() should return >= 0")
    return length


def _isinstance(_session: Session, original: Callable[[Any, Any], bool], value: Any, kinds: Any) -> bool:
    return original(value, kinds) or (type(value) in PLAIN_KINDS and original(PLAIN_KINDS[type(value)](), kinds))


def refusal(cause: str) -> Callable[..., None]:
    def replacement(session: Session, *_call: Any, **_options: Any) -> None:
        raise session.fail(UnsupportedError(cause))

    return replacement


def _float(session: Session, original: Callable[[Any], float], value: Any) -> Any:
    return torch.sym_float(session.item(value)) if isinstance(value, Tensor) else original(value)


def _grad_mode(session: Session, original: Callable[[], bool]) -> bool:
    """A capture has gradients on whatever its caller has; code that asks is told the caller's mode."""
    if sys._getframe(2).f_globals.get("__name__", "").startswith("torch.autograd"):
        return original()
    session.reads_grad_mode = True
    if original is torch._C.is_grad_enabled:
        return original() and session.grad_enabled
    return original() or session.inference_mode


def language_patches(namespaces: Iterable[dict[str, Any]]) -> Iterator[Patch]:
    """For every capture. `namespaces` are the globals of the model's own code."""
    yield Patch(torch, "is_grad_enabled", _grad_mode)
    yield Patch(torch, "is_inference_mode_enabled", _grad_mode)
    shadows: dict[str, Callable[..., Any]] = {
        "min": _extreme(torch.sym_min),
        "max": _extreme(torch.sym_max),
        "len": _len,
        "isinstance": _isinstance,
        "print": refusal("print() would run only while compiling, not on every call"),
    }
    yield Patch(torch.nn.functional, "min", shadows["min"])  # `affine_grid` checks the least of its sizes.
    yield Patch(torch.nn.modules.batchnorm, "float", _float)  # Without a momentum, it divides by the count of batches.
    for owner in (torch, torch.random):
        yield from (Patch(owner, name, refusal(RESEEDING)) for name in ("manual_seed", "seed", "set_rng_state"))
    cause = "DistributedDataParallel is not compiled as a part of other code; compile the model that it wraps"
    yield Patch(torch.nn.parallel.DistributedDataParallel, "forward", refusal(cause))
    for namespace in namespaces:
        yield from (Patch(namespace, name, shadow) for name, shadow in shadows.items() if name not in namespace)
