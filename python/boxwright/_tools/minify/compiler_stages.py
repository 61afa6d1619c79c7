"""The stages of the compiler, each of which can be tried alone. Only the last one runs any kernel.

A forked child cannot use a GPU. So a GPU's graph has no last stage, and the reference evaluates what its passes give.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Generator, Iterator
from typing import Literal, NamedTuple

from torch import Tensor

from boxwright import _native
from boxwright._errors import Error, OutOfMemoryError, UnsupportedError
from boxwright._native import Purpose
from boxwright._tools.graphs import running
from boxwright._tools.graphs.bound_graph import BoundGraph, seeds_for
from boxwright._tools.minify.child_process import DiedError, deadline, in_child
from boxwright._tools.minify.subgraphs import SubgraphExtractor
from boxwright._tools.reference.evaluation import Evaluation, MeaninglessError, Results, results_of
from boxwright._tools.reference.judging import first_mismatch

# Any other stage is a pass, by its name.
PIPELINE, DIFFERENTIATE, BACK_END = "pipeline", "differentiate", "back end"

Kind = Literal["exception", "crash", "hang", "wrong result"]


@dataclasses.dataclass(frozen=True)
class Failure:
    kind: Kind
    message: str
    output: int | None = None  # The one that is wrong.

    @classmethod
    def of_death(cls, death: DiedError) -> Failure:
        return cls("hang" if death.timed_out else "crash", str(death))

    def is_like(self, other: Failure) -> bool:
        """Shrinking must not slip from one fault to another."""
        wording, others = (re.sub(r"\[.*\]|\d+", "", each.message) for each in (self, other))
        return self.kind == other.kind and (self.kind != "exception" or wording == others)


class Suspect(NamedTuple):
    stage: str
    bound: BoundGraph  # As that stage is given it.
    is_backward: bool = False


def suspects(bound: BoundGraph, is_backward: bool = False) -> Iterator[Suspect]:
    """In the pipeline's order. Asking for the next one runs the one before, which must therefore be sound."""
    if not bound.seeded:
        yield from _down_to_kernels(Purpose.running, bound, is_backward)
        return
    yield from _passes(Purpose.differentiating, running.before_passes(bound), is_backward)
    yield Suspect(DIFFERENTIATE, bound, True)
    forward, backward, _ = _halves(bound)
    yield from _down_to_kernels(Purpose.finishing, forward.bound, False)
    # It is given its sizes by forward, so alone it has them as constants.
    if alone := SubgraphExtractor(backward).extract({node.id for node in backward.bound.ops}, symbolic=False):
        yield from suspects(alone, is_backward=True)


def _passes(purpose: Purpose, bound: BoundGraph, is_backward: bool) -> Generator[Suspect, None, BoundGraph]:
    for name in running.pass_names(bound, purpose):
        yield Suspect(name, bound, is_backward)
        bound = running.after_pass(name, bound)
    return bound


def _down_to_kernels(purpose: Purpose, bound: BoundGraph, is_backward: bool) -> Iterator[Suspect]:
    lowered = yield from _passes(purpose, bound, is_backward)
    if not bound.gpu:
        yield Suspect(BACK_END, lowered, is_backward)


def _halves(bound: BoundGraph, with_passes: bool = False) -> tuple[Evaluation, Evaluation, list[int]]:
    """The graphs that are derived from `bound`, evaluated, and the source whose gradient each last result is."""

    def bound_half(graph: _native.Graph, inputs: list[Tensor], purpose: Purpose) -> BoundGraph:
        derived = BoundGraph(graph, inputs, bound.parameters, gpu=bound.gpu)
        return running.after_passes(purpose, derived) if with_passes else derived

    halves = running.differentiated(bound)
    half = halves.derive_forward()
    forward = Evaluation(bound_half(half.graph, [bound.sources[source] for source in half.sources], Purpose.finishing))
    outputs = forward.outputs()
    half = halves.derive_backward(bound.seeded)
    kept, saved = outputs[len(bound.graph.outputs) :], [bound.sources[source] for source in half.sources]
    backward = bound_half(half.graph, [*kept, *seeds_for(bound, outputs), *saved], Purpose.running)
    return forward, Evaluation(backward, keeps_all=True, given=forward.symbols).advance(), half.reached


def _results_after(stage: str, bound: BoundGraph, threads: int, wanted: bool) -> Results | None:
    """None if they are not `wanted`, or cannot differ from the graph's own."""
    if stage in (PIPELINE, BACK_END) and not bound.gpu:
        ran = (running.run_whole if stage == PIPELINE else running.run_lowered)(bound, threads)
        return Results(ran.forward.results, ran.gradients)
    if stage == DIFFERENTIATE or (stage == PIPELINE and bound.seeded):
        forward, backward, reached = _halves(bound, with_passes=stage == PIPELINE)
        gradients = dict(zip(reached, backward.outputs(), strict=True))
        return Results(forward.outputs()[: len(bound.graph.outputs)], gradients)
    after = running.after_passes(Purpose.running, bound) if stage == PIPELINE else running.after_pass(stage, bound)
    return results_of(after) if wanted and str(after.graph) != str(bound.graph) else None


def failure_of(stage: str, bound: BoundGraph, threads: int, checks_results: bool = True) -> Failure | None:
    """In this process. A graph that has no meaning, or that the compiler declines, does not fail."""
    try:
        found = _results_after(stage, bound, threads, checks_results)
    except (UnsupportedError, OutOfMemoryError):
        return None
    except MeaninglessError as error:
        failure = Failure("wrong result", f"the graph that it gives cannot run: {error}")
    except Exception as error:
        failure = Failure("exception", error._cause if isinstance(error, Error) else f"{type(error).__name__}: {error}")
    else:
        if found is None or not checks_results:
            return None
        try:
            mismatch = first_mismatch(bound, found, results_of(bound))
        except MeaninglessError:
            return None
        return mismatch and Failure("wrong result", mismatch.description, mismatch.output)
    return failure


class StageRunner(NamedTuple):
    threads: int
    seconds: float
    in_children: bool = True  # Each in a child. A fork takes longer than most small graphs do.

    def run(self, stage: str, bound: BoundGraph, checks_results: bool = True) -> Failure | None:
        attempt = functools.partial(failure_of, stage, bound, self.threads, checks_results)
        if not self.in_children:
            with deadline(self.seconds):
                return attempt()
        try:
            return in_child(attempt, self.seconds)
        except DiedError as death:
            return Failure.of_death(death)
