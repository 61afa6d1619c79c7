"""A program, with what it takes to stand in for one kind of call of the model."""

from __future__ import annotations

import collections
import contextvars
from typing import Any

import torch
from torch import Tensor

from boxwright import _native
from boxwright._capture.call import Call
from boxwright._capture.obstacle import Obstacle
from boxwright._capture.results import Captured, Leaf, Replay
from boxwright._engine.gradients import DifferentiatedProgram
from boxwright._engine.outcomes import Miss, NoProgram, Unchecked
from boxwright._engine.program import Program
from boxwright._errors import GuardMissError, InputError, UnsupportedError
from boxwright._guards.guards import Guards, State
from boxwright._torch.autograd import wanting_gradients
from boxwright._torch.memory import export, overlaps, overlaps_itself, storage_address
from boxwright._values.trees import rebuild

# While this holds a list, programs that await their check against eager run, and are added to it.
BEING_CHECKED: contextvars.ContextVar[list[CompiledCall] | None] = contextvars.ContextVar("being_checked", default=None)


class CompiledCall:
    def __init__(
        self,
        captured: Captured,
        program: Program | DifferentiatedProgram,
        guards: Guards,
        state: State,
        call: Call,
        is_optimistic: bool,
    ) -> None:
        self.program = program
        self.is_optimistic = is_optimistic  # As its capture was.
        self.has_effects = bool(captured.written or captured.caches or program.draws)
        self._guards = guards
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
        self._caches = captured.caches
        self._replays = captured.replays
        self._assumptions = captured.assumptions
        self._wanted = captured.wanted
        self._written = captured.written
        self._reads_grad_mode = captured.reads_grad_mode
        self._reads_requires_grad = captured.reads_requires_grad
        self._autograd_facts = self._observe_autograd(call.inputs + captured.parameters)

    def run(self, state: State, call: Call) -> Any:
        """Gives the model's result, or one of the `outcomes`. `state` is what the guards have just found."""
        inputs, held = call.inputs, [*state.tensors, *call.weights] if call.weights else state.tensors
        parameters = [held[place] if isinstance(place, int) else place for place in self._parameters]
        sources = inputs + parameters
        if self._observe_autograd(sources) != self._autograd_facts:
            return Miss("the model's code reads the grad mode")
        if wanting_gradients(sources) != self._wanted:
            return Miss("other tensors require a gradient")
        for assumption in self._assumptions:
            if not assumption.holds(sources):
                return Miss(assumption.otherwise)
        pools: dict[str, list[Tensor]] = {"input": inputs, "parameter": parameters}
        written = [pools[source][position] for source, position in self._written]
        if written and _any_shares_memory(written, sources):
            cause = "the call changes an argument in place that shares memory with another tensor or itself"
            return NoProgram(Obstacle(UnsupportedError(cause)))
        if self.rejection:
            return NoProgram(Obstacle(UnsupportedError(self.rejection)), compiles_submodules=False)
        visit = self._caches.visit(inputs) if self._caches else None
        if self._caches and not visit:
            return Miss("a cache of the model's is in another state")

        try:
            outputs = pools["output"] = self.program.run(parameters, inputs, call.weights)
        except GuardMissError as error:
            return Miss(error._cause, error._origin)
        except InputError as error:
            if not self._guards.catches:
                raise
            # Only eager can tell whether the model's own code would deal with it.
            return NoProgram(Obstacle(error, self._guards), is_final=False)
        if self.awaits_check:
            if (being_checked := BEING_CHECKED.get()) is None:
                return Unchecked(written)
            being_checked.append(self)
        for place in self._moved:
            outputs[place] = outputs[place].cpu()
        if visit and not visit.finish(outputs):
            return Miss("a cache of the model's does not hold what its code would compute now")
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


def _any_shares_memory(written: list[Tensor], sources: list[Tensor]) -> bool:
    sharers = collections.defaultdict(list)
    for tensor in sources:
        sharers[storage_address(tensor)].append(tensor)
    for tensor in written:
        others = sharers[storage_address(tensor)]
        if overlaps_itself(tensor) or (len(others) > 1 and sum(overlaps(tensor, other) for other in others) > 1):
            return True
    return False


def _value_of(leaf: Leaf, pools: dict[str, list[Tensor]]) -> Any:
    source, position = leaf
    return pools["output"][position].item() if source == "number" else pools[source][position]


def _replayed(replay: Replay, pools: dict[str, list[Tensor]]) -> Tensor:
    tensor: Tensor = _value_of(replay.base, pools)
    ops, attributes = rebuild(replay.ops, (_value_of(leaf, pools) for leaf in replay.leaves))
    for op in ops:
        tensor = op(tensor)
    return (
        replay.type_and_attributes.given_to(tensor, attributes, pools["input"])
        if replay.type_and_attributes
        else tensor
    )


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
