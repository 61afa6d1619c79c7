"""Whether a contender computes what eager does. It is a guard against timing the wrong thing; `verify` is the proof."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from boxwright._agreement import matching
from boxwright._agreement.bounds import HUGE
from boxwright._agreement.named_results import Leaves, Table, leaves_of

# Relative L2 errors. In training, rounding can reorder a detector's proposals, and so change which are sampled.
_CLOSE = 1e-3
_CLOSE_AT_HALF_PRECISION = _CLOSE_IN_TRAINING = 3e-2


@dataclass(frozen=True)
class Comparison:
    difference: str | None  # The first that was found.

    def holds(self) -> bool:
        return self.difference is None


@dataclass(frozen=True)
class TrainingResult:
    """What a call gives in train mode."""

    results: dict[str, Tensor]
    gradients: list[Tensor]

    def leaves(self) -> Leaves:
        """The gradients count as one vector, since the smallest are mostly rounding."""
        joined = torch.cat([torch.zeros(0), *(each.to_dense().flatten().float() for each in self.gradients)])
        return self.results | {"the gradients": joined}


def compare_results(expected: Any, found: Any) -> Comparison:
    trains = isinstance(expected, TrainingResult)
    theirs, ours = (result.leaves() if trains else leaves_of(result, "output") for result in (expected, found))
    if unshared := theirs.keys() ^ ours.keys():
        return Comparison(f"only one of the two has {min(unshared)}")
    for name, leaf in theirs.items():
        if difference := _difference(leaf, ours[name], _CLOSE_IN_TRAINING if trains else _CLOSE):
            return Comparison(f"{name}: {difference}")
    return Comparison(None)


def _difference(expected: Any, found: Any, close: float) -> str | None:
    if isinstance(expected, Table) and isinstance(found, Table):
        return _between_detections(expected, found)
    if isinstance(expected, Tensor) and isinstance(found, Tensor):
        return _between_tensors(expected, found, close)
    return None if type(expected) is type(found) and expected == found else "another value or type"


def _between_tensors(expected: Tensor, found: Tensor, close: float) -> str | None:
    if (expected.dtype, expected.shape) != (found.dtype, found.shape):
        return f"{found.dtype} {list(found.shape)}, for {expected.dtype} {list(expected.shape)}"
    is_ordinary = (
        expected.abs() < HUGE if expected.is_floating_point() else torch.zeros_like(expected, dtype=torch.bool)
    )
    theirs, ours = expected[~is_ordinary], found[~is_ordinary]
    if unequal := int(((theirs != ours) & ~(theirs.isnan() & ours.isnan())).sum()):
        return f"{unequal} of {expected.numel()} elements are unequal"
    theirs, ours = expected[is_ordinary].double(), found[is_ordinary].double()
    error, scale = (ours - theirs).norm(), theirs.norm()
    if error <= (_CLOSE_AT_HALF_PRECISION if expected.element_size() == 2 else close) * scale:
        return None
    return f"relative error {error / scale:.1e}"


def _between_detections(expected: Table, found: Table) -> str | None:
    theirs, ours = ({"labels": torch.zeros(len(table)), **table.columns} for table in (expected, found))
    if "masks" in theirs and theirs["masks"].dtype == torch.bool and len(expected):
        theirs[matching.UNDECIDED] = torch.stack([_edge_of(mask) for mask in theirs["masks"]])
    try:
        agreement = matching.compare(theirs, ours)
    except AssertionError as error:
        return str(error)
    return None if agreement.holds() else describe(agreement)


def _edge_of(mask: Tensor) -> Tensor:
    """Where the probability crosses the threshold, so that rounding may flip a pixel."""
    grown, shrunk = (F.max_pool2d(sign * mask[None].float(), 3, 1, 1)[0] * sign for sign in (1, -1))
    return grown != shrunk


def describe(agreement: matching.Agreement) -> str:
    return (
        f"{agreement.matched}/{max(agreement.expected, agreement.found)} matched, {agreement.masks_off} masks off, "
        f"boxes within {agreement.box_error:.2g} px, scores within {agreement.score_error:.2g}"
        f"{'' if agreement.in_order else ', out of order'}"
    )
