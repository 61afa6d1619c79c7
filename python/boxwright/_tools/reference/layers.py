"""Convolutions, products, norms, and the kernels that work along rows."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from boxwright._tools.reference.step import Meaning, Step, channels_first, channels_last

_ACTIVATIONS = {"silu": F.silu, "hard_swish": F.hardswish}


def _epilogue(step: Step, sums: Tensor, *others: Tensor) -> Tensor:
    """`others` are the operands after the bias: a residual, a mask or a gate."""
    y = step.blurred(sums)
    if len(others) > bool(step.get("sparse") or step.get("gated")):
        y = y + others[0]
    if "clamp" in step:
        low, high = step["clamp"]
        y = y.masked_fill(y <= low, low)  # Unlike torch.clamp, in every version of PyTorch no gradient passes a limit.
        y = y.masked_fill(y >= high, high) if high < math.inf else y
    if "activation" in step:
        y = _ACTIVATIONS[step["activation"]](y)
    if step.get("gated"):
        return y.masked_fill(others[-1] <= 0, 0)
    return torch.where(others[-1][..., None], y, step.filler) if step.get("sparse") else y


def _geometry(step: Step) -> dict[str, Any]:
    return {name: step[name] for name in ("stride", "padding", "dilation", "groups")}


def _conv(step: Step, x: Tensor, weight: Tensor, bias: Tensor, *others: Tensor) -> Tensor:
    return _epilogue(step, channels_last(F.conv2d(channels_first(x), weight, bias, **_geometry(step))), *others)


def _window(x: Tensor, corner: list[int], size: list[int]) -> Tensor:
    """Of a channels-first map that has zeros beyond its ends."""
    (top, left), (height, width) = corner, size
    return F.pad(x, (0, max(left + width - x.shape[3], 0), 0, max(top + height - x.shape[2], 0)))[
        ..., top : top + height, left : left + width
    ]


def _conv_transpose(step: Step, x: Tensor, weight: Tensor, bias: Tensor, *others: Tensor) -> Tensor:
    geometry: dict[str, Any] = _geometry(step) | {"padding": 0}
    whole = F.conv_transpose2d(channels_first(x), weight, **geometry)
    return _epilogue(step, channels_last(_window(whole, step["padding"], step.shape[1:3])) + bias, *others)


def _conv_weight_gradient(step: Step, *pairs: Tensor) -> Tensor:
    total = pairs[0].new_zeros(step.shape)
    for x, gradient in zip(pairs[::2], pairs[1::2], strict=True):
        if x.numel() and gradient.numel():
            axes = zip(x.shape[1:3], step["kernel"], step["stride"], step["padding"], step["dilation"], strict=True)
            size = [(side + 2 * pad - gap * (taps - 1) - 1) // stride + 1 for side, taps, stride, pad, gap in axes]
            whole = _window(channels_first(gradient), [0, 0], size)
            total += conv2d_weight(channels_first(x), step.shape, whole, **_geometry(step))
    return total


def _attention(step: Step, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    key, value = (each.repeat_interleave(query.shape[2] // key.shape[2], 2) for each in (key, value))
    scores = torch.einsum("bmhd,bnhd->bhmn", query, key) * step["scale"] + (0 if bias is None else bias)
    if step.get("causal"):
        scores = scores.masked_fill(torch.ones(scores.shape[2:], dtype=torch.bool).triu(1), -math.inf)
    blind = scores.isneginf().all(-1, keepdim=True) & bool(step.get("blind_zeros"))
    weights = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
    return step.blurred(torch.einsum("bhmn,bnhe->bmhe", weights, value))


def _group_norm(step: Step, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y = torch.group_norm(x.movedim(-1, 1).contiguous(), step["groups"], weight, bias, step["epsilon"])
    return _epilogue(step, y.movedim(1, -1))


def _top_k(step: Step, x: Tensor) -> list[Tensor]:
    return [each[..., : step["k"]] for each in x.sort(dim=-1, descending=bool(step.get("largest")), stable=True)]


MEANINGS: dict[str, Meaning] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "conv_weight_gradient": lambda step, *pairs: step.blurred(_conv_weight_gradient(step, *pairs)),
    "linear": lambda step, x, weight, bias, *others: _epilogue(step, F.linear(x, weight, bias), *others),
    "matmul": lambda step, a, b: step.blurred(a @ b),
    "attention": _attention,
    "group_norm": _group_norm,
    "layer_norm": lambda step, x, weight, bias: step.blurred(
        F.layer_norm(x, x.shape[-1:], weight, bias, step["epsilon"])
    ),
    "softmax": lambda step, x: (x * step.get("scale", 1)).softmax(-1),
    "cumsum": lambda _step, x: x.cumsum(-1),
    "top_k": _top_k,
    "nonzero": lambda _step, mask: mask.flatten().nonzero()[:, 0],
}
