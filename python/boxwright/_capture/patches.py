"""Replacements for library functions, in place only while a capture runs.

Other threads may be running the same code, so each replacement acts as the original for any thread but the capturing
one. Captures take turns, so no two set patches at once.
"""

from __future__ import annotations

import builtins
import contextlib
import dataclasses
import functools
import logging
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxwright._capture.builtin_functions import SYMBOLIC_BUILTINS
from boxwright._capture.session import Session, current_session
from boxwright._errors import UnsupportedError
from boxwright._guards import causes, relays, stand_ins
from boxwright._guards.marked_text import as_in_this_call
from boxwright._guards.natures import ABSENT, class_attribute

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


@dataclasses.dataclass(frozen=True)
class Redirection:
    """As a patch, for a function under whatever name the model's code has it. Nothing needs to be put in place."""

    function: Callable[..., Any]
    replacement: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.replacement(current_session(), functools.partial(relays.call, self.function), *args, **kwargs)


# By the id of what is in place: what a lookup finds otherwise, and the replacement.
_in_place: dict[int, tuple[Any, Callable[..., Any]]] = {}


def unpatched(value: object) -> tuple[Any, Callable[..., Any]] | None:
    return _in_place.get(id(value))


@contextlib.contextmanager
def applied(patches: Iterable[Patch]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for patch in patches:
            _apply(patch, undo)
        yield


def _apply(patch: Patch, undo: contextlib.ExitStack) -> None:
    owner, name, replacement = patch
    namespace = _namespace_of(owner)
    previous = namespace.get(name, ABSENT)
    if previous is not ABSENT:
        original: Any = previous
    else:
        original = getattr(owner, name, None) if isinstance(owner, type) else getattr(builtins, name)

    @functools.wraps(original, updated=())
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        session = current_session()
        return original(*args, **kwargs) if session is None else replacement(session, original, *args, **kwargs)

    assign, remove = (setattr, delattr) if isinstance(owner, type) else (operator.setitem, _discard)
    holder: Any = owner if isinstance(owner, type) else namespace
    if previous is ABSENT:
        undo.callback(remove, holder, name)
    else:
        undo.callback(assign, holder, name, previous)
    placed = staticmethod(dispatch) if isinstance(previous, staticmethod) else dispatch
    _in_place[id(placed)] = class_attribute(owner, name) if isinstance(owner, type) else previous, replacement
    undo.callback(lambda: _in_place.pop(id(placed)))
    assign(holder, name, placed)


def _namespace_of(owner: Any) -> Any:
    return owner if isinstance(owner, dict) else vars(owner)


def _discard(namespace: dict[str, Any], name: str) -> None:
    namespace.pop(name, None)


def is_overridden(patch: Patch | Redirection, library: str) -> bool:
    """Whether someone has put code of their own where the patch expects the library's. That code must be traced."""
    function: Any = patch.function if isinstance(patch, Redirection) else _namespace_of(patch.owner).get(patch.name)
    while function is not None:
        if isinstance(function, types.FunctionType):
            if str(function.__globals__.get("__name__")).partition(".")[0] not in (library, "torch", "contextlib"):
                return True
        elif not hasattr(function, "__wrapped__"):
            return True
        function = getattr(function, "__wrapped__", None)
    return False


def refusal(cause: str) -> Callable[..., None]:
    def replacement(session: Session, *_call: Any, **_options: Any) -> None:
        raise session.fail(UnsupportedError(cause))

    return replacement


def _float(session: Session, original: Callable[[Any], float], value: Any) -> Any:
    return torch.sym_float(session.item(value)) if isinstance(value, Tensor) else original(value)


def _is_asked_by_autograd() -> bool:
    return bool(sys._getframe(3).f_globals.get("__name__", "").startswith("torch.autograd"))


def _grad_mode(session: Session, original: Callable[[], bool]) -> bool:
    """A capture has gradients on whatever its caller has; code that asks is told the caller's mode."""
    if _is_asked_by_autograd():
        return original()
    session.reads_grad_mode = True
    return original() and session.grad_enabled


def _inference_mode(session: Session, original: Callable[[], bool]) -> bool:
    if _is_asked_by_autograd():
        return original()
    session.reads_grad_mode = True
    return original() or session.inference_mode


def _hold_back(session: Session, _original: object, logger: logging.Logger, record: Any) -> None:
    """Whether a log line may be given depends on whether the next call would give it too."""
    record.msg, record.args = as_in_this_call(record.getMessage()), None
    if stand_ins.call(logger.filter, record):  # Watched, since a filter may remember what it has seen.
        give = functools.partial(logger.callHandlers, record)
        session.recording.journal.hold_back(causes.LOGGING, give, record.msg)


def language_patches() -> Iterator[Patch | Redirection]:
    """For every capture."""
    for name, replacement in (("is_grad_enabled", _grad_mode), ("is_inference_mode_enabled", _inference_mode)):
        yield Patch(torch, name, replacement)  # For PyTorch's own functions, which are not watched.
        yield Redirection(getattr(torch._C, name), replacement)
    yield Patch(logging.Logger, "handle", _hold_back)
    # `affine_grid` checks the least of its sizes.
    yield Patch(torch.nn.functional, "min", lambda _session, _original, *args: SYMBOLIC_BUILTINS[min](*args))
    yield Patch(torch.nn.modules.batchnorm, "float", _float)  # Without a momentum, it divides by the count of batches.
    for owner in (torch, torch.random):
        yield from (Patch(owner, name, refusal(RESEEDING)) for name in ("manual_seed", "seed", "set_rng_state"))
    cause = "DistributedDataParallel is not compiled as a part of other code; compile the model that it wraps"
    yield Patch(torch.nn.parallel.DistributedDataParallel, "forward", refusal(cause))
