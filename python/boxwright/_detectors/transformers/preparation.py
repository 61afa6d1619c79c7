"""An image processor's steps before the network, written without its branches on the photo's size.

Most of them follow from the processor's settings. A few ways in which the families differ are only in their code, so
each way is tried beside the processor itself. If none gives its pixels, it has a step that is not supported.
"""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from boxwright._detectors import steps
from boxwright._detectors.base import as_pixels
from boxwright._detectors.pillow import resized_as_by_pillow
from boxwright._detectors.transformers.sizes import Size, SizeRule
from boxwright._errors import UnsupportedError
from boxwright._torch.symbols import presumed

_STEPS = re.compile(r"__call__|preprocess|process_image|prepare_image|(resize|rescale|normalize|pad|crop|rgb)$")
# The last three do nothing to an RGB photo.
_SWITCHES = ("resize", "rescale", "normalize", "pad", "convert_rgb", "convert_annotations", "reduce_labels")
_MODES = {2: "bilinear", 3: "bicubic", "bilinear": "bilinear", "bicubic": "bicubic"}  # Pillow's and torchvision's.
# In 255ths. Where PyTorch has no quick kernel for bytes, torchvision resizes them as floats and rounds.
_EXACT, _ROUNDED = 0.01, 1.01


@dataclasses.dataclass(frozen=True)
class Preparation:
    size: SizeRule | None
    mode: str
    factor: float  # For a pixel from 0 to 255.
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    padded_size: Size | None
    gives_mask: bool = True
    by_pillow: bool = False
    antialias: bool = True
    pixel_type: torch.dtype = torch.uint8  # What is resized.

    def applied_to(self, image: Tensor) -> tuple[Tensor, Tensor | None]:
        """The network's pixels, and the mask of those that are not padding."""
        if self.size:
            image = self._resized(image, self.size.of(image.shape[1], image.shape[2]))
        factor = self.factor if image.dtype == torch.uint8 else 255 * self.factor
        rescaled = image.to(torch.float64 if self.by_pillow else torch.float32) * factor
        pixels = steps.normalised(rescaled.float(), self.mean, self.deviation)
        mask = pixels.new_ones(pixels.shape[1:], dtype=torch.int64)
        if self.padded_size:
            below, right = self.padded_size[0] - pixels.shape[1], self.padded_size[1] - pixels.shape[2]
            if not presumed((below >= 0) & (right >= 0)):
                raise ValueError(f"the resized image is larger than the processor's pad_size of {self.padded_size}")
            pixels, mask = F.pad(pixels, (0, right, 0, below)), F.pad(mask, (0, right, 0, below))
        return pixels, mask if self.gives_mask else None

    def _resized(self, image: Tensor, size: Size) -> Tensor:
        if self.by_pillow:
            return resized_as_by_pillow(image, size, self.mode)
        if image.dtype == torch.uint8 and not image.is_cpu:  # Only the CPU has a kernel for bytes.
            return self._resized(image.float(), size).round().clamp(0, 255).to(torch.uint8)
        return F.interpolate(image[None], size, mode=self.mode, antialias=self.antialias)[0]


def preparation_of(processor: Any) -> Preparation:
    steps.refuse_overrides(processor, "transformers", _STEPS.search)
    plain = _from_settings(processor)
    trials = list(_trials(processor, plain))
    best, least = plain, math.inf
    for candidate in _variants(dataclasses.replace(plain, gives_mask="pixel_mask" in trials[0][1])):
        error = _difference(candidate, trials)
        if error < least:
            best, least = candidate, error
        if least <= _EXACT:
            break
    if least > _ROUNDED:
        raise _unsupported(processor, "a step of its preprocess other than resize, rescale, normalize and pad")
    return best


def _unsupported(processor: Any, what: str) -> UnsupportedError:
    return UnsupportedError(f"detector: {type(processor).__name__} has {what}, which is not supported")


