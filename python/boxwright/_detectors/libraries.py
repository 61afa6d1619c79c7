"""`boxwright.detector`, which finds a model's library."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Sequence
from typing import Any

from boxwright._detectors.base import Detector
from boxwright._errors import UnsupportedError

# A class of one may have a later one's among its bases.
_LIBRARIES = ("ultralytics", "rfdetr", "transformers", "detectron2", "torchvision")


def detector(
    model: Any,
    processor: Any = None,
    *,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    class_names: Sequence[str] | None = None,
    **options: Any,
) -> Detector:
    """Wraps a library's model in that library's own steps from a photo to its detections.

    The module that it returns takes a list of RGB tensors of 3 x height x width, as uint8 or as floats from 0 to 1. For
    each it gives a dict of `boxes` in the photo's pixels, `scores` and `labels`, and whatever else the model finds. An
    image's result never depends on the others. It can be compiled and exported like any module.

    Args:
        model: A model of ultralytics, transformers, rfdetr, detectron2 or torchvision. It is put in eval mode.
        processor: For transformers, the image processor. By default, the one that is saved with the model. For
            detectron2, the model's config, which may also be given as `cfg`.
        score_threshold: By default, the library's.
        iou_threshold: That of the last NMS, for a model that has one. By default, the library's.
        class_names: The name of each label from 0. By default, the model's own.
        **options: What only one library has, such as the `imgsz` of ultralytics.

    Raises:
        UnsupportedError: The model is of another library or task, or its pipeline has a step that is not supported.
    """
    if class_names is not None and (isinstance(class_names, str) or not all(isinstance(n, str) for n in class_names)):
        raise TypeError("boxwright: detector: class_names: expected a list of strings, one for each label from 0")
    library = _library_of(model)
    make = importlib.import_module(f"{__package__}.{library}").detector_of
    known = list(inspect.signature(make).parameters)[1:]
    if processor is not None:
        options["cfg" if "cfg" in known else "processor"] = processor
    if unknown := [name for name in options if name not in known]:
        hint = f"; it has {', '.join(known)}" if known else ""
        raise TypeError(f"boxwright: detector: a model of {library} has no option '{unknown[0]}'{hint}")
    made: Detector = make(model, **options)
    made.set_thresholds(score_threshold, iou_threshold)
    if class_names is not None:
        made.class_names = list(class_names)
    return made


def _library_of(model: object) -> str:
    """By where its class or a base is defined, so that no library has to be imported to ask."""
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if library := next((name for name in _LIBRARIES if name in packages), None):
        return library
    kind = f"{type(model).__module__}.{type(model).__qualname__}"
    raise UnsupportedError(
        f"detector: expected a model of {', '.join(_LIBRARIES[:-1])} or {_LIBRARIES[-1]}, got {kind}"
    )
