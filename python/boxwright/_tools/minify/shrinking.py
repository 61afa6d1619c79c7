"""Makes a failing graph smaller for as long as it fails in the same way."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from boxwright._tools.graphs.bound_graph import BoundGraph, Value, noise
from boxwright._tools.minify.compiler_stages import Failure, StageRunner
from boxwright._tools.minify.cropping import extents_of, resized
from boxwright._tools.minify.subgraphs import SubgraphExtractor, needed_for, symbols_defined_by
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
    def __init__(self, runner: StageRunner, stage: str, bound: BoundGraph, failure: Failure) -> None:
        self.bound = bound
        self.failure = failure
        self._runner = runner
        self._stage = stage

    def shrink(self) -> None:
        if not has_meaning(self.bound):  # It crashes on bad input, so there are no right values for its parts.
            return
        self._accepts(dataclasses.replace(self.bound, wanted=()) if self.bound.wanted else None)
        self._keep_wrong_output()
        self._make_sizes_constant()
        self._drop_ops()
        self._drop_outputs()
        if self._make_sizes_constant():
            self._drop_ops()
        _fewest(list(self.bound.wanted), lambda rest: self._accepts(dataclasses.replace(self.bound, wanted=rest)))
        while not self._is_symbolic() and self._crop():
            pass
        self._replace_data()

    def _accepts(self, candidate: BoundGraph | None) -> bool:
        if candidate is None:
            return False
        failure = self._runner.run(self._stage, candidate, checks_results=self.failure.kind == "wrong result")
        if failure is None or not failure.is_like(self.failure):
            return False
        self.bound, self.failure = candidate, failure
        return True

    def _is_symbolic(self) -> bool:
        return bool(symbols_defined_by([node for node in self.bound.nodes if node.op == "input"]))

    def _subgraph_attempts(self) -> Callable[[Collection[int], Sequence[Value] | None], bool]:
        """Tries parts of the graph as it is now."""
        extractor, symbolic = SubgraphExtractor(Evaluation(self.bound, keeps_all=True).advance()), self._is_symbolic()
        return lambda kept, outputs: self._accepts(extractor.extract(kept, symbolic, outputs))

    def _make_sizes_constant(self) -> bool:
        if not self._is_symbolic():
            return False
        extractor, kept = SubgraphExtractor(Evaluation(self.bound).advance()), [node.id for node in self.bound.ops]
        return self._accepts(extractor.extract(kept, symbolic=False, outputs=self.bound.graph.outputs))

    def _keep_wrong_output(self) -> None:
        if self.failure.output is not None:
            outputs = [self.bound.graph.outputs[self.failure.output]]
            self._subgraph_attempts()(needed_for(self.bound, outputs), outputs)

    def _drop_ops(self) -> None:
        attempt = self._subgraph_attempts()
        _fewest([node.id for node in self.bound.ops], lambda kept: attempt(kept, None))

    def _drop_outputs(self) -> None:
        bound, attempt = self.bound, self._subgraph_attempts()
        _fewest(bound.graph.outputs, lambda outputs: attempt(needed_for(bound, outputs), outputs))

    def _crop(self) -> bool:
        """One round over the sizes. Says whether any got smaller."""
        before = self.bound
        for extent in list(extents_of(before)):
            whole = extent.size
            for size in sorted({1, min(4, whole // 2), whole // 4 or 1, whole // 2, whole - 1 if whole <= 8 else 1}):
                if extent in extents_of(self.bound) and self._accepts(resized(self.bound, extent, size)):
                    break
        return self.bound is not before

    def _replace_data(self) -> None:
        """A tensor that a seed gives takes one line of the script."""
        for number, tensor in enumerate(self.bound.sources):
            if tensor.is_floating_point() and tensor.numel() > LARGEST_LITERAL:
                sources, count = list(self.bound.sources), len(self.bound.inputs)
                sources[number] = noise(tensor.shape, tensor.dtype, number)
                candidate = dataclasses.replace(self.bound, inputs=sources[:count], parameters=sources[count:])
                self._accepts(candidate if has_meaning(candidate) else None)
