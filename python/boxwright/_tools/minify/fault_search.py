"""Finds a failing graph among a model's graphs, and the stage that is at fault."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from boxwright._errors import BUG_ADVICE, InternalError
from boxwright._tools.graphs.bound_graph import BoundGraph
from boxwright._tools.graphs.recording import Example, Recorder
from boxwright._tools.minify.child_process import deadline
from boxwright._tools.minify.compiler_stages import PIPELINE, Failure, StageRunner, Suspect, suspects
from boxwright._tools.minify.subgraphs import windows
from boxwright._tools.reference.evaluation import MeaninglessError, has_meaning

# Width, stride, and whether every result is an output. Short stretches are quick, and few hold both a fault and a
# close decision, such as a sort, that would hide it. With every result an output, none hides a kernel's fault.
_SWEEPS = ((40, 20, False), (40, 40, True), (240, 120, False))
_LEAST_PATIENCE = 10  # Seconds that a small graph may take, once one is known to hang.


class FailingGraph(NamedTuple):
    bound: BoundGraph | None  # None if the failure is outside any graph.
    failure: Failure


class _StopError(BaseException):
    """Ends the model's call, whatever its code or the engine catches."""


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """The modes that the caller has for the model are not for the reference."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        yield


class FaultSearch:
    def __init__(self, model: Callable[..., Any], threads: int, seconds: float) -> None:
        self.runner = StageRunner(threads, seconds)
        self.bound_graphs: list[BoundGraph] = []
        self._recorder = Recorder(model, self._watch, threads)
        self._stopped_at: FailingGraph | None = None
        self._patience = seconds

    def in_calls(self, examples: Sequence[Example]) -> FailingGraph | None:
        """An exception, a crash or a hang."""
        try:
            for example in examples:
                with deadline(self.runner.seconds):
                    self._recorder.call(example)
        except _StopError:
            return self._stopped_at
        except InternalError as error:
            return FailingGraph(None, Failure("exception", str(error).rpartition("\n")[0]))
        bugs = [warning for warning in self._recorder.warnings if BUG_ADVICE in warning]
        return FailingGraph(None, Failure("exception", bugs[0].rsplit("\n", 2)[0])) if bugs else None

    def _watch(self, bound: BoundGraph, is_probe: bool) -> None:
        """Each graph runs in a child before the engine runs it here."""
        for variant in _variants(bound):
            with deadline(0), plain_torch():
                failure = self.runner.run(PIPELINE, variant, checks_results=False)
                is_fault = failure and (self._has_meaning(variant) or failure.kind != "exception")
            if failure and is_fault:
                self._stopped_at = FailingGraph(variant, failure)
                raise _StopError
            if failure:
                return
        if not is_probe:
            self.bound_graphs.append(bound)

    def _has_meaning(self, bound: BoundGraph) -> bool:
        """The caller's mistake, or a guard that a capture presumed, fails in the reference too."""
        start = time.perf_counter()
        answer = has_meaning(bound)
        self._patience = _LEAST_PATIENCE + 10 * (time.perf_counter() - start)
        return answer

    def narrowed(self, found: FailingGraph) -> FailingGraph:
        """A stretch of the graph that fails in the same way, if one does."""
        assert found.bound is not None
        if found.failure.kind == "hang":
            self.runner = self.runner._replace(seconds=min(self.runner.seconds, self._patience))
        for window in _stretches(found.bound):
            failure = self.runner.run(PIPELINE, window, checks_results=False)
            if failure and failure.is_like(found.failure):
                return FailingGraph(window, failure)
        return found

    def in_results(self) -> FailingGraph | None:
        for bound in itertools.chain.from_iterable(map(_variants, self.bound_graphs)):
            for candidate in itertools.chain(_stretches(bound), [bound]):
                if failure := self.runner.run(PIPELINE, candidate):
                    return FailingGraph(candidate, failure)
        return None

    def culprit(self, bound: BoundGraph, failure: Failure) -> tuple[Suspect, Failure]:
        """The first stage that fails by itself. If none does, it takes them all together."""
        for suspect in suspects(bound):
            if its_own := self.runner.run(suspect.stage, suspect.bound):
                return suspect, its_own
        return Suspect(PIPELINE, bound, bool(bound.seeded)), failure


def _variants(bound: BoundGraph) -> list[BoundGraph]:
    """A GPU's graph is tried on the CPU too, since only there do the loops run that both back ends share."""
    return [dataclasses.replace(bound, gpu=None), bound] if bound.gpu else [bound]


def _stretches(bound: BoundGraph) -> Iterator[BoundGraph]:
    try:
        for width, stride, exposes_all in _SWEEPS:
            if exposes_all or width < len(bound.ops):
                yield from windows(bound, width, stride, exposes_all)
    except MeaninglessError:
        return
