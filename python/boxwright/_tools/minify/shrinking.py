"""Makes a failing case smaller for as long as it fails in the same way."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from boxwright._tools.graphs.case import Case, Value, noise
from boxwright._tools.minify.cutting import Cutter, needed_for, symbols_defined_by
from boxwright._tools.minify.resizing import extents_of, resized
from boxwright._tools.minify.stages import Failure, Trials
from boxwright._tools.reference.evaluation import Evaluation, has_meaning

_Item = TypeVar("_Item")
LARGEST_LITERAL = 64  # Elements.


def _fewest(items: list[_Item], still_fails: Callable[[list[_Item]], bool]) -> None:
    """Leaves out ever shorter stretches of `items`, from the end, until no single one can go."""
    length = max(len(items) // 2, 1)
    while True:
        before = len(items)
        for end in range(len(items), 0, -length):
            rest = items[: max(end - length, 0)] + items[end:]
            if rest and still_fails(rest):
                items = rest
        if length == 1 and len(items) == before:
            return
        length = max(min(length, len(items)) // 2, 1)


class Shrinker:
    def __init__(self, trials: Trials, stage: str, case: Case, failure: Failure) -> None:
        self.case = case
        self.failure = failure
        self._trials = trials
        self._stage = stage

    def shrink(self) -> None:
        if not has_meaning(self.case):  # It crashes on bad input, so there are no right values to cut it with.
            return
        self._accepts(dataclasses.replace(self.case, wanted=()) if self.case.wanted else None)
        self._keep_wrong_output()
        self._make_sizes_constant()
        self._drop_ops()
        self._drop_outputs()
        if self._make_sizes_constant():
            self._drop_ops()
        _fewest(list(self.case.wanted), lambda rest: self._accepts(dataclasses.replace(self.case, wanted=rest)))
        while not self._is_symbolic() and self._crop():
            pass
        self._replace_data()

    def _accepts(self, candidate: Case | None) -> bool:
        if candidate is None:
            return False
        failure = self._trials.run(self._stage, candidate, checks_results=self.failure.kind == "wrong result")
        if failure is None or not failure.is_like(self.failure):
            return False
        self.case, self.failure = candidate, failure
        return True

    def _is_symbolic(self) -> bool:
        return bool(symbols_defined_by([node for node in self.case.nodes if node.op == "input"]))

    def _cutter(self) -> Callable[[Collection[int], Sequence[Value] | None], bool]:
        """Tries parts of the case as it is now."""
        cutter, symbolic = Cutter(Evaluation(self.case, keeps_all=True).advance()), self._is_symbolic()
        return lambda kept, outputs: self._accepts(cutter.cut(kept, symbolic, outputs))

    def _make_sizes_constant(self) -> bool:
        if not self._is_symbolic():
            return False
        cutter, kept = Cutter(Evaluation(self.case).advance()), [node.id for node in self.case.ops]
        return self._accepts(cutter.cut(kept, symbolic=False, outputs=self.case.graph.outputs))

    def _keep_wrong_output(self) -> None:
        if self.failure.output is not None:
            outputs = [self.case.graph.outputs[self.failure.output]]
            self._cutter()(needed_for(self.case, outputs), outputs)

    def _drop_ops(self) -> None:
        attempt = self._cutter()
        _fewest([node.id for node in self.case.ops], lambda kept: attempt(kept, None))

    def _drop_outputs(self) -> None:
        case, attempt = self.case, self._cutter()
        _fewest(case.graph.outputs, lambda outputs: attempt(needed_for(case, outputs), outputs))

    def _crop(self) -> bool:
        """One round over the sizes. Says whether any got smaller."""
        before = self.case
        for extent in list(extents_of(before)):
            whole = extent.size
            for size in sorted({1, min(4, whole // 2), whole // 4 or 1, whole // 2, whole - 1 if whole <= 8 else 1}):
                if extent in extents_of(self.case) and self._accepts(resized(self.case, extent, size)):
                    break
        return self.case is not before

    def _replace_data(self) -> None:
        """A tensor that a seed gives takes one line of the script."""
        for number, tensor in enumerate(self.case.sources):
            if tensor.is_floating_point() and tensor.numel() > LARGEST_LITERAL:
                sources, count = list(self.case.sources), len(self.case.inputs)
                sources[number] = noise(tensor.shape, tensor.dtype, number)
                candidate = dataclasses.replace(self.case, inputs=sources[:count], parameters=sources[count:])
                self._accepts(candidate if has_meaning(candidate) else None)
