"""Decides whether results are wrong, or only rounded otherwise."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from boxwright._tools.graphs.bound_graph import BoundGraph
from boxwright._tools.reference.evaluation import MeaninglessError, Results, results_of
from boxwright._tools.reference.rounding import Rounding

_ALWAYS_ALLOWED = 1e-4  # Of the tensor's own size, in the same norm.
_TIMES_ROUNDING = 2
_ROUNDED_RUNS = 4


class Mismatch(NamedTuple):
    output: int | None  # None for a gradient.
    description: str


def first_mismatch(bound: BoundGraph, found: Results, expected: Results) -> Mismatch | None:
    """A tensor is wrong if its largest or its RMS error is well beyond what exaggerated rounding does to it."""
    if len(found.outputs) != len(expected.outputs):
        return Mismatch(None, f"there are {len(found.outputs)} outputs, not {len(expected.outputs)}")
    ours, right = _tensors(bound, found), _tensors(bound, expected)
    excess = {
        key: _norms(_errors(ours[key], right[key])) - _ALWAYS_ALLOWED * _norms(_sizes(right[key])) for key in right
    }
    suspects = {key: beyond for key, beyond in excess.items() if (beyond > 0).any()}
    for run in range(_ROUNDED_RUNS):
        if not suspects:
            break
        try:
            rounded = _tensors(bound, results_of(bound, Rounding(run, bool(bound.gpu))))
        except MeaninglessError:  # Rounding can even fail a check.
            return None
        suspects = {
            key: beyond
            for key, beyond in suspects.items()
            if (beyond > _TIMES_ROUNDING * _norms(_errors(rounded[key], right[key]))).any()
        }
    for kind, number in suspects:
        name = f"output {number}" if kind == "output" else f"the gradient of {_source_name(bound, number)}"
        difference = _difference(ours[kind, number], right[kind, number])
        return Mismatch(number if kind == "output" else None, f"{name} {difference}")
    return None


def _tensors(bound: BoundGraph, results: Results) -> dict[tuple[str, int], Tensor]:
    tensors = {("output", place): output for place, output in enumerate(results.outputs)}
    for source in bound.wanted if bound.seeded else ():
        gradient = results.gradients.get(source)
        tensors["gradient", source] = torch.zeros_like(bound.sources[source]) if gradient is None else gradient
    return tensors


def _errors(found: Tensor, right: Tensor) -> Tensor:
    if (found.dtype, found.shape) != (right.dtype, right.shape):
        return torch.tensor(math.inf)
    if not right.is_floating_point():
        return (found != right).float()
    wide = torch.promote_types(right.dtype, torch.float32)
    errors = (found.to(wide) - right.to(wide)).abs_()
    if not errors.sum().isfinite():
        agrees = (found == right) | (found.isnan() & right.isnan())
        errors = errors.nan_to_num(math.inf, math.inf).masked_fill(agrees, 0)
    return errors


def _sizes(x: Tensor) -> Tensor:
    return x.float().nan_to_num(0, 0, 0) if x.is_floating_point() else torch.zeros(())


def _norms(x: Tensor) -> Tensor:
    if not x.numel():
        return torch.zeros(2, dtype=torch.float64)
    rms = torch.linalg.vector_norm(x, dtype=torch.float64) / math.sqrt(x.numel())
    return torch.stack([x.abs().max().double(), rms])


def _source_name(bound: BoundGraph, source: int) -> str:
    return f"input {source}" if source < len(bound.inputs) else f"parameter {source - len(bound.inputs)}"


def _difference(found: Tensor, right: Tensor) -> str:
    if (found.dtype, found.shape) != (right.dtype, right.shape):
        return f"is {found.dtype}{list(found.shape)}, but should be {right.dtype}{list(right.shape)}".replace(
            "torch.", ""
        )
    worst = int(_errors(found, right).argmax())
    position: list[int] = []
    ours, theirs = (each.flatten()[worst].item() for each in (found, right))
    for size in reversed(right.shape):
        worst, rest = divmod(worst, size)
        position.insert(0, rest)
    style = ".6g" if right.is_floating_point() else ""
    return f"has {ours:{style}} at {position}, but should have {theirs:{style}}"
