"""The size to which an image processor resizes. The float arithmetic is in the library's order, to round as it does."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch

from boxwright._torch.symbols import selected

Size = tuple[int, int]

_PATCH = 16


@dataclasses.dataclass(frozen=True)
class SizeRule:
    """The fields are the keys of a processor's `size`, and its `size_divisor`."""

    shortest_edge: int | None = None
    longest_edge: int | None = None
    max_height: int | None = None
    max_width: int | None = None
    height: int | None = None
    width: int | None = None
    size_divisor: int = 1
    cuts_to_patches: bool = False  # Sides that follow from `shortest_edge` are rounded down to whole patches.

    def is_complete(self) -> bool:
        return bool(self.shortest_edge or (self.max_height and self.max_width) or (self.height and self.width))

    def of(self, height: int, width: int) -> Size:
        sides: Any = self.height, self.width
        if self.shortest_edge:
            sides = self._by_edges(height, width, self.shortest_edge)
        elif self.max_height and self.max_width:
            scale = torch.sym_min(self.max_height / height, self.max_width / width)
            sides = torch.sym_int(height * scale), torch.sym_int(width * scale)
        step = self.size_divisor
        return (sides[0] + step - 1) // step * step, (sides[1] + step - 1) // step * step

    def _by_edges(self, height: int, width: int, shortest: int) -> Size:
        short, long = torch.sym_min(height, width), torch.sym_max(height, width)
        wanted = float(shortest)
        if self.longest_edge:
            wanted = selected(long / short * shortest > self.longest_edge, self.longest_edge * short / long, wanted)
        new_short, new_long = round(wanted), torch.sym_int(wanted * long / short)
        # A photo whose shorter side is already right is left as it is, even if the longer is a little over the limit.
        is_upright = width < height
        is_left = (new_short == short) & (width >= height) if self.cuts_to_patches else new_short == short
        new_long = selected(is_left, long, new_long)
        step = _PATCH if self.cuts_to_patches else 1
        new_height, new_width = selected(is_upright, new_long, new_short), selected(is_upright, new_short, new_long)
        return new_height // step * step, new_width // step * step
