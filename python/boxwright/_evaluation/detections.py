"""Finds the detections among a saved model's outputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from boxwright import _native
from boxwright._settings import on_main_thread
from boxwright._values.arrays import like

Array: TypeAlias = "np.ndarray[Any, Any]"


@dataclasses.dataclass(frozen=True)
class Detections:
    """Those of one photo. A box is x1, y1, x2, y2, and a keypoint x, y and a score."""

    boxes: Array
    scores: Array
    labels: Array
    masks: Array | None = None  # n x height x width, set where it is above a half.
    keypoints: Array | None = None


@dataclasses.dataclass(frozen=True)
class Roles:
    """The index of the output that holds each part of some detections. With `is_batch`, each has an axis of photos."""

    boxes: int
    scores: int
    labels: int | None
    masks: int | None = None
    keypoints: int | None = None
    is_batch: bool = False

    def read(self, outputs: Sequence[Array]) -> list[Detections]:
        def of_photo(photo: int | slice) -> Detections:
            scores = outputs[self.scores][photo].astype(np.float64)
            labels = np.zeros(len(scores)) if self.labels is None else outputs[self.labels][photo]
            masks = None if self.masks is None else outputs[self.masks][photo]
            return Detections(
                outputs[self.boxes][photo].astype(np.float64),
                scores,
                labels.astype(np.int64),
                None if masks is None else masks.reshape(len(scores), *masks.shape[-2:]),
                None if self.keypoints is None else outputs[self.keypoints][photo].astype(np.float64),
            )

        return list(map(of_photo, range(len(outputs[self.scores])))) if self.is_batch else [of_photo(slice(None))]


def roles_in(ports: Sequence[_native.Port]) -> list[Roles]:
    """One for each `scores` that has `boxes` beside it. The names and shapes are those that boxwright-run goes by."""
    found = [_roles_beside(index, ports) for index, port in enumerate(ports) if port.name.split(".")[-1] == "scores"]
    return [roles for roles in found if roles]


def _roles_beside(scores: int, ports: Sequence[_native.Port]) -> Roles | None:
    prefix, rows = ports[scores].name.removesuffix("scores"), list(ports[scores].shape)

    def output(name: str, *row_shapes: tuple[int | None, ...]) -> int | None:
        """A size that the model works out is known only in a call, so it may be any."""
        for index, port in enumerate(ports):
            shape = list(port.shape)
            row = shape[len(rows) :]
            fitting = (
                len(wanted) == len(row) and all(a in (None, b) or b < 0 for a, b in zip(wanted, row, strict=True))
                for wanted in row_shapes
            )
            if port.name == prefix + name and shape[: len(rows)] == rows and any(fitting):
                return index
        return None

    boxes = output("boxes", (4,))
    if boxes is None or len(rows) not in (1, 2):
        return None
    masks, keypoints = output("masks", (None, None), (1, None, None)), output("keypoints", (None, 3))
    return Roles(boxes, scores, output("labels", ()), masks, keypoints, is_batch=len(rows) == 2)


def outputs_of(model: _native.LoadedModel, inputs: Sequence[object], threads: int) -> list[Array]:
    """One call. bfloat16 comes as float32."""
    outputs = model.run(inputs, threads, on_main_thread())
    return [like(output, output, port.dtype) for output, port in zip(outputs, model.outputs, strict=True)]
