"""Tells near ties from faults by trying them: eager runs again with ties tipped, until it gives the compiled result.

So an explanation is never a guess, and it needs nothing from inside the compiled model. A model has thousands of ties,
of which a handful matter. They are tried in growing groups, nearest first, and a group that mends something is halved
until one tie is left.
"""

from __future__ import annotations

import collections
import time
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from boxwright._agreement.baselines import Baseline
from boxwright._agreement.decisions import CallPath, Tie
from boxwright._agreement.findings import CutMargin
from boxwright._agreement.repeatable_call import Outcome

_GROWTH = 3
# The search is given up when it is past both.
_RUNS, _CPU_SECONDS = 40, 90


class Gap(NamedTuple):
    """What separates an eager run from the compiled one."""

    keys: frozenset[Hashable]  # They name the same things in every run.
    weight: int


class TieSearch:
    def __init__(self, baseline: Baseline, gap_of: Callable[[Outcome], Gap], order_matters: bool) -> None:
        self.best = baseline
        self.tipped: list[Tie] = []
        self.margins: list[CutMargin] = []  # Of those, and of any that eager leaves open.
        self.causes: dict[Hashable, CutMargin] = {}  # By the key that each mended.
        self.was_given_up = False
        self._gap_of, self._order_matters = gap_of, order_matters
        self._gap = gap_of(baseline.outcome)
        self._runs, self._start = 0, time.process_time()

    def run(self) -> None:
        self._settle_open_cases()
        count = -1
        # Tipping one tie may bring others into play.
        while self._gap.weight and len(self.tipped) > count:
            count = len(self.tipped)
            for group in self._groups():
                self._try(group)

    def _settle_open_cases(self) -> None:
        """Eager orders equal scores as it likes, and shifts boxes before NMS. Every rerun does as Boxwright does."""
        eager = self.best.watcher.decisions
        if not self._gap.weight or not any(decision.selects for decision in eager.values()):
            return
        settled = self.best.with_ties([])
        pairs = [
            (eager[key], decision)
            for key, decision in settled.watcher.decisions.items()
            if key in eager and decision.selects
        ]
        changed = [old for old, new in pairs if not old.chosen().equal(new.chosen())]
        changed += [old for old, new in pairs if not old.choice.equal(new.choice)]
        gap = self._gap_of(settled.outcome)
        if changed and gap != self._gap:
            ties = [tie for tie in changed[0].ties() if self._order_matters or tie.distance.cut != "order"]
            nearest = min(ties, key=lambda tie: tie.nearness, default=None)
            self._accept(settled, gap, nearest.distance if nearest else CutMargin("order", changed[0].at, 0, 0))
        self.best = settled

    def _groups(self) -> Iterator[list[Tie]]:
        """The last module's come first, as they are the likeliest to matter and the quickest to try."""
        by_module: dict[CallPath, list[Callable[[], Iterator[Tie]]]] = collections.defaultdict(list)
        for decision in reversed(self.best.watcher.decisions.values()):
            by_module[decision.path].append(decision.ties)
        for listers in by_module.values():
            if not self._gap.weight or self.was_given_up:
                return
            ties = [tie for lister in listers for tie in lister() if self._order_matters or tie.distance.cut != "order"]
            ties.sort(key=lambda tie: tie.nearness)
            size = 1
            while ties:
                yield ties[:size]
                ties, size = ties[size:], size * _GROWTH

    def _try(self, group: list[Tie]) -> None:
        if not self._gap.weight or self.was_given_up:
            return
        self._runs += 1
        self.was_given_up = self._runs >= _RUNS and time.process_time() - self._start > _CPU_SECONDS
        try:
            rerun = self.best.with_ties([*self.tipped, *group])
        except Exception:  # The model's code cannot take this decision the other way.
            return
        gap = self._gap_of(rerun.outcome)
        if len(group) == 1 and gap.weight < self._gap.weight:
            self.tipped += group
            self._accept(rerun, gap, group[0].distance)
        elif len(group) > 1 and not self._gap.keys <= gap.keys:
            del rerun
            self._try(group[: len(group) // 2])
            self._try(group[len(group) // 2 :])

    def _accept(self, rerun: Baseline, gap: Gap, margin: CutMargin) -> None:
        self.margins.append(margin)
        self.causes |= dict.fromkeys(self._gap.keys - gap.keys, margin)
        self.best, self._gap = rerun, gap
