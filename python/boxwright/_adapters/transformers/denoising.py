"""The denoising queries with which RT-DETR and its descendants train, for any number of objects.

Each group has a slightly moved copy of every object, and then a copy that is moved too far to count. The library loops
over the groups, whose number follows from that of the objects. The random numbers are drawn in its order.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from boxwright._torch.patching import Patch, behind_dispatcher

_NAME = "get_contrastive_denoising_training_group"


def patches(modules: Iterable[ModuleType]) -> list[Patch]:
    """Each family has its own copy of the function."""
    return [
        Patch(module, _NAME, functools.partial(_in_place_of_original, module.__name__))
        for module in modules
        if _NAME in vars(module) and _lays_out_alike(behind_dispatcher(vars(module)[_NAME])[0], module.__name__)
    ]


@functools.cache
def _lays_out_alike(function: Callable[..., Any], module: str) -> bool:
    """The copies differ between families and versions, as in the mask's dtype. An unknown one is traced as it is."""
    targets = [
        {"class_labels": torch.arange(count, device="cpu"), "boxes": torch.full((count, 4), 0.25, device="cpu")}
        for count in (2, 0, 3)
    ]
    call = targets, 5, 4, Tensor.float, 7, 0.0, 0.0
    try:
        torch.testing.assert_close(_denoising_queries(module, *call), function(*call), rtol=0, atol=0)
    except (AssertionError, IndexError, KeyError, RuntimeError, TypeError, ValueError):
        return False
    return True


def _in_place_of_original(module: str, _original: object, /, *args: Any, **kwargs: Any) -> Any:
    return _denoising_queries(module, *args, **kwargs)


def _denoising_queries(
    module: str,
    targets: list[dict[str, Tensor]],
    num_classes: int,
    num_queries: int,
    class_embed: Callable[[Tensor], Tensor],
    num_denoising_queries: int = 100,
    label_noise_ratio: float = 0.5,
    box_noise_scale: float = 1.0,
) -> tuple[Any, ...]:
    counts: list[Any] = [target["class_labels"].shape[0] for target in targets]
    most = functools.reduce(torch.sym_max, counts)
    if num_denoising_queries <= 0 or most == 0:
        return None, None, None, None
    groups: Any = torch.sym_max(num_denoising_queries // most, 1)
    total, device = 2 * groups * most, targets[0]["class_labels"].device

    def copies(rows: list[Tensor], filler: int) -> Tensor:
        padded = [torch.cat([each, each.new_full((most - each.shape[0], *each.shape[1:]), filler)]) for each in rows]
        return torch.stack(padded).repeat(1, 2 * groups, *[1] * (rows[0].dim() - 1))

    classes = copies([target["class_labels"].int() for target in targets], num_classes)
    given = [target["boxes"].reshape(count, 4) for target, count in zip(targets, counts, strict=True)]
    boxes = copies([each.to(device, torch.get_default_dtype()) for each in given], 0)
    if label_noise_ratio > 0:
        is_object = copies([classes.new_ones(count, dtype=torch.bool) for count in counts], 0)
        is_relabelled = torch.rand_like(classes, dtype=torch.float32) < label_noise_ratio / 2
        classes = torch.randint_like(classes, num_classes).where(is_relabelled & is_object, classes)
    if box_noise_scale > 0:
        is_far = torch.arange(total, device=device) // most % 2
        boxes = _moved(sys.modules[module], boxes, is_far[:, None], box_noise_scale)

    starts = torch.arange(groups, device=device)[:, None] * (2 * most)
    near = tuple((starts + torch.arange(count, device=device)).flatten() for count in counts)
    layout = {"dn_positive_idx": near, "dn_num_group": groups, "dn_num_split": [total, num_queries]}
    return class_embed(classes), boxes, _attention_bias(total, 2 * most, num_queries, device), layout


def _moved(library: Any, boxes: Tensor, is_far: Tensor, scale: float) -> Tensor:
    """As logits. Each side moves by up to half the box's size, or if `is_far` by between a half and the whole."""
    directions = torch.randint_like(boxes, 2) * 2 - 1
    distances = torch.rand_like(boxes) + is_far
    reach = boxes[..., 2:].repeat(1, 1, 2) / 2 * scale
    corners = (library.center_to_corners_format(boxes) + distances * directions * reach).clamp(0, 1)
    logits: Tensor = library.inverse_sigmoid(library.corners_to_center_format(corners))
    return logits


def _attention_bias(denoising: int, group_size: int, ordinary: int, device: torch.device) -> Tensor:
    """A denoising query is seen only by its own group."""
    places = torch.arange(denoising + ordinary, device=device)
    groups = places // group_size
    is_hidden = (places < denoising) & (groups[:, None] != groups)
    return torch.zeros_like(is_hidden, dtype=torch.float32).masked_fill(is_hidden, -torch.inf)
