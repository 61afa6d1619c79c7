"""A program, with what it takes to stand in for one kind of call of the model."""

from __future__ import annotations

import functools
import operator
from typing import Any

import torch
from torch import Tensor

from boxwright import _native
from boxwright._capture.capture import Captured
from boxwright._errors import GuardMissError, UnsupportedError
from boxwright._gradients import Recompute, attach_backward
from boxwright._program import Program
from boxwright._state import Snapshot
from boxwright._structure import rebuild
from boxwright._tensors import export


class Variant:
    def __init__(self, captured: Captured, program: Program, state: Snapshot, inputs: list[Tensor]) -> None:
        self.program = program
        # A parameter is found again by its place in the model, so that a tensor put there later takes over.
        places = {id(tensor): place for place, tensor in enumerate(state.tensors)}
        self._parameters = [places.get(id(tensor), tensor) for tensor in captured.parameters]
        self._all_watched = all(isinstance(place, int) for place in self._parameters)
        self._outline = captured.outline
        self._leaves = captured.leaves
        self._gradient_sources = captured.gradient_sources
        self._all_gradient_sources = functools.reduce(operator.or_, captured.gradient_sources, 0)
        self._written_inputs = captured.written_inputs
        self._reads_grad_mode = captured.reads_grad_mode
        self._reads_requires_grad = captured.reads_requires_grad
        self._autograd_facts = self._observe_autograd(inputs + captured.parameters)

    def __call__(self, state: Snapshot, inputs: list[Tensor], recompute: Recompute) -> Any:
        parameters = [state.tensors[place] if isinstance(place, int) else place for place in self._parameters]
        sources = inputs + parameters
        if self._observe_autograd(sources) != self._autograd_facts:
            raise GuardMissError("the model's code reads the grad mode")
        wanted = 0
        if torch.is_grad_enabled():
            wanted = sum(1 << bit for bit, tensor in enumerate(sources) if tensor.requires_grad)
        self._check_writes(sources, wanted)

        outputs = self.program.run(parameters, inputs, state.identity if self._all_watched else None)
        for index, output in self._written_inputs.items():
            _native.copy(export(outputs[output]), export(inputs[index]))
            if not inputs[index].is_inference():
                torch.autograd.graph.increment_version(inputs[index])

        pools = {"input": inputs, "parameter": parameters, "output": outputs}
        leaves = [
            outputs[index].item() if source == "number" else pools[source][index] for source, index in self._leaves
        ]
        if wanted & self._all_gradient_sources:
            differentiable = [
                place
                for place, (source, index) in enumerate(self._leaves)
                if source == "output" and self._gradient_sources[index] & wanted
            ]
            leaves = attach_backward(leaves, differentiable, inputs, parameters, recompute)
        return rebuild(self._outline, iter(leaves))

    def _observe_autograd(self, sources: list[Tensor]) -> object:
        return (
            self._reads_grad_mode and (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
            self._reads_requires_grad and [tensor.requires_grad for tensor in sources],
        )

    def _check_writes(self, sources: list[Tensor], wanted: int) -> None:
        for index in self._written_inputs:
            written = sources[index]
            if wanted & (1 << index | self._all_gradient_sources):
                raise UnsupportedError("the call changes an argument in place while gradients are being recorded")
            memory = written.untyped_storage().data_ptr()
            shared = sum(tensor.untyped_storage().data_ptr() == memory for tensor in sources) > 1
            if written.numel() and (
                shared or any(s == 0 and n > 1 for s, n in zip(written.stride(), written.shape, strict=True))
            ):
                raise UnsupportedError(
                    "the call changes an argument in place that shares memory with another tensor or itself"
                )
