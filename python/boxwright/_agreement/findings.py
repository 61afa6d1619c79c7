"""What a verification finds. The fields are the keys of its JSON."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass(frozen=True)
class TensorCheck:
    """The three figures are RMS, as shares of the RMS of eager's tensor."""

    name: str
    ok: bool
    verdict: str
    difference: float | None = None  # From eager.
    error: float | None = None  # Against float64.
    eager_error: float | None = None


@dataclasses.dataclass(frozen=True)
class CutMargin:
    """How far from a cut something was in eager."""

    cut: str  # "score", "top-k", "NMS", "NMS order", "order", "argmax", "threshold" or "rounding".
    at: str
    value: float
    limit: float
    margin: float = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "margin", abs(self.value - self.limit))


@dataclasses.dataclass(frozen=True)
class Unmatched:
    problem: str  # "lost", "extra", or the column in which a pair differs.
    label: int | None
    score: float
    box: tuple[float, ...]
    difference: float | None = None  # The largest in that column.
    is_tie: bool = False
    sat_on: CutMargin | None = None  # The tie, or else the nearest cut that it passed through.


@dataclasses.dataclass(frozen=True)
class DetectionCheck:
    name: str
    ok: bool
    eager: int
    compiled: int
    matched: int
    verdict: str
    columns: list[TensorCheck] = dataclasses.field(default_factory=list)  # Of the matched pairs.
    unmatched: list[Unmatched] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Findings:
    """Of one call."""

    tensors: list[TensorCheck] = dataclasses.field(default_factory=list)  # Results, and what the call wrote to.
    gradients: list[TensorCheck] = dataclasses.field(default_factory=list)
    detections: list[DetectionCheck] = dataclasses.field(default_factory=list)
    ties: list[CutMargin] = dataclasses.field(default_factory=list)  # Tipped in eager, these give the compiled result.
    error: str | None = None  # What the compiled call raised.
    notes: list[str] = dataclasses.field(default_factory=list)

    @property
    def results_agree(self) -> bool:
        return self.error is None and all(each.ok for each in self.tensors) and all(each.ok for each in self.detections)

    @property
    def ok(self) -> bool:
        return self.results_agree and all(each.ok for each in self.gradients)


@dataclasses.dataclass(frozen=True)
class Fault:
    module: str  # As `named_modules()` has it, so the model itself is "".
    explanation: str
