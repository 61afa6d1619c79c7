"""Runs a call item by item if a proof allows it, and otherwise on a program for its list's length."""

from __future__ import annotations

import functools
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from torch.nn import Module

from boxwright._adapters import batching
from boxwright._capture.call import Call
from boxwright._capture.obstacle import Obstacle
from boxwright._detectors.base import Detector
from boxwright._engine.compiled_call import CompiledCall
from boxwright._engine.lists.examination import TRAINING
from boxwright._engine.lists.items import Lists, are_alike, calls_for_items, joined, lists_in, with_sides
from boxwright._engine.lists.proof import EFFECTS, Proof, Prover
from boxwright._engine.outcomes import NeedsWholeList, NoProgram, Unchecked
from boxwright._engine.program import Runtime
from boxwright._engine.program_cache import ProgramCache
from boxwright._errors import InputError, UnsupportedError
from boxwright._guards.reachable import Reachable
from boxwright._torch.modules import module_of

_ROUNDS = 3  # In which the size that the images are padded to must settle.

Sides = tuple[int, ...]


class ListRunner:
    def __init__(self, target: Callable[..., Any], programs: ProgramCache, runtime: Runtime) -> None:
        self._target = target
        self._programs = programs
        self._runtime = runtime
        self._verdicts: weakref.WeakKeyDictionary[CompiledCall, Proof | NeedsWholeList] = weakref.WeakKeyDictionary()

    def run(self, call: Call) -> Any:
        """As `ProgramCache.run`."""
        lists = lists_in(call.outline)
        if lists is None or call.weights:
            return self._programs.run(call)
        if lists.length > 1:
            return self._programs.run(call, instead=lambda: self._run_items(call, lists))
        # This will be the program for longer lists too.
        return self._programs.run(with_sides(call, (0, 0)) if self._detectors and not self._objection() else call)

    @functools.cached_property
    def _detectors(self) -> weakref.WeakSet[Module]:
        """Those that pad their images. One that is missing here only makes a proof fail."""
        own, kinds = module_of(self._target), batching().models
        if isinstance(own, Detector) or not kinds:
            return weakref.WeakSet()
        modules: list[Any] = [own] if isinstance(own, kinds) else Reachable(self._target).modules
        return weakref.WeakSet(each for each in modules if isinstance(each, kinds))

    def _objection(self) -> str | None:
        choice = self._runtime.settings.lists
        if choice == "by-length":
            return "the option 'lists' asks for that"
        for detector in self._detectors:
            if detector.training:
                return TRAINING
            if choice is None and any(not first.is_cpu for first, _ in zip(detector.parameters(), [0], strict=False)):
                return "a GPU is faster on a whole batch (the option 'lists' overrules this)"
        return None

    def _run_items(self, call: Call, lists: Lists) -> Any:
        """Gives the model's result, `Unchecked` or `NeedsWholeList`. Until it has the result, it has no effect."""
        if objection := self._objection():
            return NeedsWholeList(objection)
        items = calls_for_items(call, lists)
        if not are_alike(items):
            return NeedsWholeList("the items differ in dtype, rank or device")
        if self._runtime.settings.lists is None and any(
            step and call.inputs[at].dim() > 3 for at, step in lists.inputs
        ):
            return NeedsWholeList("the items are batches themselves, like the levels of a pyramid")
        try:
            return self._run_alike(items, lists.places)
        except InputError as error:  # Its message would be about a batch of one.
            return NeedsWholeList(error._cause, error._origin)

    def _run_alike(self, items: list[Call], places: Sequence[int]) -> Any:
        likely = self._programs.first_fitting(self._padded(items[0], (0, 0)))
        proof, fresh = likely and self._verdicts.get(likely), None
        if proof is None:  # It comes before compiling, which would be in vain without it.
            sides = self._measured(items, places)
            if isinstance(sides, NeedsWholeList):
                return sides
            proof = fresh = self._prove(self._padded(items[0], sides), places, not likely or likely.is_optimistic)
        elif isinstance(proof, Proof):
            sides = _largest([proof.size_of(item).sides for item in items])
        if isinstance(proof, NeedsWholeList):
            return proof

        # An item may take another path through the code than the first, and so have another size than it seemed to.
        for _ in range(_ROUNDS):
            results, proofs = [], []
            for item in items:
                outcome = self._run_item(self._padded(item, sides), places, fresh)  # type: ignore[arg-type]
                if not isinstance(outcome, tuple):
                    return outcome
                results.append(outcome[0])
                proofs.append(outcome[1])
                fresh = None
            sizes = [each.size_of(item) for each, item in zip(proofs, items, strict=True)]
            if len({(each.course, size.fixed) for each, size in zip(proofs, sizes, strict=True)}) > 1:
                break
            used, sides = sides, _largest([size.sides for size in sizes])
            if used == sides:
                return joined(results, proofs[0].layout)
        return NeedsWholeList("the items take different paths through the code")

    def _run_item(
        self, call: Call, places: Sequence[int], fresh: Proof | None
    ) -> tuple[Any, Proof] | Unchecked | NeedsWholeList:
        """`fresh` was made for this very call."""
        tried: list[CompiledCall] = []

        def objection_to(program: CompiledCall) -> NoProgram | None:
            tried.append(program)
            if not program.has_effects:
                return None
            self._verdicts[program] = NeedsWholeList(EFFECTS)
            return NoProgram(Obstacle(UnsupportedError(EFFECTS)))

        result = self._programs.run(call, objection_to=objection_to)
        if isinstance(result, NoProgram):
            return NeedsWholeList(result.obstacle.error._cause, result.obstacle.error._origin)
        if isinstance(result, Unchecked):
            return result
        # A capture of a call that a program has served takes that program's path, if it presumes the same.
        program = tried[-1]
        if (verdict := self._verdicts.get(program)) is None:
            is_proven = fresh and fresh.is_optimistic == program.is_optimistic
            verdict = fresh if fresh and is_proven else self._prove(call, places, program.is_optimistic)
            self._verdicts[program] = verdict
        return (result, verdict) if isinstance(verdict, Proof) else verdict

    def _padded(self, item: Call, sides: Sides) -> Call:
        return with_sides(item, sides) if self._detectors else item

    def _measured(self, items: list[Call], places: Sequence[int]) -> Sides | NeedsWholeList:
        """A model's first call may set it up from the size of its batch, so a guess will not do."""
        found: list[Sides] = [(0, 0)]
        by_shapes = {tuple(each.shape for each in item.inputs): item for item in items}
        for item in by_shapes.values() if self._detectors else ():
            sides = self._timed(Prover(self._target, self._target, with_sides(item, (0, 0)), places).sides)
            if isinstance(sides, NeedsWholeList):
                return sides
            found.append(sides)
        return _largest(found)

    def _prove(self, call: Call, places: Sequence[int], optimistic: bool) -> Proof | NeedsWholeList:
        prover = Prover(self._target, self._target, call, places)
        verdict: Proof | NeedsWholeList = self._timed(functools.partial(prover.proof, optimistic))
        return verdict

    def _timed(self, capture: Callable[[], Any]) -> Any:
        start = time.perf_counter()
        outcome = capture()
        self._runtime.capture_seconds += time.perf_counter() - start
        return outcome


def _largest(sides: Sequence[Sides]) -> Sides:
    return tuple(map(max, zip(*sides, strict=True)))
