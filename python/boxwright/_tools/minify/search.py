"""Finds a failing case among a model's graphs, and the stage that is at fault."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from boxwright._errors import BUG_ADVICE, InternalError
from boxwright._tools.graphs.case import Case
from boxwright._tools.graphs.recording import Example, Recorder
from boxwright._tools.minify.children import deadline
from boxwright._tools.minify.cutting import windows
from boxwright._tools.minify.stages import PIPELINE, Failure, Suspect, Trials, suspects
from boxwright._tools.reference.evaluation import MeaninglessError, has_meaning

# Width, stride, and whether every result is an output. Short stretches are quick, and few hold both a fault and a
# close decision, such as a sort, that would hide it. With every result an output, none hides a kernel's fault.
_SWEEPS = ((40, 20, False), (40, 40, True), (240, 120, False))
_LEAST_PATIENCE = 10  # Seconds that a small case may take, once one is known to hang.


class Found(NamedTuple):
    case: Case | None  # None if the failure is outside any graph.
    failure: Failure


class _StopError(BaseException):
    """Ends the model's call, whatever its code or the engine catches."""


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """The modes that the caller has for the model are not for the reference."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        yield


class Search:
    def __init__(self, model: Callable[..., Any], threads: int, seconds: float) -> None:
        self.trials = Trials(threads, seconds)
        self.cases: list[Case] = []
        self._recorder = Recorder(model, self._watch, threads)
        self._stopped_at: Found | None = None
        self._patience = seconds

    def in_calls(self, examples: Sequence[Example]) -> Found | None:
        """An exception, a crash or a hang."""
        try:
            for example in examples:
                with deadline(self.trials.seconds):
                    self._recorder.call(example)
        except _StopError:
            return self._stopped_at
        except InternalError as error:
            return Found(None, Failure("exception", str(error).rpartition("\n")[0]))
        bugs = [warning for warning in self._recorder.warnings if BUG_ADVICE in warning]
        return Found(None, Failure("exception", bugs[0].rsplit("\n", 2)[0])) if bugs else None

    def _watch(self, case: Case, is_probe: bool) -> None:
        """Each graph runs in a child before the engine runs it here."""
        for variant in _variants(case):
            with deadline(0), plain_torch():
                failure = self.trials.run(PIPELINE, variant, checks_results=False)
                is_fault = failure and (self._has_meaning(variant) or failure.kind != "exception")
            if failure and is_fault:
                self._stopped_at = Found(variant, failure)
                raise _StopError
            if failure:
                return
        if not is_probe:
            self.cases.append(case)

    def _has_meaning(self, case: Case) -> bool:
        """The caller's mistake, or a guard that a capture presumed, fails in the reference too."""
        start = time.perf_counter()
        answer = has_meaning(case)
        self._patience = _LEAST_PATIENCE + 10 * (time.perf_counter() - start)
        return answer

    def narrowed(self, found: Found) -> Found:
        """A stretch of the graph that fails in the same way, if one does."""
        assert found.case is not None
        if found.failure.kind == "hang":
            self.trials = self.trials._replace(seconds=min(self.trials.seconds, self._patience))
        for window in _stretches(found.case):
            failure = self.trials.run(PIPELINE, window, checks_results=False)
            if failure and failure.is_like(found.failure):
                return Found(window, failure)
        return found

    def in_results(self) -> Found | None:
        for case in itertools.chain.from_iterable(map(_variants, self.cases)):
            for candidate in itertools.chain(_stretches(case), [case]):
                if failure := self.trials.run(PIPELINE, candidate):
                    return Found(candidate, failure)
        return None

    def culprit(self, case: Case, failure: Failure) -> tuple[Suspect, Failure]:
        """The first stage that fails by itself. If none does, it takes them all together."""
        for suspect in suspects(case):
            if its_own := self.trials.run(suspect.stage, suspect.case):
                return suspect, its_own
        return Suspect(PIPELINE, case, bool(case.seeded)), failure


def _variants(case: Case) -> list[Case]:
    """A GPU's case is tried on the CPU too, since only there do the loops run that both back ends share."""
    return [dataclasses.replace(case, gpu=None), case] if case.gpu else [case]


def _stretches(case: Case) -> Iterator[Case]:
    try:
        for width, stride, exposes_all in _SWEEPS:
            if exposes_all or width < len(case.ops):
                yield from windows(case, width, stride, exposes_all)
    except MeaninglessError:
        return
