"""The result of `boxwright.detector`, which is written to take each image alone, and so needs no proof."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from boxwright._detectors.base import Detector
from boxwright._torch.hooks import has_forward_hooks, has_global_forward_hooks
from boxwright._torch.modules import module_of
from boxwright._torch.patching import unpatched

_FORWARD = unpatched(Detector.forward)


def separate_images(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any] | None:
    """The images of a call of a detector, unless a hook or another `forward` would see them together."""
    detector = module_of(target)
    if not isinstance(detector, Detector) or len(args) + len(kwargs) != 1:
        return None
    if target is detector and (has_forward_hooks(detector) or has_global_forward_hooks()):
        return None
    method: Any = detector.forward if target is detector else target
    if getattr(method, "__self__", None) is not detector or unpatched(method.__func__) is not _FORWARD:
        return None
    images = args[0] if args else kwargs.get("images")
    if isinstance(images, Tensor):
        return images.unbind() if images.dim() == 4 else None
    return images if type(images) in (list, tuple) else None
