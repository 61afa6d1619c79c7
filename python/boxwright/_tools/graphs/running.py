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


def after_pass(name: str, case: Case) -> Case:
    graph = _native.run_pass(name, case.graph)
    _native.verify_graph(graph)
    return case.with_graph(graph)


def before_passes(case: Case) -> Case:
    if not case.seeded:
        return case
    return case.with_graph(_native.without_idle_detaches(case.graph, len(case.inputs), case.wanted))


def differentiated(case: Case, host: Host | None = None) -> _native.Differentiated:
    varying = sorted(source for source in {*case.wanted, *case.written} if source >= len(case.inputs))
    return _native.Differentiated(case.graph, len(case.inputs), case.wanted, varying, case.seeded, _target_of(host))


def run_lowered(case: Case, threads: int, host: Host | None = None) -> Ran:
    """Of a graph that has been through the passes."""
    tape = _native.Tape()
    executable = _native.lower(case.graph, _target_of(host))
    return Ran(_run(executable, case, case.inputs, threads, _native.Taping.record, tape, host), None, {}, tape)


def run_whole(case: Case, threads: int, host: Host | None = None) -> Ran:
    """With the passes, and with backward if the case has one. It runs on the CPU, unless it is given a GPU's `host`."""
    if not case.seeded:
        for name in _native.pass_names(False):
            case = after_pass(name, case)
        return run_lowered(case, threads, host)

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


def _target_of(host: Host | None) -> _native.Target:
    return host.target if host else _native.Target()


def _draw(distribution: str, arguments: list[float], capsule: Any) -> None:
    target = from_dlpack(capsule)
    drawn = torch.empty_like(target, device="cpu")
    fill_at_random(drawn, distribution, arguments)
    target.copy_(drawn)
