"""ultralytics. Its networks compile as they are, but are reached through a `YOLO` object, and hold their loss."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from ultralytics.engine.model import Model
from ultralytics.nn.tasks import BaseModel
from ultralytics.utils import torch_utils

from boxwright._adapters import Driving, LossApart
from boxwright._torch.hooks import has_forward_hooks, has_global_forward_hooks
from boxwright._torch.patching import Patch


def patches() -> list[Patch]:
    return []


def models() -> list[type]:
    return [BaseModel]


def driving(model: object) -> Driving | None:
    if not isinstance(model, (Model, BaseModel)):
        return None
    return Driving(
        calls_a_method=isinstance(model, Model),
        eager_methods=("export", "benchmark"),  # They are about other runtimes.
        eager_functions=((torch_utils, "get_flops"),),
    )


def loss_apart(model: object, batch: dict[Any, Any]) -> LossApart | None:
    """Given a batch, `forward` calls itself for the images, and then the loss, which matches targets by their count."""
    if not isinstance(model, BaseModel) or not isinstance(batch.get("img"), torch.Tensor):
        return None
    is_stock = all(
        _function_of(getattr(model, name)) is _function_of(vars(BaseModel)[name]) for name in ("forward", "loss")
    )
    if not is_stock or has_forward_hooks(model) or has_global_forward_hooks():
        return None
    return LossApart(batch["img"], functools.partial(model.loss, batch), "model.loss(batch, fast(batch['img']))")


def _function_of(method: Callable[..., Any]) -> object:
    return inspect.unwrap(getattr(method, "__func__", method))
