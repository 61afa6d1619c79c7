"""Tells a cache that is keyed by a size from other state, so that one program can compute its values for every size.

The first run finds the places that are written. The second starts from whatever another size may have left there, and
gives the program. The third starts from what the second has left, and must neither write nor compute anything else.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor

from boxwright import _native
from boxwright._capture.cache_fills import Caches, Empty, Slot
from boxwright._capture.graph_values import Numbered, Numbering
from boxwright._capture.results import Captured
from boxwright._capture.session import Session, Traced
from boxwright._errors import Error
from boxwright._guards.cache_forms import (
    Computed,
    NotACacheError,
    Place,
    Size,
    leaves_of,
    mapped,
    size_form,
    sizes_in,
    symbols_in,
)
from boxwright._guards.cache_watch import CachePlan, CacheWatch, Lookup, Refill, Stored
from boxwright._guards.categories import is_constant
from boxwright._guards.recording import Recording
from boxwright._torch.dispatch import without_modes
from boxwright._torch.symbols import to_python
from boxwright._values.absent import ABSENT
from boxwright._values.size_text import has_placeholder

_MOST_WAYS_TO_MISS = 4  # `if self.height != height or self.width != width` has two.


class Run(Protocol):
    result: Captured | Error
    recording: Recording
    undoing: contextlib.ExitStack


R = TypeVar("R", bound=Run)
Evaluate = Callable[[_native.Graph, list[Tensor], torch.device | None], Sequence[Tensor]]


class CacheTrial:
    """One run's part in this: what it finds in the caches, and what it leaves there."""

    def __init__(self, plan: CachePlan, earlier: CacheTrial | None = None, *, hits: bool = False) -> None:
        """The caches hold the like of what `earlier` has left: for another size, or if it `hits`, for this one."""
        self.plan = plan
        self._earlier = earlier
        self._hits = hits
        self.places: list[Place] = list(plan.places)
        self.forms: list[Any] = []
        self.lookups: list[Lookup] = []
        self.axes: dict[int, tuple[int, int]] = {}
        self.count = 0  # Of the tensors in the caches. They are the graph's last outputs.
        self.is_plausible = False
        self._stand_ins: list[int] = []  # Their ids.

    def repeated(self) -> CacheTrial:
        """For another run that finds the same in the caches."""
        return CacheTrial(CachePlan(self.plan.places), self._earlier)

    def begin(self, session: Session, inputs: list[Traced]) -> None:
        watch = session.recording.caches
        for at, tensor in enumerate(inputs):
            sizes = [size.symbols if isinstance(size, _native.Expr) else [] for size in tensor.handle.shape]
            self.axes |= {symbols[0]: (at, axis) for axis, symbols in enumerate(sizes) if symbols}
        watch.input_symbols = self.axes
        if (earlier := self._earlier) is None:
            return
        watch.has_acted = True
        stand_ins = _StandIns(session)
        make = stand_ins.filled if self._hits else watch.left_by_another_call
        for place, form in zip(self.places, earlier.forms, strict=True):
            session.undoing.callback(place.put, place.get())
            place.put(make(form))
        if self._hits:
            watch.lookups = [Lookup(each.cache, each.key, make(each.value)) for each in earlier.lookups]
            self._stand_ins = list(map(id, stand_ins.tensors.values()))

    def end(self, session: Session) -> list[Tensor]:
        """Gives the tensors in the caches."""
        watch, journal = session.recording.caches, session.recording.journal
        if self._earlier is None:
            written = {place.name(): place for refill in watch.refills for place in refill.places}
            self.places = [place for place in written.values() if journal.has_changed(*place)]
        values = [place.get() for place in self.places] + [each.value for each in watch.lookups]
        describer = _Describer(session)
        try:
            forms = mapped(values, describer.form_of)
            self._check(session, forms, describer.tensors)
        except (NotACacheError, RecursionError):
            self.is_plausible = False
            return []
        finally:
            lookups, watch.lookups = watch.lookups, []
        watch.read_whole(values)
        self.forms, values = forms[: len(self.places)], forms[len(self.places) :]
        self.lookups = [dataclasses.replace(each, value=value) for each, value in zip(lookups, values, strict=True)]
        self.count, self.is_plausible = len(describer.tensors), True
        return describer.tensors

    def left(self) -> object:
        lookups = [(id(each.cache), each.key, each.value) for each in self.lookups]
        return self.forms, lookups

    def _check(self, session: Session, forms: list[Any], tensors: list[Tensor]) -> None:
        watch, handles = session.recording.caches, list(map(session.handle_of, tensors))
        if self._hits and (
            list(map(id, tensors)) != self._stand_ins or any(map(session.importer.was_written, handles))
        ):
            raise NotACacheError
        weights = {session.importer.storage_of(session.handle_of(each)) for each in session.parameters if tensors}
        if not weights.isdisjoint(map(session.importer.storage_of, handles)):
            raise NotACacheError  # A view follows its weight, as a copy would not.
        is_keyed = bool(sizes_in(forms[: len(self.places)])) if self.places else bool(watch.lookups)
        if (
            not is_keyed
            or not symbols_in(forms).issubset(self.axes)
            or session.recording.journal.first_effect(apart_from=self.places)
            or any(isinstance(each.cache, dict) and watch.is_read_otherwise(each.cache) for each in watch.lookups)
        ):
            raise NotACacheError


