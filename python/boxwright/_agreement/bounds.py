"""When a dense tensor of the compiled model counts as eager's."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from boxwright._agreement.findings import TensorCheck

# The RMS of a difference, as a share of the tensor's own.
_CLOSE = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
_FOR_ONE_ELEMENT = 10
HUGE = 1e30  # Such a value stands for infinity in a mask, and must not set the scale for the others.
_MOST_ROW_PAIRS_TIMES_WIDTH = 1 << 30


def narrowest_of(dtypes: set[torch.dtype]) -> torch.dtype:
    return max((dtype for dtype in dtypes if dtype in _CLOSE), key=_CLOSE.__getitem__, default=torch.float32)


def rms_between(pairs: Iterable[tuple[Tensor, Tensor | float]]) -> float:
    total, count = 0.0, 0
    for first, second in pairs:
        total += float(torch.linalg.vector_norm(first.double() - second)) ** 2
        count += first.numel()
    return math.sqrt(total / max(count, 1))


@dataclasses.dataclass(frozen=True)
class Bounds:
    precision: torch.dtype  # The narrowest that the model computes in.
    rows_are_sets: bool = False  # For what a module passes on after a top-k, whose order means nothing.

    @property
    def is_half(self) -> bool:
        return self.precision.itemsize == 2

    @property
    def factor(self) -> int:
        """How many times eager's error against float64 is allowed."""
        return 3 if self.is_half else 2

    def wrong_elements(self, expected: Any, found: Any) -> Tensor:
        """Flat indices; none if the two are close. What one has beyond the other's end is wrong."""
        if not isinstance(expected, Tensor) or not isinstance(found, Tensor):
            same = type(expected) is type(found) and (expected == found)
            return torch.arange(0 if same else 1)
        if expected.shape[1:] != found.shape[1:] or expected.dim() != found.dim():
            return torch.arange(max(expected.numel(), found.numel(), 1))
        shared, longer = sorted((expected.numel(), found.numel()))
        wrong = self._outliers(expected.flatten()[:shared], found.flatten()[:shared])
        wrong = torch.cat([wrong, torch.arange(shared, longer)])
        return self._unmatched_rows(expected, found) if len(wrong) and self._is_set(expected, found) else wrong

    def check(self, name: str, eager: Any, found: Any, reference: Callable[[], Any], shows_errors: bool) -> TensorCheck:
        """`reference` is slow, so unless `shows_errors` it is only called for a tensor that is not close."""
        if not isinstance(eager, Tensor) or not isinstance(found, Tensor) or eager.dtype != found.dtype:
            is_same = not isinstance(eager, Tensor) and not len(self.wrong_elements(eager, found))
            return TensorCheck(name, is_same, "equal" if is_same else _forms(eager, found))
        wrong = len(self.wrong_elements(eager, found))
        if self.rows_are_sets and self.is_half and eager.dim():
            return TensorCheck(name, True, "not compared, as half precision picks other rows")
        if eager.shape != found.shape:
            return TensorCheck(name, not wrong, _forms(eager, found))
        if not eager.is_floating_point():
            return TensorCheck(name, not wrong, f"{wrong} of {eager.numel()} elements differ" if wrong else "equal")

        is_ordinary = (eager.abs() < HUGE) & found.isfinite()
        exact = reference() if wrong or shows_errors else None
        exact = exact if isinstance(exact, Tensor) and exact.shape == eager.shape else None
        ours, theirs = found[is_ordinary], eager[is_ordinary]
        scale = rms_between([(theirs, 0)]) or 1.0
        check = TensorCheck(name, not wrong, "differs" if wrong else "close", rms_between([(ours, theirs)]) / scale)
        if exact is not None:
            error, eager_error = (rms_between([(each, exact[is_ordinary])]) / scale for each in (ours, theirs))
            check = dataclasses.replace(check, error=error, eager_error=eager_error)
        if not wrong:
            return check

        # Boxwright computes half types in float32, so it may be finite where eager has overflowed.
        others = found[~is_ordinary]
        is_right = self._are_near(others, eager[~is_ordinary], 0)
        if exact is not None:
            is_right |= self._are_near(others, exact[~is_ordinary], 0)
        if not is_right.all():
            return dataclasses.replace(check, verdict=f"{int((~is_right).sum())} elements differ in being finite")
        if check.error is not None and check.eager_error is not None and check.error <= self.factor * check.eager_error:
            return dataclasses.replace(check, ok=True, verdict=f"within {self.factor}x eager's error")
        return check

    def _are_near(self, found: Tensor, expected: Tensor, scale: float) -> Tensor:
        share = _FOR_ONE_ELEMENT * _CLOSE[self.precision]
        return torch.isclose(found.double(), expected.double(), rtol=share, atol=share * scale, equal_nan=True)

    def _outliers(self, expected: Tensor, found: Tensor) -> Tensor:
        if not expected.is_floating_point() or not found.is_floating_point():
            return (expected != found).nonzero()[:, 0]
        is_ordinary = expected.abs() < HUGE
        scale = rms_between([(expected[is_ordinary], 0)])
        outliers = (~self._are_near(found, expected, scale)).nonzero()[:, 0]
        if (
            len(outliers)
            or rms_between([(found[is_ordinary], expected[is_ordinary])]) <= _CLOSE[self.precision] * scale
        ):
            return outliers
        return ((found - expected).abs() > _CLOSE[self.precision] * scale).nonzero()[:, 0]

    def _is_set(self, expected: Tensor, found: Tensor) -> bool:
        work = (
            len(_rows_of(expected)) * found.numel() if self.rows_are_sets and expected.numel() and expected.dim() else 0
        )
        return 0 < work <= _MOST_ROW_PAIRS_TIMES_WIDTH

    def _unmatched_rows(self, expected: Tensor, found: Tensor) -> Tensor:
        """Those of `found`, and after them those of `expected`."""
        theirs, ours = _rows_of(expected).nan_to_num(), _rows_of(found).nan_to_num()
        reach = _FOR_ONE_ELEMENT * _CLOSE[self.precision] * rms_between([(theirs, 0)]) * expected.is_floating_point()
        is_alone = [
            torch.cdist(block, others, p=torch.inf).amin(1) > reach
            for rows, others in ((ours, theirs), (theirs, ours))
            for block in rows.split(1024)
        ]
        return torch.cat(is_alone).nonzero()[:, 0]


def _rows_of(tensor: Tensor) -> Tensor:
    return tensor.double().reshape(-1, tensor.shape[-1] if tensor.dim() > 1 else 1)


def _forms(eager: Any, found: Any) -> str:
    def form(value: Any) -> str:
        if isinstance(value, Tensor):
            return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
        return "nothing" if value is None else repr(value)[:60] if isinstance(value, str) else type(value).__name__

    return f"eager has {form(eager)}, compiled has {form(found)}"
