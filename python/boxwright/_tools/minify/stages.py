"""The stages of the compiler, each of which can be tried alone. Only the last one runs any kernel.

A forked child cannot use a GPU. So a GPU's case has no last stage, and the reference evaluates what its passes give.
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
from boxwright._tools.graphs.case import Case, seeds_for
from boxwright._tools.minify.children import DiedError, deadline, in_child
from boxwright._tools.minify.cutting import Cutter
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
    case: Case  # As that stage is given it.
    is_backward: bool = False


def suspects(case: Case, is_backward: bool = False) -> Iterator[Suspect]:
    """In the pipeline's order. Asking for the next one runs the one before, which must therefore be sound."""
    if not case.seeded:
        yield from _down_to_kernels(Purpose.running, case, is_backward)
        return
    yield from _passes(Purpose.differentiating, running.before_passes(case), is_backward)
    yield Suspect(DIFFERENTIATE, case, True)
    forward, backward, _ = _halves(case)
    yield from _down_to_kernels(Purpose.finishing, forward.case, False)
    # It is given its sizes by forward, so alone it has them as constants.
    if alone := Cutter(backward).cut({node.id for node in backward.case.ops}, symbolic=False):
        yield from suspects(alone, is_backward=True)


def _passes(purpose: Purpose, case: Case, is_backward: bool) -> Generator[Suspect, None, Case]:
    for name in running.pass_names(case, purpose):
        yield Suspect(name, case, is_backward)
        case = running.after_pass(name, case)
    return case


def _down_to_kernels(purpose: Purpose, case: Case, is_backward: bool) -> Iterator[Suspect]:
    lowered = yield from _passes(purpose, case, is_backward)
    if not case.gpu:
        yield Suspect(BACK_END, lowered, is_backward)


def _halves(case: Case, with_passes: bool = False) -> tuple[Evaluation, Evaluation, list[int]]:
    """The graphs that are derived from `case`, evaluated, and the source whose gradient each last result is."""

    def half_case(graph: _native.Graph, inputs: list[Tensor], purpose: Purpose) -> Case:
        derived = Case(graph, inputs, case.parameters, gpu=case.gpu)
        return running.after_passes(purpose, derived) if with_passes else derived

    halves = running.differentiated(case)
    half = halves.derive_forward()
    forward = Evaluation(half_case(half.graph, [case.sources[source] for source in half.sources], Purpose.finishing))
    outputs = forward.outputs()
    half = halves.derive_backward(case.seeded)
    kept, saved = outputs[len(case.graph.outputs) :], [case.sources[source] for source in half.sources]
    backward = half_case(half.graph, [*kept, *seeds_for(case, outputs), *saved], Purpose.running)
    return forward, Evaluation(backward, keeps_all=True, given=forward.symbols).advance(), half.reached


def _results_after(stage: str, case: Case, threads: int, wanted: bool) -> Results | None:
    """None if they are not `wanted`, or cannot differ from the case's own."""
    if stage in (PIPELINE, BACK_END) and not case.gpu:
        ran = (running.run_whole if stage == PIPELINE else running.run_lowered)(case, threads)
        return Results(ran.forward.results, ran.gradients)
    if stage == DIFFERENTIATE or (stage == PIPELINE and case.seeded):
        forward, backward, reached = _halves(case, with_passes=stage == PIPELINE)
        gradients = dict(zip(reached, backward.outputs(), strict=True))
        return Results(forward.outputs()[: len(case.graph.outputs)], gradients)
    after = running.after_passes(Purpose.running, case) if stage == PIPELINE else running.after_pass(stage, case)
    return results_of(after) if wanted and str(after.graph) != str(case.graph) else None


def failure_of(stage: str, case: Case, threads: int, checks_results: bool = True) -> Failure | None:
    """In this process. A case that has no meaning, or that the compiler declines, does not fail."""
    try:
        found = _results_after(stage, case, threads, checks_results)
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
            mismatch = first_mismatch(case, found, results_of(case))
        except MeaninglessError:
            return None
        return mismatch and Failure("wrong result", mismatch.description, mismatch.output)
    return failure


class Trials(NamedTuple):
    threads: int
    seconds: float
    apart: bool = True  # Each in a child. A fork takes longer than most small cases do.

    def run(self, stage: str, case: Case, checks_results: bool = True) -> Failure | None:
        trial = functools.partial(failure_of, stage, case, self.threads, checks_results)
        if not self.apart:
            with deadline(self.seconds):
                return trial()
        try:
            return in_child(trial, self.seconds)
        except DiedError as death:
            return Failure.of_death(death)
