"""An eager run, and the slower ones that say how far it can itself be trusted."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence

import torch

from boxwright._agreement.bounds import narrowest_of
from boxwright._agreement.decisions import Tie
from boxwright._agreement.float64 import Float64
from boxwright._agreement.repeatable_call import Outcome, RepeatableCall
from boxwright._agreement.reruns import Following, Given, Memory, Shaken, Steered, Tipped
from boxwright._capture.origin import Origins
from boxwright._torch.autocast import autocast_state, without_autocast


class Baseline:
    def __init__(
        self,
        call: RepeatableCall,
        origins: Origins,
        given: Given,
        tipped: Sequence[Tie] | None = None,
        memory: Memory | None = None,
        backward: bool = True,
    ) -> None:
        """Without `tipped`, PyTorch takes every decision."""
        self.call = call
        self.given = given
        self.no_reference = ""  # Why there is none.
        self._subject = call.model, origins, given
        self._memory: Memory | None = None if call.differentiates else {} if memory is None else memory
        self.watcher = Steered(*self._subject) if tipped is None else Tipped(*self._subject, tipped, self._memory)
        self.outcome = call.eager(self.watcher.watching(), backward)
        self.precision = narrowest_of(self.watcher.dtypes)

    def with_ties(self, tipped: Sequence[Tie], backward: bool = False) -> Baseline:
        other = Baseline(self.call, self._subject[1], self.given, tipped, self._memory, backward)
        other.precision = self.precision  # It has skipped modules.
        return other

    @functools.cached_property
    def reference(self) -> Outcome | None:
        """In float64. It takes this run's decisions, so that their rows are the same, unless those are a half type's.

        One that went another way would make eager's error look large, and so let any error pass.
        """
        if self.precision == torch.float64:
            return None
        is_half = self.precision.itemsize == 2
        watcher = Steered(*self._subject) if is_half else Following(*self._subject, self.watcher)
        is_autocast = bool(autocast_state())
        mode = Float64(torch.float32 if is_autocast else self.precision)

        @contextlib.contextmanager
        def watching() -> Iterator[None]:
            with without_autocast(), watcher.watching(), mode:
                yield

        try:
            outcome = self.call.eager(watching(), stand_in=mode.stand_in)
        except Exception as error:
            self.no_reference = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            return None
        if getattr(watcher, "has_strayed", False) or not torch.equal(outcome.generator, self.outcome.generator):
            self.no_reference = "it takes another way through the model's code"
            return None
        return outcome

    @functools.cached_property
    def shaken(self) -> list[Outcome]:
        """Whatever lies within the shake of a kink, such as ReLU's, crosses it in one of the two."""
        watchers = [Shaken(*self._subject, self.watcher, sign) for sign in (1, -1)]
        outcomes = [self.call.eager(watcher.watching()) for watcher in watchers]
        return [] if any(watcher.has_strayed for watcher in watchers) else outcomes
