"""Compiles and runs a case directly, so that a tool sees each program and no cache or fallback comes between."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from boxwright import _native
from boxwright._engine.cuda.host import Host
from boxwright._native import Purpose
from boxwright._profile import KernelTime
from boxwright._tools.graphs.case import Case, fill_at_random, seeds_for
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


def purpose_of(case: Case) -> Purpose:
    return Purpose.differentiating if case.seeded else Purpose.running


def pass_names(case: Case, purpose: Purpose) -> list[str]:
    return [each.name for each in _native.pipeline(_target_of(case), purpose)]


def after_pass(name: str, case: Case) -> Case:
    passes = {each.name: each for purpose in Purpose for each in _native.pipeline(_target_of(case), purpose)}
    graph = passes[name].run(case.graph)
    _native.verify_graph(graph)
    return case.with_graph(graph)


def after_passes(purpose: Purpose, case: Case) -> Case:
    for name in pass_names(case, purpose):
        case = after_pass(name, case)
    return case


def before_passes(case: Case) -> Case:
    if not case.seeded:
        return case
    return case.with_graph(_native.without_idle_detaches(case.graph, len(case.inputs), case.wanted))


def differentiated(case: Case, host: Host | None = None) -> _native.Differentiated:
    varying = sorted(source for source in {*case.wanted, *case.written} if source >= len(case.inputs))
    return _native.Differentiated(
        case.graph, len(case.inputs), case.wanted, varying, case.seeded, _target_of(case, host)
    )


def run_lowered(case: Case, threads: int, host: Host | None = None) -> Ran:
    """Of a graph that has been through the passes."""
    tape = _native.Tape()
    executable = _native.lower(case.graph, _target_of(case, host))
    return Ran(_run(executable, case, case.inputs, threads, _native.Taping.record, tape, host), None, {}, tape)


def run_whole(case: Case, threads: int, host: Host | None = None) -> Ran:
    """With the passes, and with backward if the case has one. A GPU's case needs that GPU's `host`."""
    if not case.seeded:
        return run_lowered(after_passes(Purpose.running, case), threads, host)

    halves, tape = differentiated(case, host), _native.Tape()
    half = halves.forward()
    inputs = [case.sources[source] for source in half.sources]
    forward = _run(half.executable, case, inputs, threads, _native.Taping.record, tape, host)
    half = halves.backward(case.seeded)
    inputs = [*seeds_for(case, forward.results), *(case.sources[source] for source in half.sources)]
    backward = _run(half.executable, case, inputs, threads, _native.Taping.use_up, tape, host)
    return Ran(forward, backward, dict(zip(half.reached, backward.results, strict=True)), tape)


def _run(
    executable: _native.Executable,
    case: Case,
    inputs: Sequence[Tensor],
    threads: int,
    taping: _native.Taping,
    tape: _native.Tape,
    host: Host | None,
) -> Run:
    cache = _native.ConstantCache()
    records: list[Any] = []
    with host.serving() if host else contextlib.nullcontext():
        weights = _native.Weights(executable, [(export(each), 0) for each in case.parameters], cache, host)
        weights.prepare(executable, cache, threads, False, host)
        arrays = list(map(export, inputs))
        given = executable.run(weights, arrays, threads, False, None, records, _draw, taping, tape, host)
    results = [host.result(each).cpu() if host else from_dlpack(each) for each in given]
    return Run(executable, [KernelTime(*record) for record in records], results)


def _target_of(case: Case, host: Host | None = None) -> _native.Target:
    """Passes need no `host`, so those of a GPU run in a forked child too, and on a machine that has none."""
    if host:
        return host.target
    return _native.offline_gpu_target() if case.gpu else _native.Target()


def _draw(distribution: str, arguments: list[float], capsule: Any) -> None:
    target = from_dlpack(capsule)
    drawn = torch.empty_like(target, device="cpu")
    fill_at_random(drawn, distribution, arguments)
    target.copy_(drawn)
