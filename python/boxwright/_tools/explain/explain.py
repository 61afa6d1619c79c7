"""The function, and its result."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from boxwright import _native
from boxwright._engine.recompiles import Recompile
from boxwright._errors import GuardMissError
from boxwright._tools.explain.programs import Program, program_of
from boxwright._tools.explain.text import text_of
from boxwright._tools.graphs import running
from boxwright._tools.graphs.bound_graph import BoundGraph
from boxwright._tools.graphs.recording import Recorder, examples_of, threads_of


@dataclasses.dataclass(frozen=True)
class Explanation:
    """What `explain` returns. Print it for the report.

    Attributes:
        graphs: How many graphs were compiled.
        fallbacks: Each reason for which something ran in PyTorch, with its source line.
        recompiles: Why each graph after the first was needed.
    """

    graphs: int
    fallbacks: list[str]
    recompiles: list[Recompile]
    programs: list[Program] = dataclasses.field(repr=False)
    _bound_graphs: list[BoundGraph] = dataclasses.field(repr=False, compare=False)  # One for each program.

    def __str__(self) -> str:
        return self.text()

    def text(self, full: bool = False) -> str:
        """The report. If `full`, it lists every kernel, buffer and requirement."""
        return text_of(self.graphs, self.fallbacks, self.recompiles, self.programs, full)

    def as_dict(self) -> dict[str, Any]:
        """What `boxwright explain --json` prints."""
        return {
            "graphs": self.graphs,
            "fallbacks": list(self.fallbacks),
            "recompiles": list(map(dataclasses.asdict, self.recompiles)),
            "programs": list(map(dataclasses.asdict, self.programs)),
        }

    def ir(self, after: str | None = None, *, graph: int = 0, backward: bool = False) -> str:
        """The text of a graph as it is lowered, or `after` a pass; of one that runs twice, after its last run.

        "capture" gives the graph before any pass, and so does "differentiate" for backward.
        """
        if not 0 <= graph < len(self._bound_graphs):
            raise ValueError(f"boxwright: graph: expected a number under {len(self._bound_graphs)}, got {graph}")
        bound, first = self._bound_graphs[graph], "capture"
        if backward:
            if not bound.seeded:
                raise ValueError(f"boxwright: graph {graph} has no backward; explain the model in train mode")
            derived = running.differentiated(bound).derive_backward(bound.seeded)
            bound, first = BoundGraph(derived.graph, [], [], gpu=bound.gpu), "differentiate"
        if after == first:
            return str(bound.graph)
        names = running.pass_names(bound, running.purpose_of(bound))
        if bound.seeded:
            names += running.pass_names(bound, _native.Purpose.finishing)
        if after is not None and after not in names:
            valid = ", ".join(dict.fromkeys([first, *names]))
            raise ValueError(f"boxwright: after: expected one of {valid}; got {after!r}")
        bound = running.before_passes(bound)
        for name in names[: None if after is None else len(names) - names[::-1].index(after)]:
            bound = running.after_pass(name, bound)
        return str(bound.graph)


def explain(
    model: Callable[..., Any],
    args: tuple[Any, ...] | None = None,
    *more_args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
) -> Explanation:
    """Compiles `model` for these calls, and says what it becomes. The model is left as it was.

    In train mode, or if an argument requires a gradient, it covers backward too.

    Args:
        model: A module or a function, or a result of `compile`, whose own recompiles and fallbacks are then listed
            first. Only for that may `args` be left out.
        args: The arguments of a call. Each further tuple is another call, and `kwargs` go to all.
    """
    own = getattr(model, "_boxwright_engine", None)
    calls = more_args if args is None and own else (args, *more_args)
    examples, threads = examples_of("explain", model, calls, kwargs), threads_of(model)
    offered: dict[int, BoundGraph] = {}  # By how many had been compiled before it. One that then failed to is replaced.

    def watch(bound: BoundGraph, is_probe: bool) -> None:
        if not is_probe:
            offered[recorder.engine.runtime.compilations] = bound

    recorder = Recorder(model, watch, threads)
    for example in examples:
        recorder.call(example)
    engines = [own, recorder.engine] if own else [recorder.engine]
    graphs = (recorder.engine if examples else engines[0]).runtime.compilations

    programs, bound_graphs = [], []
    for bound in [bound for before, bound in offered.items() if before < graphs]:
        try:
            programs.append(program_of(bound, threads))
        except GuardMissError:  # Its capture presumed too much, and the next one is a recompile that says so.
            continue
        bound_graphs.append(bound)
    fallbacks = list(dict.fromkeys(reason for engine in engines for reason in engine.reports.reasons()))
    earlier = list(own.runtime.recompiles) if own else []
    recompiles = earlier + [each for each in recorder.engine.runtime.recompiles if each not in earlier]
    return Explanation(graphs, fallbacks, recompiles, programs, bound_graphs)
