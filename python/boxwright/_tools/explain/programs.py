"""What one graph becomes, found by compiling it and running it on the call that it was captured for."""

from __future__ import annotations

import dataclasses
import itertools

from boxwright import _native
from boxwright._engine.cuda.host import host_for
from boxwright._tools.graphs.bound_graph import BoundGraph
from boxwright._tools.graphs.running import Run, run_whole


@dataclasses.dataclass(frozen=True)
class Kernel:
    name: str
    detail: str  # The algorithm and the sizes, where there is a choice.
    origin: str


@dataclasses.dataclass(frozen=True)
class Size:
    name: str
    value: int | float | bool  # In this call.
    source: str


@dataclasses.dataclass(frozen=True)
class Guard:
    condition: str
    origin: str


@dataclasses.dataclass(frozen=True)
class Buffer:
    bytes: int
    offset: int  # In the arena, or -1 for what a GPU's library allocates.
    first_step: int
    last_step: int
    origin: str


@dataclasses.dataclass(frozen=True)
class Memory:
    """In bytes, for this call, without what lies within branches and loops."""

    arena: int
    temporaries: int  # What they would take if none shared the arena's memory.
    kept_for_backward: int  # A part of the arena.
    outputs: int
    constants: int  # Folded weights, before the padding of a kernel's layout.
    buffers: list[Buffer]  # The temporaries, largest first.


@dataclasses.dataclass(frozen=True)
class Half:
    kernels: list[Kernel]
    memory: Memory


@dataclasses.dataclass(frozen=True)
class Program:
    module: str  # The innermost one that holds all of it.
    inputs: list[str]
    outputs: list[str]
    sizes: list[Size]
    guards: list[Guard]  # A call that fails one needs another program.
    requirements: list[Guard]  # A call that fails one is an error, as in eager.
    forward: Half
    backward: Half | None


def program_of(bound: BoundGraph, threads: int) -> Program:
    ran = run_whole(bound, threads, host_for(bound.gpu) if bound.gpu else None)
    sizes: dict[str, Size] = {}
    for node in bound.nodes:
        for symbol in node.defined_symbols:
            if node.op == "input":
                axis = list(map(str, node.types[0].shape)).index(str(symbol))
                source = f"axis {axis} of input {node.attributes.index}"
            else:
                source = f"{node.op} at {node.origin}" if node.origin else node.op
            try:
                sizes.setdefault(str(symbol), Size(str(symbol), _native.value_on(ran.tape, symbol), source))
            except IndexError:  # The passes found that nothing needs it.
                continue

    def checks(op: str) -> list[Guard]:
        nodes = bound.with_inner_nodes(bound.nodes)
        return [Guard(str(node.attributes.condition), node.origin) for node in nodes if node.op == op]

    return Program(
        _module_of(bound),
        [str(node.types[0]) for node in bound.nodes if node.op == "input"],
        [str(bound.type_of(value)) for value in bound.graph.outputs],
        list(sizes.values()),
        checks("guard"),
        checks("require"),
        _half(ran.forward, ran.tape),
        ran.backward and _half(ran.backward, ran.tape),
    )


def _module_of(bound: BoundGraph) -> str:
    origins = [node.origin for node in bound.ops if node.origin]
    names = [origin.partition(" (")[0].split(".") if " (" in origin or ":" not in origin else [] for origin in origins]
    shared = itertools.takewhile(lambda level: len(set(level)) == 1, zip(*names, strict=False))
    return ".".join(level[0] for level in shared)


def _half(run: Run, tape: _native.Tape) -> Half:
    totals = dict.fromkeys(("input", "constant", "temporary", "output"), 0)
    buffers = []
    own_steps = [step for step in run.steps if step.depth == 0]
    for kind, size, offset, first, last in _native.buffers_of(run.executable, tape):
        totals[kind] += size
        if kind == "temporary":
            buffers.append(Buffer(size, offset, first, last, own_steps[first].module))
    memory = Memory(
        arena=max((each.offset + each.bytes for each in buffers if each.offset >= 0), default=0),
        temporaries=totals["temporary"],
        kept_for_backward=sum(each.bytes for each in buffers if each.last_step == len(own_steps)),
        outputs=totals["output"],
        constants=totals["constant"],
        buffers=sorted(buffers, key=lambda each: -each.bytes),
    )
    return Half([Kernel(step.name, step.detail, step.module) for step in run.steps], memory)