def _from_settings(processor: Any) -> Preparation:
    switched_on = [name[3:] for name in dir(processor) if name.startswith("do_") and getattr(processor, name)]
    if unknown := [name for name in switched_on if name not in _SWITCHES]:
        raise _unsupported(processor, f"the step do_{unknown[0]}")
    size, mode = None, "bilinear"
    if "resize" in switched_on:
        resample = getattr(processor.resample, "value", processor.resample)
        if resample is not None and resample not in _MODES:
            raise _unsupported(processor, f"resample={processor.resample!r}")
        size, mode = _size_rule(processor), _MODES.get(resample, mode)
    normalises, pad_size = "normalize" in switched_on, getattr(processor, "pad_size", None)
    by_pillow = getattr(processor, "backend", None) == "pil"
    factor = processor.rescale_factor if "rescale" in switched_on else 1.0
    # With torchvision, the library divides the mean and the deviation by the factor instead, which rounds otherwise.
    scale, factor = (1 / factor, 1.0) if normalises and not by_pillow else (1.0, factor)
    return Preparation(
        size,
        mode,
        factor,
        mean=_by_channel(processor.image_mean if normalises else 0, scale),
        deviation=_by_channel(processor.image_std if normalises else 1, scale),
        padded_size=(pad_size["height"], pad_size["width"]) if pad_size else None,
        by_pillow=by_pillow,
    )


def _size_rule(processor: Any) -> SizeRule:
    sides = {key: value for key, value in dict(processor.size).items() if value}
    if sides.keys() <= {field.name for field in dataclasses.fields(SizeRule)}:
        rule = SizeRule(**sides, size_divisor=getattr(processor, "size_divisor", None) or 1)
        if rule.is_complete():
            return rule
    raise _unsupported(processor, f"size={sides}")


def _by_channel(values: Any, scale: float) -> tuple[float, ...]:
    return tuple((torch.tensor(values, dtype=torch.float32, device="cpu") * scale).expand(3).tolist())


def _variants(plain: Preparation) -> Iterator[Preparation]:
    """The commonest first."""
    sizes = [plain.size, plain.size and dataclasses.replace(plain.size, cuts_to_patches=True)]
    for pixel_type in (torch.uint8,) if plain.by_pillow else (torch.uint8, torch.float32):
        for antialias in (True, False):
            for padded_size in dict.fromkeys([plain.padded_size, None]):
                for size in sizes:
                    yield dataclasses.replace(
                        plain, pixel_type=pixel_type, antialias=antialias, padded_size=padded_size, size=size
                    )


def _trials(processor: Any, plain: Preparation) -> Iterator[tuple[Tensor, Mapping[str, Tensor]]]:
    """Noise, with what the processor makes of it: wide and tall, enlarged, shrunk, and held to the longest edge."""
    side = max(plain.size.of(1, 1)) if plain.size else 64
    generator, refusal, count = torch.Generator().manual_seed(0), None, 0
    for size in ((37, 53), (61, 23), (41, 40), (side + side // 5 + 2, side + side // 3 + 3)):
        image = torch.randint(256, (3, *size), generator=generator, dtype=torch.uint8, device="cpu")
        try:
            yield image, processor(image, return_tensors="pt", input_data_format="channels_first")
            count += 1
        except ValueError as error:  # A `pad_size` need not fit every shape.
            refusal = error
    if not count:
        raise UnsupportedError(f"detector: {type(processor).__name__} refuses a photo: {refusal}")


def _difference(candidate: Preparation, trials: list[tuple[Tensor, Mapping[str, Tensor]]]) -> float:
    """The largest, in 255ths of white."""
    levels = torch.tensor(candidate.deviation, device="cpu")[:, None, None] / candidate.factor
    worst = 0.0
    for image, expected in trials:
        pixels, mask = candidate.applied_to(as_pixels(image, candidate.pixel_type))
        if pixels[None].shape != expected["pixel_values"].shape:
            return math.inf
        if mask is not None and not torch.equal(mask, expected["pixel_mask"][0].long()):
            return math.inf
        worst = max(worst, float(((pixels - expected["pixel_values"][0]) * levels).nan_to_num(math.inf).abs().max()))
        if worst > _ROUNDED:
            break
    return worst
