"""Decides how a model's int8 outputs are compared with its float ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from boxwright import _native
from boxwright._evaluation.detections import Array, Detections, Roles, roles_in
from boxwright._quantize.lost_ap import LostAp
from boxwright._quantize.relative_error import RelativeError

_LOGITS = ("logits", "pred_logits")
_LEAST_SCORE_OF_A_QUERY = 0.05
_MOST_QUERIES = 100


class Judge(Protocol):
    """Sees the float model's outputs for all the held-out examples, is settled, and then compares others with them."""

    def reference(self, outputs: list[Array]) -> Any:
        """As much of the float model's outputs as a comparison needs."""

    def settle(self) -> list[int]:
        """How much evidence each reference holds. Raises InputError if there is none."""

    def compare(self, reference: Any, outputs: list[Array]) -> Any:
        """A small summary of how the outputs differ."""

    def losses(self, comparisons: Sequence[Any]) -> dict[str, float]:
        """From 0 to 1, for each kind of result. `max_loss` limits the worst."""

    def harm(self, comparisons: Sequence[Any]) -> float:
        """A smooth measure for a few examples, to which independent errors roughly add."""


def judge_for(ports: Sequence[_native.Port], score_threshold: float | None) -> Judge:
    if roles := roles_in(ports) or _roles_by_shape(ports):
        return LostAp(lambda outputs: [photo for each in roles for photo in each.read(outputs)], score_threshold)
    if queries := _Queries.among(ports):
        return LostAp(queries.read, None)
    return RelativeError([port.name for port in ports])


def _is_float(port: _native.Port) -> bool:
    return "float" in port.dtype.name


def _roles_by_shape(ports: Sequence[_native.Port]) -> list[Roles]:
    """For results with other names or none, such as a tuple of n x 4 floats, n floats and n integers."""
    count = ports[0].shape[0] if ports and ports[0].shape else 0
    by_form = {(tuple(port.shape[1:]), _is_float(port)): index for index, port in enumerate(ports)}
    boxes, scores, labels = by_form.get(((4,), True)), by_form.get(((), True)), by_form.get(((), False))
    if len(ports) != 3 or count >= 0 or any(list(port.shape[:1]) != [count] for port in ports):
        return []
    return [] if boxes is None or scores is None or labels is None else [Roles(boxes, scores, labels)]


class _Queries:
    """Decodes a bare DETR, which gives each query's logits, and its box as a centre and a size."""

    def __init__(self, logits: int, boxes: int, masks: int | None) -> None:
        self._logits, self._boxes, self._masks = logits, boxes, masks
        self._has_background: bool | None = None

    @staticmethod
    def among(ports: Sequence[_native.Port]) -> _Queries | None:
        """By the names that transformers and the original DETR give them."""

        def output(names: Sequence[str], rank: int) -> int | None:
            return next((at for at, port in enumerate(ports) if port.name in names and len(port.shape) == rank), None)

        logits, boxes = output(_LOGITS, 3), output(["pred_boxes"], 3)
        if logits is None or boxes is None or ports[boxes].shape[2] != 4:
            return None
        return _Queries(logits, boxes, output(["pred_masks"], 4))

    def read(self, outputs: Sequence[Array]) -> list[Detections]:
        logits = outputs[self._logits].astype(np.float64)
        if self._has_background is None:
            # Most queries find nothing. A softmax gives those its last class, and a sigmoid no high logit.
            typical = np.median(logits, (0, 1))
            self._has_background = len(typical) > 1 and typical[-1] > max(0, typical[:-1].max())
        if self._has_background:
            scores = np.exp(logits - np.logaddexp.reduce(logits, 2, keepdims=True))[..., :-1]
        else:
            scores = np.exp(-np.logaddexp(0, -logits))
        return [self._best(each, outputs, photo) for photo, each in enumerate(scores)]

    def _best(self, scores: Array, outputs: Sequence[Array], photo: int) -> Detections:
        best = np.argsort(-scores, axis=None, kind="stable")[:_MOST_QUERIES]
        queries, labels = np.unravel_index(best[scores.ravel()[best] > _LEAST_SCORE_OF_A_QUERY], scores.shape)
        centres, sizes = np.split(outputs[self._boxes][photo, queries].astype(np.float64), 2, 1)
        masks = None if self._masks is None else outputs[self._masks][photo, queries] > 0
        return Detections(np.hstack([centres - sizes / 2, centres + sizes / 2]), scores[queries, labels], labels, masks)
