"""What every library's detector has in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from boxwright._adapters import register_adapter
from boxwright._errors import InputError, input_error_like
from boxwright._settings import checked_threshold
from boxwright._torch.symbols import presumed
from boxwright._torch.twins import twin_of

Detections = dict[str, Tensor]

_THRESHOLDS = ("score_threshold", "iou_threshold")


class Thresholds(NamedTuple):
    """In a saved model these are symbolic, so they may be compared with tensors but not branched on."""

    score: float
    iou: Any  # None for a model without NMS.


class Detector(nn.Module):
    """What `detector` returns: a module that takes a list of photos, and gives a dict of detections for each.

    Attributes:
        model: The library's network, which is shared and not copied.
        class_names: The name of each label from 0, or an empty list if the model has none.
        score_threshold: A detection has to score more than this.
        iou_threshold: NMS drops a box that overlaps a better one by more than this. None if the model has no NMS.
    """

    # What `detect` takes: uint8 where the library resizes bytes, and otherwise float32 from 0 to 1.
    pixel_type = torch.float32

    def __init__(
        self,
        model: nn.Module,
        class_names: Sequence[str] | Mapping[int, str],
        score_threshold: float,
        iou_threshold: float | None = None,
    ) -> None:
        super().__init__()
        self.model = model
        self.class_names = _listed(class_names)
        self.score_threshold = score_threshold
        self.iou_threshold = iou_threshold
        self.eval()

    def forward(self, images: Sequence[Tensor] | Tensor) -> list[Detections]:
        if not isinstance(images, (list, tuple)) and not (isinstance(images, Tensor) and images.dim() == 4):
            raise _bad_images(TypeError, "expected a list of images; pass one image as [image]")
        thresholds = Thresholds(_number(self.score_threshold), _number(self.iou_threshold))
        with torch.no_grad():
            return [self.detect(as_pixels(_checked(image), self.pixel_type), thresholds) for image in images]

    def detect(self, image: Tensor, thresholds: Thresholds) -> Detections:
        """One RGB image of `pixel_type`, as 3 x height x width. The best detection comes first."""
        raise NotImplementedError

    def set_thresholds(self, score_threshold: float | None, iou_threshold: float | None) -> None:
        """None leaves one as it is."""
        if iou_threshold is not None and self.iou_threshold is None:
            raise ValueError(f"boxwright: detector: iou_threshold: this {type(self.model).__name__} has no NMS")
        for name, value in zip(_THRESHOLDS, (score_threshold, iou_threshold), strict=True):
            if value is not None:
                setattr(self, name, checked_threshold(value, name))

    def thresholds(self) -> dict[str, float]:
        return {name: float(value) for name in _THRESHOLDS if (value := getattr(self, name)) is not None}

    def with_thresholds_as_weights(self) -> Detector:
        """A twin for saving. Loading can then put other values in their place."""
        twin = twin_of(self)
        for name, value in self.thresholds().items():
            delattr(twin, name)
            twin.register_buffer(name, torch.tensor(value, dtype=torch.float64, device="cpu"))
        return twin


register_adapter(models=[Detector])


def as_pixels(image: Tensor, pixel_type: torch.dtype) -> Tensor:
    """Bytes come back from their floats as they were. A loaded model converts in the same way."""
    if image.dtype == torch.uint8:
        return image if pixel_type == torch.uint8 else image.float() / 255
    return (image.float() * 255).round().clamp(0, 255).to(torch.uint8) if pixel_type == torch.uint8 else image.float()


def _checked(image: Any) -> Tensor:
    if not isinstance(image, Tensor):
        raise _bad_images(TypeError, f"expected each image as a tensor, got {type(image).__name__}")
    if image.dtype != torch.uint8 and not image.is_floating_point():
        raise _bad_images(TypeError, f"expected pixels of uint8, or floats from 0 to 1, got {image.dtype}")
    if image.dim() != 3 or not presumed(image.shape[0] == 3):
        raise _bad_images(ValueError, f"expected an RGB image of 3 x height x width, got {list(image.shape)}")
    if not presumed(image.shape[1] > 0) or not presumed(image.shape[2] > 0):
        raise _bad_images(ValueError, f"expected an image of at least one pixel, got {list(image.shape)}")
    return image


def _bad_images(kind: type[Exception], cause: str) -> InputError:
    return input_error_like(kind(), f"detector: {cause}", "")


def _number(threshold: Any) -> Any:
    return threshold.item() if isinstance(threshold, Tensor) else threshold


def _listed(names: Sequence[str] | Mapping[int, str]) -> list[str]:
    """A label that a mapping skips is called by its number."""
    if isinstance(names, Mapping):
        return [str(names.get(label, label)) for label in range(max(names, default=-1) + 1)]
    return [str(name) for name in names]
