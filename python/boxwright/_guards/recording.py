"""Runs a model's code once, and learns what it read and wrote of the Python state that outlives the call."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, NoReturn

from boxwright._guards import stand_ins
from boxwright._guards.cache_watch import CachePlan, CacheWatch
from boxwright._guards.calls import Calls, Outside
from boxwright._guards.categories import Category, classify
from boxwright._guards.frame_tracer import AtStop, FrameTracer
from boxwright._guards.guards import Guards
from boxwright._guards.instructions import Observer
from boxwright._guards.journal import Journal
from boxwright._guards.locks import Locks
from boxwright._guards.reads import Reads
from boxwright._guards.routes import Routes
from boxwright._guards.writes import Writes
from boxwright._torch.state import questions_about_modes


class Surroundings(NamedTuple):
    """What a recording needs of the capture that it is a part of."""

    refuse: Callable[[str], NoReturn]  # Raises for an obstacle with this cause.
    locate: Callable[[], str]  # The line of the model that is running.
    count_ops: Callable[[], int]  # How many tensor ops there have been.
    are_one_tensor: Callable[[Any, Any], bool]  # Whether two tensors would be one object in eager.
    outside: Outside
    builtins: Mapping[Any, Callable[..., Any]]  # What the model's own code calls in the place of each.
    redirections: Mapping[Any, Callable[..., Any]]  # The same, for all watched code.
    at_stop: AtStop | None


class Recording:
    def __init__(self, surroundings: Surroundings, roots: Iterable[tuple[object, str]], plan: CachePlan | None) -> None:
        """`roots` are the objects that the code starts from, each with a name."""
        self._routes = plan.routes if plan and plan.routes else Routes()
        self.is_old = self._routes.is_old
        self._reads = Reads(self._routes, surroundings.refuse)
        self.journal = Journal(surroundings.locate, self._routes.is_old)
        locks = Locks(self._reads, self.journal, surroundings.count_ops)
        self.caches = CacheWatch(self._reads, plan)
        writes = Writes(self._reads, self.journal, self.caches, locks.is_any_held)
        self._calls = Calls(self._reads, writes, self.journal, locks, surroundings.outside)
        tables = (
            {id(key): value for key, value in each.items()}
            for each in (surroundings.builtins, surroundings.redirections)
        )
        self._observer = Observer(self._reads, writes, self._calls, surroundings.are_one_tensor, *tables)
        self._tracer = FrameTracer(self._observer, self._routes, surroundings.at_stop)
        self.is_old = self._routes.is_old
        self.stop_at, self.watched_frames = self._tracer.stop_at, self._tracer.watched_frames
        for root, label in roots:
            self._routes.root(root, label)
            self._reads.contents(root)
        for question in questions_about_modes():
            self._reads.setting(*question)

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._reads.copies = self._reads.everything((args, kwargs), with_attributes=True)
        try:
            result = self._tracer.run(functools.partial(stand_ins.call, function, *args, **kwargs))
        finally:
            self._reads.copies = {}  # They hold traced tensors, which must die with the capture.
        self._reads.everything(result, with_attributes=True)
        return result

    def leaves_behind(self, is_wanted: Callable[[object], bool]) -> bool:
        """Whether the call's writes hold on to such an object."""
        pending, seen = self.journal.written_values(), {}
        while pending:
            value = pending.pop()
            if is_wanted(value):
                return True
            is_lasting = self._routes.is_old(value) or classify(value).category in (Category.CLASS, Category.MODULE)
            if not is_lasting and id(value) not in seen:
                seen[id(value)] = value
                is_function = classify(value).category is Category.FUNCTION  # Its globals lead everywhere.
                pending += (value.__closure__, value.__defaults__) if is_function else gc.get_referents(value)
        return False

    def survivors(self) -> list[object]:
        """The objects that were taken for the call's own, but are still alive after it."""
        if self._reads.presumed_new:
            gc.collect(0)
        return list(self._reads.presumed_new.values())

    def close(self) -> None:
        self.journal.forget()
        self._routes.forget()

    def guards(self) -> Guards:
        """Once the capture's patches and modes are gone."""
        for function, *args in self._calls.flags:
            self._reads.setting(function, *args)
        return self._routes.guards(self._tracer.catches)
