"""The loss of a detector: how far its AP is below 1, when the float model's detections are the labels.

A threshold cuts those labels at an arbitrary score, and the least noise moves the boxes near it to its other side. So
only the detections above a *cut* have to be found. Those below it may be found or not, and a box still counts as found
while its score keeps half the cut's odds.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from boxwright._errors import InputError
from boxwright._evaluation.detections import Array, Detections
from boxwright._quantize.overlaps import Compact, compact, overlaps

_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
# Hardly anyone shows a detection that scores less, whatever the file's threshold.
_CONFIDENT = 0.25
# Where NMS keeps another box, the error is large whichever layer tipped it. This keeps that from deciding a ranking.
_LARGEST_ERROR = 0.25


def with_half_the_odds(score: float) -> float:
    return score / (2 - score) if 0 <= score <= 1 else -np.inf


def _with_twice_the_odds(score: float) -> float:
    return 2 * score / (1 + score) if 0 <= score <= 1 else score


class Matches(NamedTuple):
    """For one photo. Each kind has a matrix of IoU thresholds x detections: 1 is right, -1 wrong and 0 neither."""

    scores: Array
    verdicts: dict[str, Array]
    errors: Array  # For each detection that had to be found.


@dataclasses.dataclass
class LostAp:
    """`threshold` is the file's, if it has one. The models then run at half its odds."""

    read: Callable[[list[Array]], list[Detections]]
    threshold: float | None
    cut: float = np.inf
    _limit: int = 0
    _scores: list[list[Array]] = dataclasses.field(default_factory=list)

    def reference(self, outputs: list[Array]) -> list[Compact]:
        photos = list(map(compact, self.read(outputs)))
        self._scores.append([photo.scores for photo in photos])
        return photos

    def settle(self) -> list[int]:
        photos = [scores for example in self._scores for scores in example]
        # A model with a fixed number of rows fills them with scores of zero.
        scores = np.sort(np.concatenate([[], *photos]))[::-1]
        scores = scores[scores != 0 if self.threshold is None else scores > self.threshold]
        if not len(scores):
            above = "" if self.threshold is None else f" above its score threshold of {self.threshold:g}"
            raise InputError(
                f"the float model has no detection{above} in any of the {len(photos)} held-out photos, so there is "
                "nothing to keep; give photos of what it detects"
            )
        # A timid model still has to find the better half of its detections, up to one for each photo.
        enough = float(scores[min(len(scores) // 2, len(photos) - 1)])
        if self.threshold is None:
            self.cut = min(max(_CONFIDENT, _with_twice_the_odds(float(scores[-1]))), enough)
        else:
            self.cut = max(min(_CONFIDENT, enough), float(np.nextafter(self.threshold, 1)))
        self._limit = max(map(len, photos))
        return [sum(map(self._count_required, example)) for example in self._scores]

    def _count_required(self, scores: Array) -> int:
        """A limit on the number of detections is a threshold too, at the last score of a photo that reaches it."""
        cut = self.cut
        if len(scores) == self._limit:
            cut = max(cut, min(_with_twice_the_odds(float(scores[-1])), float(scores[len(scores) // 2])))
        return int(np.count_nonzero(scores >= cut))

    def compare(self, reference: list[Compact], outputs: list[Array]) -> list[Matches]:
        photos = [compact(photo, with_half_the_odds(self.cut)) for photo in self.read(outputs)]
        return [self._matches(found, expected) for found, expected in zip(photos, reference, strict=True)]

    def _matches(self, found: Compact, expected: Compact) -> Matches:
        required, by_kind = self._count_required(expected.scores), overlaps(found, expected)
        verdicts = {kind: _verdicts(matrix, required) for kind, matrix in by_kind.items()}
        errors = np.mean([1 - matrix[:, :required] for matrix in by_kind.values()], 0)
        errors += np.abs(found.scores[:, None] - expected.scores[:required])
        return Matches(found.scores, verdicts, errors.min(0, initial=_LARGEST_ERROR))

    def losses(self, comparisons: Sequence[list[Matches]]) -> dict[str, float]:
        """All classes share one curve. A mean over classes would let one with a single box decide."""
        photos = [photo for example in comparisons for photo in example]
        required = sum(len(photo.errors) for photo in photos)
        order = np.argsort(-np.concatenate([photo.scores for photo in photos]), kind="stable")
        return {
            kind: _lost(
                np.hstack([photo.verdicts[kind] for photo in photos if kind in photo.verdicts]), order, required
            )
            for kind in photos[0].verdicts
            if all(kind in photo.verdicts for photo in photos)
        }

    def harm(self, comparisons: Sequence[list[Matches]]) -> float:
        errors = np.concatenate([photo.errors for example in comparisons for photo in example])
        return float(errors.mean() ** 2) if len(errors) else 0.0


def _verdicts(alike: Array, required: int) -> Array:
    """From the best down, each detection takes the most alike of the float model's that is still free."""
    verdicts = np.full((len(_IOU_THRESHOLDS), len(alike)), -1, np.int8)
    is_free, levels = np.ones((len(_IOU_THRESHOLDS), alike.shape[1]), bool), np.arange(len(_IOU_THRESHOLDS))
    for row in np.nonzero((alike >= _IOU_THRESHOLDS[0]).any(1))[0]:
        offers = alike[row] * is_free
        best = offers.argmax(1)
        is_match = offers[levels, best] >= _IOU_THRESHOLDS
        is_free[levels[is_match], best[is_match]] = False
        verdicts[is_match, row] = best[is_match] < required
    return verdicts


def _lost(verdicts: Array, order: Array, required: int) -> float:
    """One less the area under the curve of precision and recall, which is made to fall as COCO's is."""
    if not required:
        return 0.0
    is_right, is_judged = verdicts[:, order] > 0, verdicts[:, order] != 0
    precision = is_right.cumsum(1) / is_judged.cumsum(1).clip(1)
    falling = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
    return 1 - float((falling * is_right).sum(1).mean()) / required
