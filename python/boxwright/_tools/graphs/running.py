"""Compiles and runs a graph directly, so that a tool sees each program and no cache or fallback comes between."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from boxwright import _native
from boxwright._engine.cpu.host import CpuHost
from boxwright._engine.cuda.host import Host
from boxwright._native import Purpose
from boxwright._profile import KernelTime
from boxwright._settings import Settings
from boxwright._tools.graphs.bound_graph import BoundGraph, fill_at_random, seeds_for
from boxwright._torch.memory import export


class Run(NamedTuple):
    executable: _native.Executable
    steps: list[KernelTime]
    results: list[Tensor]


class Ran(NamedTuple):
    forward: Run
    backward: Run | None
    gradients: dict[int, Tensor]  # By source.
    tape: _native.Tape  # Knows the value of each size.


def purpose_of(bound: BoundGraph) -> Purpose:
    return Purpose.differentiating if bound.seeded else Purpose.running


def pass_names(bound: BoundGraph, purpose: Purpose) -> list[str]:
    return [each.name for each in _native.pipeline(_backend_of(bound), purpose)]


def after_pass(name: str, bound: BoundGraph) -> BoundGraph:
    passes = {each.name: each for purpose in Purpose for each in _native.pipeline(_backend_of(bound), purpose)}
    graph = passes[name].run(bound.graph)
    _native.verify_graph(graph)
    return bound.with_graph(graph)


def after_passes(purpose: Purpose, bound: BoundGraph) -> BoundGraph:
    for name in pass_names(bound, purpose):
        bound = after_pass(name, bound)
    return bound


def before_passes(bound: BoundGraph) -> BoundGraph:
    if not bound.seeded:
        return bound
    return bound.with_graph(_native.without_idle_detaches(bound.graph, len(bound.inputs), bound.wanted))


def differentiated(bound: BoundGraph, host: Host | None = None) -> _native.Differentiated:
    varying = sorted(source for source in {*bound.wanted, *bound.written} if source >= len(bound.inputs))
    return _native.Differentiated(
        bound.graph, len(bound.inputs), bound.wanted, varying, bound.seeded, _backend_of(bound, host)
    )


def run_lowered(bound: BoundGraph, threads: int, host: Host | None = None) -> Ran:
    """Of a graph that has been through the passes."""
    tape = _native.Tape()
    executable = _native.lower(bound.graph, _backend_of(bound, host))
    return Ran(_run(executable, bound, bound.inputs, threads, _native.Taping.record, tape, host), None, {}, tape)


def run_whole(bound: BoundGraph, threads: int, host: Host | None = None) -> Ran:
    """With the passes, and with backward if the graph has one. A GPU's graph needs that GPU's `host`."""
    if not bound.seeded:
        return run_lowered(after_passes(Purpose.running, bound), threads, host)

    halves, tape = differentiated(bound, host), _native.Tape()
    half = halves.forward()
    inputs = [bound.sources[source] for source in half.sources]
    forward = _run(half.executable, bound, inputs, threads, _native.Taping.record, tape, host)
    half = halves.backward(bound.seeded)
    inputs = [*seeds_for(bound, forward.results), *(bound.sources[source] for source in half.sources)]
    backward = _run(half.executable, bound, inputs, threads, _native.Taping.use_up, tape, host)
    return Ran(forward, backward, dict(zip(half.reached, backward.results, strict=True)), tape)


def _run(
    executable: _native.Executable,
    bound: BoundGraph,
    inputs: Sequence[Tensor],
    threads: int,
    taping: _native.Taping,
    tape: _native.Tape,
    host: Host | None,
) -> Run:
    cache = _native.ConstantCache()
    records: list[Any] = []
    runner = host or CpuHost(Settings(strict=True, autotune=False, threads=threads))
    with runner.serving():
        weights = runner.weights(executable, [(export(each), 0) for each in bound.parameters], cache)
        runner.prepare(weights, executable, cache)
        given = runner.run(executable, weights, list(map(export, inputs)), records, _draw, taping, tape, watches=False)
    results = [each.cpu() for each in given]
    return Run(executable, [KernelTime(*record) for record in records], results)


def _backend_of(bound: BoundGraph, host: Host | None = None) -> _native.Backend:
    """Passes need no `host`, so those of a GPU run in a forked child too, and on a machine that has none."""
    if host:
        return host.backend
    return _native.offline_gpu_backend() if bound.gpu else _native.Backend()


def _draw(distribution: str, arguments: list[float], capsule: Any) -> None:
    target = from_dlpack(capsule)
    drawn = torch.empty_like(target, device="cpu")
    fill_at_random(drawn, distribution, arguments)
    target.copy_(drawn)
