"""Whether a contender's result is eager's, as far as its precision allows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from boxwright._agreement.matching import Agreement, Detections, Recall, box_iou
from boxwright._tools.bench.race import Verdict
from boxwright._tools.bench.result_check import describe

Judge = Callable[[Detections], Verdict]

_LABELS_PER_IMAGE = 100_000
_SAME_OBJECT_IOU = 0.5
# Seeded weights have learned no margin for noise, so the second bound only tells a coarse answer from a wrong one:
# half of the variance must be explained. The peers' own quantisers reach about 0.4.
_MOST_ERROR, _MOST_ERROR_IN_FEW_BITS = 1e-3, 0.7


@dataclass(frozen=True)
class OutputError:
    """The worst output's error over its own spread, in the L2 norm. No constant can do better than 1."""

    error: float
    bound: float

    def holds(self) -> bool:
        return self.error <= self.bound


@dataclass(frozen=True)
class Kept:
    """How many of the surer half of eager's detections were found. Noise takes the others across the threshold."""

    expected: int
    kept: int

    def holds(self) -> bool:
        return self.kept > 0 and 2 * self.kept >= self.expected


def as_tensors(found: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> Detections:
    """The detections of several images become one set, in which no two images share a label."""
    if not isinstance(found, Mapping):
        images = [dict(as_tensors(image)) for image in found]
        for index, image in enumerate(images):
            image["labels"] = image["labels"] + index * _LABELS_PER_IMAGE
        return {name: torch.cat([image[name] for image in images]) for name in images[0]}
    tensors = {name: torch.as_tensor(array) for name, array in found.items()}
    return {name: tensor.float() if tensor.dtype == torch.bfloat16 else tensor for name, tensor in tensors.items()}


def output_error(expected: Mapping[str, Tensor], precision: torch.dtype, found: Mapping[str, Tensor]) -> OutputError:
    """Raises AssertionError if the shapes differ."""
    theirs, ours = ({name: tuple(each.shape) for name, each in outputs.items()} for outputs in (expected, found))
    if theirs != ours:
        raise AssertionError(f"expected the shapes {theirs}, but found {ours}")
    if "query_boxes" in expected:
        # A model that picks its queries by score may give two of a near tie in either order.
        rows = torch.cdist(expected["query_boxes"].double(), found["query_boxes"].double()).argmin(2, keepdim=True)
        found = {name: each.take_along_dim(rows, 1) for name, each in found.items()}
    errors = [(found[name] - each).norm() / (each - each.mean()).norm() for name, each in expected.items()]
    bound = _MOST_ERROR if precision == torch.float32 else _MOST_ERROR_IN_FEW_BITS
    return OutputError(float(torch.stack(errors).max()), bound)


def kept_detections(expected: Detections, found: Detections) -> Kept:
    surer = expected["scores"].argsort(descending=True)[: (len(expected["scores"]) + 1) // 2]
    overlaps = box_iou(expected["boxes"][surer], found["boxes"])
    same = (overlaps >= _SAME_OBJECT_IOU) & (expected["labels"][surer, None] == found["labels"])
    return Kept(len(surer), int(same.any(1).sum()))


def in_words(verdict: Verdict | None) -> str:
    assert verdict is not None, "a contender is checked before it is timed"
    if isinstance(verdict, Agreement):
        matched = f"agree, {verdict.matched}/{max(verdict.expected, verdict.found)} matched"
        return matched if verdict.holds() else f"FAILED the check: {describe(verdict)}"
    if isinstance(verdict, Recall):
        detail = (
            f"{verdict.missed} of float32's {verdict.expected} missed, "
            f"where eager at this precision misses {verdict.missed_by_eager}"
        )
    elif isinstance(verdict, Kept):
        detail = f"{verdict.kept} of eager's {verdict.expected} surest kept"
    else:
        assert isinstance(verdict, OutputError)
        detail = f"relative error {verdict.error:.2g}"
    return f"{'agree' if verdict.holds() else 'FAILED the check'}: {detail}"
