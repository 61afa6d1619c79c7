"""What `quantize` returns."""

from __future__ import annotations

import dataclasses
from typing import Any

from boxwright._values.wording import counted, in_units

_MOST_LAYERS_SHOWN = 12


@dataclasses.dataclass(frozen=True)
class Quantization:
    """What `quantize` did. Printing it gives the report.

    Attributes:
        file: The model that was written.
        size: Its size in bytes.
        metric: "AP" for a detector, and otherwise "relative error".
        losses: What was lost against the float model on the held-out examples, from 0 to 1: for boxes, masks and
            keypoints, or else for each output.
        max_loss: The limit that was asked for.
        int8_layers: The layers that are in int8, by the names of their weights.
        float_layers: The others, each with the reason. Those that the search put back come first, the most harmful
            leading.
        int8_share: The share of the multiply-adds that are done in int8, from 0 to 1.
        calibration_examples: How many examples set the ranges.
        held_out_examples: How many others the losses were measured on.
        notes: How far the losses can be trusted, and anything else to know.
    """

    file: str
    size: int
    metric: str
    losses: dict[str, float]
    max_loss: float
    int8_layers: list[str]
    float_layers: dict[str, str]
    int8_share: float
    calibration_examples: int
    held_out_examples: int
    notes: list[str]

    @property
    def loss(self) -> float:
        """The worst of `losses`, which is within `max_loss`."""
        return max(self.losses.values(), default=0.0)

    def as_dict(self) -> dict[str, Any]:
        """The attributes and `loss`, as data that `json.dumps` takes."""
        return dataclasses.asdict(self) | {"loss": self.loss}

    def __str__(self) -> str:
        layers = counted(len(self.int8_layers) + len(self.float_layers), "layer")
        what = "AP lost against the float model's detections" if self.metric == "AP" else "Relative error"
        losses = ", ".join(f"{name} {loss:.4f}" for name, loss in self.losses.items())
        lines = [
            f"Wrote {self.file} ({in_units(self.size)}), calibrated on {self.calibration_examples} examples.",
            f"In int8: {len(self.int8_layers)} of {layers}, {self.int8_share:.0%} of the multiply-adds.",
            f"{what}, on {self.held_out_examples} held out: {losses} (at most {self.max_loss:g}).",
        ]
        for reason in dict.fromkeys(self.float_layers.values()):
            names = [name for name, each in self.float_layers.items() if each == reason]
            lines += [f"In float ({reason}):", *(f"  {name}" for name in names[:_MOST_LAYERS_SHOWN])]
            if len(names) > _MOST_LAYERS_SHOWN:
                lines.append(f"  and {len(names) - _MOST_LAYERS_SHOWN} more")
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes)])
