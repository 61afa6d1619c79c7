"""A program whose results join PyTorch's autograd graph, and whose backward is a program too."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxwright import _native
from boxwright._capture.results import Captured, places_of
from boxwright._engine.cpu.host import CpuHost
from boxwright._engine.cuda.host import Host
from boxwright._engine.program import Program, Runtime
from boxwright._errors import Error, UnsupportedError
from boxwright._torch.autograd import backward_retains_graph

# Holds the place of a parameter that the programs take as an input.
_NOT_PREPARED = torch.empty(0, device="cpu")


class _Half(NamedTuple):
    program: Program
    sources: list[int]  # Those that it takes as inputs.
    reached: list[int]  # The source whose gradient each result of backward is.


def program_for(captured: Captured, runtime: Runtime) -> Program | DifferentiatedProgram:
    host = runtime.host_for(captured.gpu)
    if captured.sources_with_gradients():
        return DifferentiatedProgram(captured, runtime, host)
    return Program(_native.Executable(captured.graph, host.backend), runtime, host)


class DifferentiatedProgram:
    """Inputs and then parameters are numbered together, as *sources*."""

    def __init__(self, captured: Captured, runtime: Runtime, host: CpuHost | Host) -> None:
        self._runtime = runtime
        self._host = host
        self.input_count = inputs = len(captured.input_forms)
        self.wanted = captured.sources_with_gradients()
        self.outputs = [place for place, bits in enumerate(captured.gradient_sources) if bits & captured.wanted]
        self.written = {place + (inputs if kind == "parameter" else 0) for kind, place in captured.written}
        self._varying = {place for place in (*places_of(captured.wanted), *self.written) if place >= inputs}
        request = inputs, self.wanted, sorted(self._varying), self.outputs
        self._graph = _native.Differentiated(captured.graph, *request, host.backend)
        self.saved = self._graph.saved_sources
        self.forward = self._half(self._graph.forward())
        self.executable = self.forward.program.executable
        self.draws = self.forward.program.draws
        self._backwards: dict[tuple[int, ...], _Half] = {}

    def run(self, parameters: list[Tensor], inputs: list[Tensor], brought: Sequence[Tensor] = ()) -> list[Tensor]:
        """As `Program.run`."""
        sources, tape = inputs + parameters, _native.Tape()
        fixed = [_NOT_PREPARED if i in self._varying else each for i, each in enumerate(parameters, len(inputs))]
        given = [sources[place] for place in self.forward.sources]
        outputs = self.forward.program.run(fixed, given, brought, _native.Taping.record, tape)

        saved = [self._fit_to_save(place, sources[place]) for place in self.saved]
        differentiable = [outputs[place] for place in self.outputs]
        pending = _Pending(self, tape, fixed, brought, threading.Lock())
        joined = _CompiledModel.apply(pending, saved, differentiable, *(sources[place] for place in self.wanted))
        for place, output in zip(self.outputs, joined, strict=True):
            outputs[place] = output
        return outputs

    def backward_for(self, outputs: tuple[int, ...]) -> _Half:
        if outputs not in self._backwards:
            start = time.perf_counter()
            self._backwards[outputs] = self._half(self._graph.backward(outputs))
            self._runtime.compile_seconds += time.perf_counter() - start
        return self._backwards[outputs]

    def _half(self, half: _native.Half) -> _Half:
        return _Half(Program(half.executable, self._runtime, self._host), half.sources, half.reached)

    def _fit_to_save(self, place: int, tensor: Tensor) -> Tensor:
        """Autograd refuses a tensor that is written after it was saved, or whose writes it cannot count."""
        return tensor.detach().clone() if place in self.written or tensor.is_inference() else tensor


class _Pending(NamedTuple):
    """What a forward call leaves for backward, besides the sources that it saves."""

    program: DifferentiatedProgram
    tape: _native.Tape
    parameters: list[Tensor]
    brought: Sequence[Tensor]
    lock: threading.Lock  # Backward works in the tape's memory.


class _CompiledModel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pending: _Pending, saved: list[Tensor], outputs: list[Tensor], *wanted: Tensor) -> Any:
        ctx.pending = pending
        ctx.devices = [tensor.device for tensor in wanted]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise UnsupportedError(
                "a double backward, with create_graph=True, cannot go through a compiled model; call the original model"
            )
        program, tape, parameters, brought, lock = ctx.pending
        # This raises if one was written since. If there are none, eager allows a second backward.
        saved = dict(zip(program.saved, ctx.saved_tensors if program.saved else (), strict=True))
        seeds = {place: each for place, each in zip(program.outputs, gradients, strict=True) if each is not None}
        backward = program.backward_for(tuple(seeds))
        inputs = [seed.to_dense().resolve_neg() for seed in seeds.values()]
        inputs += [saved[place] for place in backward.sources]

        retains = backward_retains_graph()
        with lock:
            if tape.is_used_up:
                raise Error("Trying to backward through the graph a second time; give the first retain_graph=True")
            taping = _native.Taping.retain if retains else _native.Taping.use_up
            found = backward.program.run(parameters, inputs, brought, taping, tape)
        by_source = dict(zip(backward.reached, found, strict=True))
        places = zip(program.wanted, ctx.devices, strict=True)
        return None, None, None, *(by_source[at].to(device) if at in by_source else None for at, device in places)
