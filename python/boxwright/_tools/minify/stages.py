"""The stages of the compiler, each of which can be tried alone. Only the last one runs any kernel."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from boxwright import _native
from boxwright._errors import Error, OutOfMemoryError, UnsupportedError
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
    current = running.before_passes(case)
    for name in _native.pass_names(bool(case.seeded)):
        yield Suspect(name, current, is_backward)
        current = running.after_pass(name, current)
    if not case.seeded:
        yield Suspect(BACK_END, current, is_backward)
        return
    yield Suspect(DIFFERENTIATE, case, True)
    forward, backward, _ = _halves(case)
    yield Suspect(BACK_END, forward.case)
    # It is given its sizes by forward, so alone it has them as constants.
    if alone := Cutter(backward).cut({node.id for node in backward.case.ops}, symbolic=False):
        yield from suspects(alone, is_backward=True)


def _halves(case: Case) -> tuple[Evaluation, Evaluation, list[int]]:
    """The graphs that are derived from `case`, evaluated, and the source whose gradient each last result is."""
    halves = running.differentiated(case)
    half = halves.derive_forward()
    forward = Evaluation(Case(half.graph, [case.sources[source] for source in half.sources], case.parameters))
    outputs = forward.outputs()
    half = halves.derive_backward(case.seeded)
    kept, saved = outputs[len(case.graph.outputs) :], [case.sources[source] for source in half.sources]
    backward = Case(half.graph, [*kept, *seeds_for(case, outputs), *saved], case.parameters)
    return forward, Evaluation(backward, keeps_all=True, given=forward.symbols).advance(), half.reached


def _results_after(stage: str, case: Case, threads: int, wanted: bool) -> Results | None:
    """None if they are not `wanted`, or cannot differ from the case's own."""
    if stage in (PIPELINE, BACK_END):
        ran = (running.run_whole if stage == PIPELINE else running.run_lowered)(case, threads)
        return Results(ran.forward.results, ran.gradients)
    if stage == DIFFERENTIATE:
        forward, backward, reached = _halves(case)
        gradients = dict(zip(reached, backward.outputs(), strict=True))
        return Results(forward.outputs()[: len(case.graph.outputs)], gradients)
    after = running.after_pass(stage, case)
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
