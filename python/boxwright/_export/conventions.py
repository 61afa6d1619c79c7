"""What a saved model must know of its library's ways, as it will run without the library."""

from __future__ import annotations

import dataclasses
import sys
import types
from collections.abc import Mapping
from typing import Any

from boxwright._adapters import whole_models


@dataclasses.dataclass(frozen=True)
class Conventions:
    # Of an image's dict: the sizes that may be left out, each with the key and the axis that then give it.
    optional_sizes: Mapping[str, tuple[str, int]] = dataclasses.field(default_factory=dict)
    ignored_keys: tuple[str, ...] = ()
    # The names by which programs know the outputs.
    output_names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    properties: Mapping[str, str] = dataclasses.field(default_factory=dict)


def conventions_of(model: object) -> Conventions:
    is_known = isinstance(model, tuple(whole_models()))
    if not is_known or not any(kind.__module__.startswith("detectron2.") for kind in type(model).__mro__):
        return Conventions()
    from boxwright._adapters.detectron2 import LABEL_KEYS

    fields = {"pred_boxes": "boxes", "pred_classes": "labels", "pred_masks": "masks", "pred_keypoints": "keypoints"}
    fields |= {"scores": "scores", "image_size[0]": "image_height", "image_size[1]": "image_width"}
    return Conventions(
        optional_sizes={"height": ("image", -2), "width": ("image", -1)},
        ignored_keys=LABEL_KEYS,
        output_names={f"instances.{field}": name for field, name in fields.items()},
        properties={"channel_order": getattr(model, "input_format", None) or "BGR", "full_scale": "255"},
    )


def without_library_class(value: Any) -> Any:
    """What of an object is worth keeping, if its class only wraps that."""
    structures = sys.modules.get("detectron2.structures")
    if structures and isinstance(value, structures.Instances):
        return types.SimpleNamespace(image_size=value.image_size, **value.get_fields())
    if structures and isinstance(value, (structures.Boxes, structures.RotatedBoxes, structures.BitMasks)):
        return value.tensor
    return value
