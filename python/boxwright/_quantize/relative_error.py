"""The loss of a model that is no detector."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from boxwright._errors import InputError
from boxwright._evaluation.detections import Array

# For each output: the sum of the squared errors, and that of the squared values.
Sums = dict[str, tuple[float, float]]


class RelativeError:
    """The L2 norm of each float output's error over that of its values. Without floats, the share that changes."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._sizes: list[int] = []
        self._has_floats = False

    def reference(self, outputs: list[Array]) -> list[Array]:
        self._has_floats = any(output.dtype.kind == "f" for output in outputs)
        self._sizes.append(sum(int(np.isfinite(output).sum()) for output in outputs))
        return outputs

    def settle(self) -> list[int]:
        if not any(self._sizes):
            raise InputError("the model's outputs are empty or not finite for all the held-out examples")
        return [min(size, 1) for size in self._sizes]

    def compare(self, reference: list[Array], outputs: list[Array]) -> Sums:
        return {
            name: _squares(expected, found) if self._has_floats else _changes(expected, found)
            for name, expected, found in zip(self._names, reference, outputs, strict=True)
            if (expected.dtype.kind == "f") == self._has_floats
        }

    def losses(self, comparisons: Sequence[Sums]) -> dict[str, float]:
        power = 0.5 if self._has_floats else 1
        return {name: min(ratio**power, 1.0) for name, ratio in _ratios(comparisons).items()}

    def harm(self, comparisons: Sequence[Sums]) -> float:
        return sum(_ratios(comparisons).values())


def _ratios(comparisons: Sequence[Sums]) -> dict[str, float]:
    totals = {name: np.sum([each[name] for each in comparisons], 0) for name in comparisons[0]}
    return {name: float(error / size) if size else float(error > 0) for name, (error, size) in totals.items()}


def _squares(expected: Array, found: Array) -> tuple[float, float]:
    """Infinities, as in masked logits, must stay in their places. If they or the shape change, all is lost."""
    is_finite = np.isfinite(expected)
    values = expected[is_finite].astype(np.float64)
    size = float(np.square(values).sum())
    if not np.array_equal(is_finite, np.isfinite(found)):
        return size or 1.0, size
    return float(np.square(found[is_finite] - values).sum()), size


def _changes(expected: Array, found: Array) -> tuple[float, float]:
    changed = np.count_nonzero(expected != found) if expected.shape == found.shape else max(expected.size, found.size)
    return float(changed), float(expected.size)
