"""One capture, from the model and its arguments to a graph and what it takes to call it."""

from __future__ import annotations

import dataclasses
import gc
import random
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from boxwright import _native
from boxwright._adapters import adapter_patches
from boxwright._capture import modes, patches
from boxwright._capture.ops import paused
from boxwright._capture.origin import Origins
from boxwright._capture.session import Session, Traced
from boxwright._capture.symbols import TEXT_MARK
from boxwright._errors import Error, UnsupportedError
from boxwright._state import Snapshot
from boxwright._structure import Outline, constants_in, flatten, rebuild
from boxwright._tensors import native_dtype

# Runs a graph on the given parameters and the call's inputs, and gives the number in each output.
Probe = Callable[[_native.Graph, list[Tensor]], Sequence[float]]


class Leaf(NamedTuple):
    """Where one leaf of the result comes from. A number is an output of one element."""

    source: Literal["output", "number", "input", "parameter"]
    position: int


@dataclasses.dataclass
class Captured:
    graph: _native.Graph
    parameters: list[Tensor]
    outline: Outline
    leaves: list[Leaf]
    gradient_sources: list[int]  # For each output, a bit for each input and then each parameter.
    written_inputs: dict[int, int]  # For each input that is changed in place, the output with its new contents.
    reads_grad_mode: bool
    reads_requires_grad: bool


def capture(
    target: Callable[..., Any], inputs: list[Tensor], outline: Outline, before: Snapshot, probe: Probe, optimistic: bool
) -> Captured:
    """Captures `target` called with the (args, kwargs) that `inputs` and `outline` make.

    The model is left as it was, but for what its adapters say that any call would do to it.
    """
    parameters: list[Tensor] = []

    def run_so_far(graph: _native.Graph) -> Sequence[float]:
        with paused():
            return probe(graph, parameters)

    importer = _native.Importer(run_so_far, optimistic, native_dtype(torch.get_default_dtype()))
    session = Session(importer, Origins(target), inputs, parameters)
    generators = _random_state()
    misses = [function.cache_info().misses for function in before.memoised]
    try:
        with patches.applied([*adapter_patches(), *patches.language_patches(before.namespaces.values())]):
            captured = _trace(session, target, outline)
    finally:
        after = Snapshot(target)
        changed = before.first_difference(after)
        if not changed and any(a is not b for a, b in zip(before.tensors, after.tensors, strict=True)):
            changed = "a tensor attribute"
        del after
        if changed:
            before.restore()
        for function, count in zip(before.memoised, misses, strict=True):
            if session.alive and function.cache_info().misses != count:
                function.cache_clear()  # It may hold a traced tensor, which would spoil eager calls too.

    if changed:
        raise UnsupportedError(f"the call changes Python state ('{changed}'), which compiled code cannot repeat")
    if generators != _random_state():
        raise UnsupportedError("the call draws from Python's or NumPy's random generator")
    if session.alive:
        gc.collect()
    if session.alive:
        raise UnsupportedError("the call keeps one of its tensors, which compiled code cannot hand over")
    for change in session.afterwards:
        change()
    return captured


def _random_state() -> object:
    numpy = sys.modules.get("numpy.random")
    return random.getstate(), numpy and [
        part.tobytes() if hasattr(part, "tobytes") else part for part in numpy.get_state()
    ]


def _trace(session: Session, target: Callable[..., Any], outline: Outline) -> Captured:
    traced = session.add_inputs()
    args, kwargs = rebuild(outline, iter(traced))
    with session, modes.recording(session):
        try:
            result = target(*args, **kwargs)
        except Exception as error:
            if isinstance(error, Error):
                error._origin = error._origin or session.origins.of_exception(error)
            elif session.failure is None:
                cause = f"{type(error).__name__} while tracing: {str(error).partition(chr(10))[0]}"
                raise UnsupportedError(cause, session.origins.of_exception(error)) from error
            raise session.failure or error from None
        if session.failure is not None:
            raise session.failure

        leaves_after, outline_after = flatten((args, kwargs))
        if outline_after != outline or any(a is not b for a, b in zip(leaves_after, traced, strict=True)):
            raise UnsupportedError("the call changes a list, dict or object that it was given")
        return _finish(session, traced, result)


def _finish(session: Session, inputs: list[Traced], result: Any) -> Captured:
    values, outline = flatten(result)
    if any(isinstance(constant, str) and TEXT_MARK in constant for constant in constants_in(outline)):
        raise UnsupportedError("the result holds text that was made from a size")

    outputs: list[Tensor] = []
    places = {id(tensor): Leaf("input", index) for index, tensor in enumerate(inputs)}
    for value in values:
        if id(value) in places:
            continue
        if isinstance(value, Traced):
            places[id(value)] = Leaf("output", len(outputs))
            outputs.append(value)
        elif isinstance(value, Tensor):
            session.handle_of(value)
            places[id(value)] = Leaf("parameter", [id(each) for each in session.parameters].index(id(value)))
        else:
            places[id(value)] = Leaf("number", len(outputs))
            outputs.append(torch.full((), value, dtype=torch.float64 if isinstance(value, torch.SymFloat) else None))

    importer = session.importer
    if any(importer.was_written(session.handle_of(tensor)) for tensor in session.parameters):
        raise UnsupportedError("the call changes a parameter or buffer in place")
    written = {}
    for index, tensor in enumerate(inputs):
        importer.finish([tensor.handle])  # Refuses an input that may or may not have been written.
        if importer.was_written(tensor.handle):
            written[index] = len(outputs)
            outputs.append(tensor)

    return Captured(
        graph=importer.finish([session.handle_of(tensor) for tensor in outputs]),
        parameters=session.parameters,
        outline=outline,
        leaves=[places[id(value)] for value in values],
        gradient_sources=[session.sources_of(tensor) if tensor.is_floating_point() else 0 for tensor in outputs],
        written_inputs=written,
        reads_grad_mode=session.reads_grad_mode,
        reads_requires_grad=session.reads_requires_grad,
    )
