"""One capture, from the model and its arguments to a graph and what it takes to call it."""

from __future__ import annotations

import contextlib
import functools
import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxwright import _native
from boxwright._adapters import REGISTERED_FUNCTIONS, adapter_patches
from boxwright._call import Call
from boxwright._capture import generators, modes, patches, python_numbers
from boxwright._capture.importer import Importer
from boxwright._capture.ops import paused
from boxwright._capture.origin import Origins
from boxwright._capture.results import Captured, finish
from boxwright._capture.session import Session
from boxwright._errors import Error, UnsupportedError
from boxwright._state import Snapshot
from boxwright._structure import flatten

# Runs a graph on these parameters and the call's inputs, on this GPU if any, and gives the number in each output.
Probe = Callable[[_native.Graph, list[Tensor], torch.device | None], Sequence[float]]


class Manner(NamedTuple):
    optimistic: bool  # Two sizes that depend on data may be presumed equal.
    # Results keep the order of their axes in memory, and the graph is only for inputs as contiguous as the call's.
    keeps_strides: bool
    differentiable: bool  # The graph says where gradients go.


class SideEffectError(UnsupportedError):
    """The call leaves the model in another state."""


class _LazyImportError(SideEffectError):
    """The call only gave new names to Python modules. It is a side effect if it does so again."""


def snapshot_of(target: Callable[..., Any]) -> Snapshot:
    return Snapshot((target, REGISTERED_FUNCTIONS))


def capture(
    target: Callable[..., Any],
    call: Call,
    before: Snapshot,
    origins: Origins,
    probe: Probe,
    manner: Manner,
) -> Captured:
    """Captures `target` called with `call`'s arguments.

    The model is left as it was, but for what its adapters say that any call would do to it.
    """
    watched = functools.partial(_attempt, target, call, origins, probe, manner)

    def attempt(state: Snapshot, symbolic_numbers: bool) -> Captured:
        with contextlib.suppress(generators.UnknownThreadError):
            return watched(state, symbolic_numbers, generators.Watch(closely=False))
        return watched(state, symbolic_numbers, generators.Watch(closely=True))

    def in_state(state: Snapshot) -> Captured:
        with contextlib.suppress(python_numbers.NotSymbolicError):
            return attempt(state, symbolic_numbers=True)
        return attempt(state, symbolic_numbers=False)

    with contextlib.suppress(_LazyImportError):
        return in_state(before)
    return in_state(snapshot_of(target))


def _attempt(
    target: Callable[..., Any],
    call: Call,
    origins: Origins,
    probe: Probe,
    manner: Manner,
    before: Snapshot,
    symbolic_numbers: bool,
    draws: generators.Watch,
) -> Captured:
    parameters: list[Tensor] = []

    held: list[weakref.ref[Session]] = []  # The importer holds what follows, where no cycle would be collected.

    def gpu() -> torch.device | None:
        return getattr(held[0](), "gpu", None)

    def run_so_far(graph: _native.Graph) -> Sequence[float]:
        with paused():
            return probe(graph, parameters, gpu())

    importer = Importer(run_so_far, manner.optimistic, manner.differentiable, origins)
    session = Session(importer, origins, call.inputs, parameters)
    held.append(weakref.ref(session))
    seed = torch.initial_seed()
    misses = [function.cache_info().misses for function in before.memoised]
    try:
        with (
            patches.applied([*adapter_patches(), *patches.language_patches(before.namespaces.values())]),
            python_numbers.kept_symbolic(before.functions if symbolic_numbers else ()),
            draws.watching(),
        ):
            captured = _trace(session, target, call, manner.keeps_strides)
    finally:
        after = snapshot_of(target)
        changed = before.first_difference(after.signature)
        if not changed and any(a is not b for a, b in zip(before.tensors, after.tensors, strict=True)):
            changed = "a tensor attribute"
        del after
        kind = _LazyImportError if changed and before.is_intact() else SideEffectError
        if changed:
            before.restore()
        for function, count in zip(before.memoised, misses, strict=True):
            if session.alive and function.cache_info().misses != count:
                function.cache_clear()  # It may hold a traced tensor, which would spoil eager calls too.

    if changed:
        raise kind(f"the call changes Python state ('{changed}'), which compiled code cannot repeat")
    draws.check()
    if seed != torch.initial_seed():
        raise UnsupportedError(patches.RESEEDING)
    if session.alive:
        gc.collect()
    if session.alive:
        raise UnsupportedError("the call keeps one of its tensors, which compiled code cannot hand over")
    for change in session.afterwards:
        change()
    return captured


def _trace(session: Session, target: Callable[..., Any], call: Call, keeps_strides: bool) -> Captured:
    traced = session.add_inputs(keeps_strides)
    with session, modes.recording(session):
        args, kwargs = call.arguments(traced)
        leaves, outline = flatten((args, kwargs))
        try:
            result = target(*args, **kwargs)
        except Exception as error:
            if isinstance(error, Error):
                error._origin = error._origin or session.origins.of_exception(error)
            elif session.failure is None and not isinstance(error, MemoryError):
                cause = f"{type(error).__name__} while tracing: {str(error).partition(chr(10))[0]}"
                raise UnsupportedError(cause, session.origins.of_exception(error)) from error
            raise session.failure or error from None
        if session.failure is not None:
            raise session.failure

        leaves_after, outline_after = flatten((args, kwargs))
        if outline_after != outline or any(a is not b for a, b in zip(leaves_after, leaves, strict=True)):
            raise UnsupportedError("the call changes a list, dict or object that it was given")
        return finish(session, traced, result, keeps_strides)
