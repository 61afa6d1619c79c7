"""Hugging Face's transformers. It has paths of its own for compilers, so this mostly tells it that one is running."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Any

import torch

from boxwright._adapters import subclasses_of
from boxwright._adapters.transformers import denoising, swin
from boxwright._capture.session import record_op
from boxwright._torch.patching import Patch

_DETECTOR = re.compile(r"For\w*(Detection|Segmentation)$")
# Told of a compiler, this module moves its state from a context variable to a global, which other threads would see.
_OUTPUT_CAPTURING = "transformers.utils.output_capturing"


def models() -> list[type]:
    """The detection and segmentation models that are loaded. The library imports each only when it is asked for."""
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None)
    return [kind for kind in dict.fromkeys(subclasses_of(base)) if _DETECTOR.search(kind.__name__)] if base else []


def patches() -> list[Patch]:
    """Each module has its own reference to the helpers that it imports, and which exist depends on the version."""
    loaded = {name: module for name, module in sys.modules.copy().items() if name.startswith("transformers.")}
    helpers = [
        Patch(module, helper, replacement)
        for name, module in loaded.items()
        for helper, replacement in _REPLACEMENTS.items()
        if module is not None and name != _OUTPUT_CAPTURING and helper in vars(module)
    ]
    return [*helpers, *denoising.patches(filter(None, loaded.values())), *swin.patches()]


def _check(original: Callable[..., None], cond: Any, msg: Any, *args: Any, **kwargs: Any) -> None:
    """A condition on tensors becomes a requirement of the program, and is not computed while compiling."""
    if not isinstance(cond, torch.Tensor):
        original(cond, msg, *args, **kwargs)
        return
    message = msg if isinstance(msg, str) else "a check in the model's code failed"
    record_op("_assert_async", {"self": cond.all(), "assert_msg": message})


_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    # It then neither caches results by their sizes nor asks whether a padding mask is all ones.
    "is_torchdynamo_compiling": lambda _original: True,
    "torch_compilable_check": _check,
    "torch_int": lambda _original, value: torch.sym_int(value),
}
