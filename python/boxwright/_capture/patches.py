"""The functions of Python's and PyTorch's that every capture replaces, and what adapters replace others with."""

from __future__ import annotations

import dataclasses
import functools
import logging
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from boxwright._capture.builtin_functions import SYMBOLIC_BUILTINS
from boxwright._capture.session import active_session, refuse
from boxwright._guards import causes, forwarding, stand_ins
from boxwright._torch.autograd import is_grad_enabled, is_inference_mode_enabled
from boxwright._torch.patching import Patch, behind_dispatcher
from boxwright._values.size_text import as_in_this_call

RESEEDING = (
    "the call sets the state of PyTorch's generator, which compiled code cannot repeat; seed it outside the model"
)


@dataclasses.dataclass(frozen=True)
class Redirection:
    """As a patch, for a function under whatever name the model's code has it. Nothing needs to be put in place."""

    function: Callable[..., Any]
    replacement: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.replacement(functools.partial(forwarding.call, self.function), *args, **kwargs)


def is_overridden(patch: Patch | Redirection, library: str) -> bool:
    """Whether someone has put code of their own where the patch expects the library's. That code must be traced."""
    function: Any = (
        patch.function if isinstance(patch, Redirection) else behind_dispatcher(vars(patch.owner).get(patch.name))[0]
    )
    while function is not None:
        if isinstance(function, types.FunctionType):
            if str(function.__globals__.get("__name__")).partition(".")[0] not in (library, "torch", "contextlib"):
                return True
        elif not hasattr(function, "__wrapped__"):
            return True
        function = getattr(function, "__wrapped__", None)
    return False


def refusal(cause: str) -> Callable[..., None]:
    """A replacement for a function that is an obstacle."""
    return lambda *_call, **_options: refuse(cause)


def blind_to_strides(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """A replacement for a function that asks about strides only to choose how its one result lies in memory."""
    session = active_session()
    strides, before = session.strides, session.strides.are_hidden
    strides.are_hidden = True
    try:
        result = original(*args, **kwargs)
    finally:
        strides.are_hidden = before

    def in_eager(given: list[Any], named: list[Any]) -> Tensor:
        return original(*given, **dict(zip(names, named, strict=True)))

    names = list(kwargs)
    if not any(result is each for each in (*args, *kwargs.values())):
        call = strides.call("clone", None, {"given": args, "named": list(kwargs.values())}, session.handle_of)
        strides.put_down_to(in_eager, call, session.handle_of(result))
    return result


def _float(original: Callable[[Any], float], value: Any) -> Any:
    return torch.sym_float(active_session().item(value)) if isinstance(value, Tensor) else original(value)


def _is_asked_by_autograd() -> bool:
    return bool(sys._getframe(3).f_globals.get("__name__", "").startswith("torch.autograd"))


def _grad_mode(original: Callable[[], bool]) -> bool:
    """A capture has gradients on whatever its caller has; code that asks is told the caller's mode."""
    if _is_asked_by_autograd():
        return original()
    session = active_session()
    session.reads_grad_mode = True
    return original() and session.grad_enabled


def _inference_mode(original: Callable[[], bool]) -> bool:
    if _is_asked_by_autograd():
        return original()
    session = active_session()
    session.reads_grad_mode = True
    return original() or session.inference_mode


def _hold_back(_original: object, logger: logging.Logger, record: Any) -> None:
    """Whether a log line may be given depends on whether the next call would give it too."""
    record.msg, record.args = as_in_this_call(record.getMessage()), None
    if stand_ins.call(logger.filter, record):  # Watched, since a filter may remember what it has seen.
        give = functools.partial(logger.callHandlers, record)
        active_session().recording.journal.hold_back(causes.LOGGING, give, record.msg)


def language_patches() -> Iterator[Patch | Redirection]:
    """For every capture."""
    for function, replacement in ((is_grad_enabled, _grad_mode), (is_inference_mode_enabled, _inference_mode)):
        yield Patch(torch, function.__name__, replacement)  # For PyTorch's own functions, which are not watched.
        yield Redirection(function, replacement)
    yield Patch(logging.Logger, "handle", _hold_back)
    # `affine_grid` checks the least of its sizes.
    yield Patch(torch.nn.functional, "min", lambda _original, *args: SYMBOLIC_BUILTINS[min](*args))
    yield Patch(torch.nn.modules.batchnorm, "float", _float)  # Without a momentum, it divides by the count of batches.
    for owner in (torch, torch.random):
        yield from (Patch(owner, name, refusal(RESEEDING)) for name in ("manual_seed", "seed", "set_rng_state"))
    cause = "DistributedDataParallel is not compiled as a part of other code; compile the model that it wraps"
    yield Patch(torch.nn.parallel.DistributedDataParallel, "forward", refusal(cause))
