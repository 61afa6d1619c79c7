"""Builds what a tool works on: the model that the command line names, and arguments in the form that it takes."""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from boxwright._cli.ground_truth import made_up_targets
from boxwright._cli.models import BuiltModel, build_model
from boxwright._cli.usage_error import UsageError, library
from boxwright._detectors.base import Detector

_Shapes = list[tuple[int, ...]]


@dataclasses.dataclass(frozen=True)
class Workload:
    model: Callable[..., Any]
    # The arguments of one call for each input on the command line.
    calls: list[tuple[Any, ...]]
    class_names: list[str] | None
    _as_one_call: Callable[[], tuple[Any, ...]]

    @property
    def args(self) -> tuple[Any, ...]:
        """For a tool that makes one call: several images become a batch."""
        return self.calls[0] if len(self.calls) == 1 else self._as_one_call()


def workload_of(options: argparse.Namespace) -> Workload:
    generator = torch.Generator().manual_seed(0)
    # A bad photo is reported before the model is built, which is slow.
    inputs = [_read(each, generator) for each in options.inputs]
    try:
        found = build_model(options)
    except OSError as error:
        raise UsageError(str(error)) from None
    if options.train:
        if not isinstance(found.model, nn.Module):
            raise UsageError(f"--train: {options.model} does not return an nn.Module")
        if isinstance(found.model, Detector):
            raise UsageError(f"--train: {options.model} is a whole pipeline; give its network through module:function")
        found.model.train()

    def finished(args: tuple[Any, ...]) -> tuple[Any, ...]:
        if not options.train or len(args) != 1 or not isinstance(args[0], (list, tuple)):
            return args
        if not all(isinstance(image, Tensor) and image.dim() == 3 for image in args[0]):
            raise UsageError("--train makes up targets only in torchvision's form; give yours through module:function")
        return args[0], made_up_targets(found.model, args[0], generator)

    def call_of(given: Sequence[Tensor | _Shapes]) -> tuple[Any, ...]:
        images = [each for each in given if isinstance(each, Tensor)]
        if len(images) == len(given):
            return finished((_in_form(images, found),))
        if len(given) > 1:
            raise UsageError("this tool makes one call, so --shape cannot go with another input")
        return tuple(torch.randn(tuple(shape), generator=generator).to(_dtype_of(found)) for shape in given[0])

    calls = [call_of([each]) for each in inputs] or [finished(found.args)]
    return Workload(found.model, calls, found.class_names, lambda: call_of(inputs))


def _read(given: Path | tuple[int, int] | _Shapes, generator: torch.Generator) -> Tensor | _Shapes:
    if isinstance(given, Path):
        library("PIL", "--image")
        from boxwright._cli.photos import read_photo

        return read_photo(given)
    return torch.rand(3, *given, generator=generator) if isinstance(given, tuple) else given


def _dtype_of(found: BuiltModel) -> torch.dtype:
    weights = found.model.parameters() if isinstance(found.model, nn.Module) else ()
    return next((each.dtype for each in weights if each.is_floating_point()), torch.float32)


def _in_form(images: list[Tensor], found: BuiltModel) -> Any:
    """The images as the first of the model's example arguments holds its own."""
    example = found.args[0] if found.args else None
    first = example[0] if isinstance(example, (list, tuple)) and example else None
    if isinstance(first, Mapping) and "image" in first:
        return [_for_detectron2(image, found) for image in images]
    images = [image.to(_dtype_of(found)) for image in images]
    if isinstance(first, Tensor):
        return images
    if not isinstance(example, Tensor) or example.dim() != 4:
        raise UsageError("the model's first argument is neither a list nor a batch of images; try --shape")
    if len({image.shape for image in images}) > 1:
        raise UsageError("the model takes its images as one tensor, so they must be of one size")
    return torch.stack(images)


def _for_detectron2(image: Tensor, found: BuiltModel) -> dict[str, Any]:
    """Its models leave the resizing and the order of channels to their caller."""
    height, width = image.shape[1:]
    if "shorter_side" in found.properties:
        shorter, longest = (int(found.properties[key]) for key in ("shorter_side", "longest_side"))
        scale = min(shorter / min(height, width), longest / max(height, width))
        size = [max(1, round(side * scale)) for side in (height, width)]
        image = nn.functional.interpolate(image[None], size, mode="bilinear", antialias=True)[0]
    order = found.properties.get("channel_order") or getattr(found.model, "input_format", None) or "BGR"
    return {"image": 255 * (image.flip(0) if order == "BGR" else image), "height": height, "width": width}
