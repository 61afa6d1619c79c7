"""A program, with what it takes to stand in for one kind of call of the model."""

from __future__ import annotations

import collections
import contextvars
from typing import Any

import torch
from torch import Tensor

from boxwright import _native
from boxwright._call import Call
from boxwright._capture.results import Captured, Leaf, Replay
from boxwright._errors import GuardMissError, UnsupportedError
from boxwright._gradients import DifferentiatedProgram
from boxwright._guards.guards import State
from boxwright._program import Program
from boxwright._structure import rebuild
from boxwright._tensors import export, memory_of, overlaps, overlaps_itself, wanting_gradients

# While this holds a list, programs that await their check against eager run, and are added to it.
ON_TRIAL: contextvars.ContextVar[list[Variant] | None] = contextvars.ContextVar("on_trial", default=None)


class UncheckedError(Exception):
    """The program that fits the call must first be checked against eager. Nothing has changed.

    Its arguments are the tensors that the call writes to.
    """


class RejectedError(UnsupportedError):
    """A program failed that check."""


class Variant:
    def __init__(self, captured: Captured, program: Program | DifferentiatedProgram, state: State, call: Call) -> None:
        self.program = program
        # A parameter is found again by its place in the model, so that a tensor put there later takes over.
        places = {id(tensor): place for place, tensor in enumerate([*state.tensors, *call.weights])}
        self._parameters = [places.get(id(tensor), tensor) for tensor in captured.parameters]
        self._outline = captured.outline
        self._leaves = captured.leaves
        self._moved = captured.moved
        # Dropout on a GPU does not draw as eager's does, and a training step has ties that decide its samples.
        is_evaluating = not state.training and not program.draws
        self.awaits_check = captured.gpu is not None and is_evaluating
        self.rejection: str | None = None
        self._replays = captured.replays
        self._assumptions = captured.assumptions
        self._wanted = captured.wanted
        self._written = captured.written
        self._reads_grad_mode = captured.reads_grad_mode
        self._reads_requires_grad = captured.reads_requires_grad
        self._autograd_facts = self._observe_autograd(call.inputs + captured.parameters)

    def __call__(self, state: State, call: Call) -> Any:
        inputs, held = call.inputs, [*state.tensors, *call.weights] if call.weights else state.tensors
        parameters = [held[place] if isinstance(place, int) else place for place in self._parameters]
        sources = inputs + parameters
        if self._observe_autograd(sources) != self._autograd_facts:
            raise GuardMissError("the model's code reads the grad mode")
        if wanting_gradients(sources) != self._wanted:
            raise GuardMissError("other tensors require a gradient")
        for assumption in self._assumptions:
            if not assumption.holds(sources):
                raise GuardMissError(assumption.otherwise)
        pools: dict[str, list[Tensor]] = {"input": inputs, "parameter": parameters}
        written = [pools[source][position] for source, position in self._written]
        _check_writes(written, sources)

        if self.rejection:
            raise RejectedError(self.rejection)
        outputs = pools["output"] = self.program.run(parameters, inputs, call.weights)
        if self.awaits_check:
            if (on_trial := ON_TRIAL.get()) is None:
                raise UncheckedError(*written)
            on_trial.append(self)
        for place in self._moved:
            outputs[place] = outputs[place].cpu()
        # Writes come first, since a reshape of a written argument may be a copy.
        count = len(self._leaves) - len(written)
        for tensor, contents in zip(written, self._leaves[count:], strict=True):
            _write(tensor, _value_of(contents, pools))
        views = pools["view"] = []
        for replay in self._replays:
            views.append(_replayed(replay, pools))
        return rebuild(self._outline, (_value_of(leaf, pools) for leaf in self._leaves[:count]))

    def _observe_autograd(self, sources: list[Tensor]) -> object:
        return (
            self._reads_grad_mode and (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
            self._reads_requires_grad and [tensor.requires_grad for tensor in sources],
        )


def _check_writes(written: list[Tensor], sources: list[Tensor]) -> None:
    sharers = collections.defaultdict(list)
    for tensor in sources if written else ():
        sharers[memory_of(tensor)].append(tensor)
    for tensor in written:
        others = sharers[memory_of(tensor)]
        if overlaps_itself(tensor) or (len(others) > 1 and sum(overlaps(tensor, other) for other in others) > 1):
            raise UnsupportedError(
                "the call changes an argument in place that shares memory with another tensor or itself"
            )


def _value_of(leaf: Leaf, pools: dict[str, list[Tensor]]) -> Any:
    source, position = leaf
    return pools["output"][position].item() if source == "number" else pools[source][position]


def _replayed(replay: Replay, pools: dict[str, list[Tensor]]) -> Tensor:
    tensor: Tensor = _value_of(replay.base, pools)
    steps, attributes = rebuild(replay.steps, (_value_of(leaf, pools) for leaf in replay.leaves))
    for step in steps:
        tensor = step(tensor)
    return replay.appearance.given_to(tensor, attributes, pools["input"]) if replay.appearance else tensor


def _write(tensor: Tensor, contents: Tensor) -> None:
    if contents.requires_grad:
        tensor.copy_(contents)  # Gives it the history too.
        return
    if not tensor.is_cpu:
        with torch.inference_mode(tensor.is_inference()):
            tensor.detach().copy_(contents)
        return
    _native.copy(export(contents), export(tensor))
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)