class _Describer:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._forms: dict[int, Computed] = {}
        self.tensors: list[Tensor] = []

    def form_of(self, leaf: Any) -> Any:
        if type(leaf) is Traced:
            return self._forms.get(id(leaf)) or self._forms.setdefault(id(leaf), self._computed(leaf))
        form = size_form(leaf)
        if type(form) is not Size and (leaf is ABSENT or not is_constant(form) or has_placeholder(form)):
            raise NotACacheError
        return form

    def _computed(self, tensor: Traced) -> Computed:
        session = self._session
        if session.sources_of(tensor) & session.wanted:
            raise NotACacheError  # Its history would lead into an earlier call.
        self.tensors.append(tensor)
        return Computed(len(self.tensors) - 1, tensor.dtype, tensor.device, tuple(map(size_form, tensor.shape)))


class _StandIns:
    """For the run that hits. Each tensor is a value of its own in the graph, of which nothing is known."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.tensors: dict[int, Tensor] = {}

    def filled(self, form: Any) -> Any:
        return mapped(form, self._leaf)

    def _leaf(self, leaf: Any) -> Any:
        if type(leaf) is Size:
            return to_python(self._session.importer, leaf.expression)
        if type(leaf) is Computed and leaf.number not in self.tensors:
            with without_modes():
                flag, element = (torch.zeros((), dtype=dtype, device=leaf.device) for dtype in (torch.bool, leaf.dtype))
            self.tensors[leaf.number] = torch.where(flag.expand(self.filled(leaf.shape)), element, element)
        return self.tensors[leaf.number] if type(leaf) is Computed else leaf


def run_with_caches(run: Callable[[CacheTrial | None], R], inputs: list[Tensor], evaluate: Evaluate, fills: bool) -> R:
    """A run whose program computes what the caches hold, and `fills` them. Failing that, a run like any other."""
    trial = CacheTrial(CachePlan())
    first = run(trial)
    has_acted = first.recording.caches.has_acted
    if not trial.is_plausible and not has_acted:
        return first
    first.undoing.close()
    with contextlib.suppress(NotACacheError):
        return _Proof(run, first, trial).concluded(inputs, evaluate, fills)
    plain = run(None)
    has_filled = first.recording.caches.has_stored
    if isinstance(first.result, Error) and isinstance(plain.result, Error) and has_filled:
        plain.result = first.result  # The other is the cache's, and would hide it.
    return plain


@dataclasses.dataclass
class _Traced(Generic[R]):
    run: R
    trial: CacheTrial
    captured: Captured
    numbered: Numbered

    @property
    def watch(self) -> CacheWatch:
        return self.run.recording.caches

    def refills(self) -> list[Refill]:
        return [each for each in self.watch.refills if each.comparisons or each.places]

    def cached(self) -> list[int]:
        return self.numbered.outputs[len(self.numbered.outputs) - self.trial.count :]

    def agrees_with(self, program: _Traced[R]) -> bool:
        def described(each: _Traced[R]) -> object:
            captured = each.captured
            # A parameter's position depends on what else the run has used.
            leaves = [
                id(captured.parameters[leaf.position]) if leaf.source == "parameter" else leaf
                for leaf in (*captured.leaves, *captured.written, *(replay.base for replay in captured.replays))
            ]
            return each.numbered.outputs, each.trial.left(), captured.outline, leaves, [r[1:] for r in captured.replays]

        return described(self) == described(program) and self.numbered.guards <= program.numbered.guards


class _Proof(Generic[R]):
    """Each step raises `NotACacheError` if it fails."""

    def __init__(self, run: Callable[[CacheTrial | None], R], first: R, trial: CacheTrial) -> None:
        self._run = run
        self._numbering = Numbering()
        self._first = self._numbered(first, trial)
        if any(self._numbering.symbols[number] is None for number in self._first.cached()):
            raise NotACacheError  # Such as a previous frame.

    def concluded(self, inputs: list[Tensor], evaluate: Evaluate, fills: bool) -> R:
        first = self._first
        program = self._traced(CacheTrial(CachePlan(first.trial.places), first.trial)) if first.trial.places else first
        trial, captured = program.trial, program.captured
        plan = CachePlan(trial.places, program.watch.routes)
        hit = self._traced(CacheTrial(plan, trial, hits=True), program.cached())
        if hit.watch.has_stored or not hit.agrees_with(program):
            raise NotACacheError
        slots = self._slots(program, plan)
        for lookup in trial.lookups:
            self._check_key(program, lookup.value, symbols_in(lookup.key))

        empty = None
        if trial.places and first.agrees_with(program):
            comparisons = [each for refill in first.watch.refills for each in refill.comparisons]
            empty = Empty(first.run.recording.guards(), comparisons)
        outputs = captured.graph.outputs
        results = len(outputs) - trial.count
        caches = Caches(
            trial.places, trial.forms, slots, trial.lookups, empty, trial.axes, [*range(results, len(outputs))]
        )
        if not (visit := caches.visit(inputs)) or program.run.recording.guards().first_difference():
            raise NotACacheError
        if visit.may_hit() and visit.writes(_values_at(captured, outputs[results:], evaluate)) is None:
            raise NotACacheError
        if fills:
            captured.caches = caches
        else:
            captured.graph.outputs, captured.gradient_sources = outputs[:results], captured.gradient_sources[:results]
            captured.moved = [place for place in captured.moved if place < results]
        return program.run

    def _slots(self, program: _Traced[R], plan: CachePlan) -> list[Slot]:
        """A key of several parts may be compared part by part, and each is then a way to miss."""
        trial, names = program.trial, [place.name() for place in program.trial.places]

        def places_of(traced: _Traced[R]) -> list[list[int]]:
            return [sorted({names.index(place.name()) for place in each.places}) for each in traced.refills()]

        slots = [Slot(places, []) for places in places_of(program)] if names else []
        written = [place for slot in slots for place in slot.places]
        if len(written) != len(set(written)):
            raise NotACacheError
        latest = program
        for _ in range(_MOST_WAYS_TO_MISS if slots else 0):
            for slot, refill in zip(slots, latest.refills(), strict=True):
                if sum(not each.is_equal for each in refill.comparisons) != 1:
                    raise NotACacheError  # If it takes two differences, the code would hit with one.
                slot.misses.append(refill.comparisons)
            if self._is_all_compared(program, slots):
                break
            sites = {each.site for slot in slots for miss in slot.misses for each in miss}
            try:
                latest = self._traced(CacheTrial(plan._replace(equal_at=sites), trial))
            except NotACacheError:
                break
            if not latest.agrees_with(program) or places_of(latest) != places_of(program):
                break
        for slot in slots:
            self._check_key(program, [trial.forms[place] for place in slot.places], _compared_symbols(slot))
        return slots

    def _is_all_compared(self, program: _Traced[R], slots: list[Slot]) -> bool:
        forms = program.trial.forms
        leaves = leaves_of([each.operands for slot in slots for miss in slot.misses for each in miss])
        compared = {leaf.number for leaf in leaves if type(leaf) is Stored}
        is_of_key = [type(leaf) is Size for leaf in leaves_of(forms) for _ in sizes_in(leaf)]
        return compared.issuperset(itertools.compress(itertools.count(), is_of_key)) and all(
            self._needs(program, [forms[place] for place in slot.places]) <= _compared_symbols(slot) for slot in slots
        )

    def _check_key(self, program: _Traced[R], form: Any, key: set[int]) -> None:
        """A saved model has no cache to compare with, so the key must not leave out a size."""
        if not self._needs(program, form) <= key:
            raise NotACacheError

    def _needs(self, program: _Traced[R], form: Any) -> set[int]:
        numbers = [program.cached()[leaf.number] for leaf in leaves_of(form) if type(leaf) is Computed]
        needed = symbols_in(form)
        for symbols in (self._numbering.symbols[number] for number in numbers):
            if symbols is None:
                raise NotACacheError
            needed |= symbols
        return needed

    def _traced(self, trial: CacheTrial, cached: Sequence[int] = ()) -> _Traced[R]:
        run = self._run(trial)
        run.undoing.close()
        return self._numbered(run, trial, cached)

    def _numbered(self, run: R, trial: CacheTrial, cached: Sequence[int] = ()) -> _Traced[R]:
        captured = run.result
        if isinstance(captured, Error) or not trial.is_plausible or len(cached) not in (0, trial.count):
            raise NotACacheError
        run.recording.guards()  # Adds those of PyTorch's flags, which the runs share like any other.
        known = dict(enumerate(cached, -len(cached)))
        return _Traced(run, trial, captured, self._numbering.of(captured.graph, captured.parameters, known))


def _compared_symbols(slot: Slot) -> set[int]:
    return symbols_in([comparison.operands for miss in slot.misses for comparison in miss])


def _values_at(captured: Captured, outputs: list[tuple[int, int]], evaluate: Evaluate) -> Sequence[Tensor]:
    graph, all_outputs = captured.graph, captured.graph.outputs
    graph.outputs = outputs
    try:
        values = evaluate(graph, captured.parameters, captured.gpu)
    except Error as error:  # The call's own, which a run like any other will meet too.
        raise NotACacheError from error
    finally:
        graph.outputs = all_outputs
    first = len(all_outputs) - len(outputs)
    return [value.cpu() if place in captured.moved else value for place, value in enumerate(values, first)]
