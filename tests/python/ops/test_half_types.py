"""float16 and bfloat16: where values are rounded, where they are not, and what autocast does during a capture."""

import functools
import math
import os
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision import ops

import boxwright
from support import assert_same, check, compilations, small_network, steps_of

pytestmark = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["float16", "bfloat16"])


def every_value(dtype):
    return torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)


def rounding(dtype):
    """A tolerance for a few roundings."""
    return 4 * torch.finfo(dtype).eps


def test_a_cast_rounds_as_eager_does(dtype):
    patterns = torch.randint(-(2**31), 2**31, (50_000,)).to(torch.int32).view(torch.float32)
    edges = torch.tensor([[65504, 65519.9, 65520, 7e4, 3.4e38, math.inf, math.nan, 2**-25, 3e-8, -0.0]])
    check(lambda x: (x.to(dtype), x.to(dtype).float()), (torch.randn(3, 4),), (patterns[None],), (edges,), tolerance=0)


def test_casts_between_all_dtypes(dtype):
    others = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.bool)
    check(lambda x: [x.to(other) for other in others], (every_value(dtype),), (every_value(dtype)[:0],), tolerance=0)
    sources = [torch.arange(-70_000, 70_000, 7), torch.randn(99, dtype=torch.float64), torch.tensor([True, False])]
    check(lambda xs: [x.to(dtype) for x in xs], (sources,), tolerance=0)


DECISIONS = {
    "comparison": lambda x, y: (x * y == 1.5, x * y > 0.1, x + y <= y, x == 0.1),
    "whole_numbers": lambda x, y: ((x * y).floor(), (x * y).ceil(), (x + y).round(), (x + y).trunc()),
    "to_integer": lambda x, y: ((x * y).long(), (x * 1e-8).bool()),
    "remainder": lambda x, y: ((x + y) % 0.3, torch.fmod(x * y, y)),
    "item": lambda x, y: (x[7] * y[7]).item(),
    "overflow": lambda x, _: (x * 6e4).isinf(),
    "filled": lambda x, _: torch.full_like(x, 0.1).float(),
    "written": lambda x, y: torch.zeros_like(x).copy_(x.float() / y.float()).float(),
}


@pytest.mark.parametrize("name", DECISIONS)
def test_a_decision_sees_the_rounded_value(dtype, name):
    x, y = (torch.randn(2, 20_000) * 3).to(dtype)
    x[0] = 0.1
    check(DECISIONS[name], (x, y), tolerance=0)


@pytest.mark.parametrize("threshold", [0.05, 0.5, 0.9])
def test_a_threshold_on_rounded_scores(dtype, threshold):
    def function(x):
        scores = x.sigmoid()
        return scores > threshold, scores >= threshold, scores < threshold, scores <= threshold

    check(function, (every_value(dtype),))


def test_a_number_is_not_rounded_before_it_multiplies(dtype):
    check(lambda x: (x * 0.1, x * 1e-9 if dtype == torch.float16 else x * 1.003), (every_value(dtype),), tolerance=0)


def test_sums_are_float32(dtype):
    ones = torch.ones(1, 4096, dtype=dtype)
    fast = boxwright.compile(lambda x: (x.sum(), x.cumsum(1)[0, -1], x @ x.T, F.linear(x, ones)), strict=True)
    assert [(result.dtype, result.item()) for result in fast(ones)] == [(dtype, 4096)] * 4


def test_data_moves_unchanged(dtype):
    table = nn.Embedding(50, 6).to(dtype)

    def function(x, index):
        x[0] = 2
        return x.T, torch.cat([x, table(index)]), x[index % 3, ::2], x.topk(2).values, torch.tensor([0.1], dtype=dtype)

    fast, x, index = boxwright.compile(function, strict=True), torch.randn(3, 6).to(dtype), torch.tensor([49, 0, 7])
    theirs = x.clone()
    with torch.no_grad():
        assert_same((fast(x, index), x), (function(theirs, index), theirs), tolerance=0)


def test_a_model_takes_as_many_steps_as_at_float32(dtype):
    # Rounding the input takes a loop. Without the tanh, float32 would need none there.
    model, x = nn.Sequential(nn.Tanh(), small_network()), torch.randn(2, 3, 9, 11)
    steps = steps_of(check(model, (x,), tolerance=1e-4))
    with torch.autocast("cpu", dtype):
        assert steps_of(check(model, (x,), tolerance=rounding(dtype))) == steps
    assert steps_of(check(model.to(dtype), (x.to(dtype),), tolerance=rounding(dtype))) == steps


def test_nms_computes_areas_in_float32(dtype):
    """These areas, and the offsets that would keep 300 classes apart, are past float16's largest value."""
    boxes = torch.tensor([[0, 0, 400, 400], [8, 8, 400, 400], [200, 200, 600, 600], [0, 0, 400, 400]]).to(dtype)
    scores, classes = torch.tensor([0.9, 0.8, 0.7, 0.6]).to(dtype), torch.tensor([300, 300, 300, 299])
    fast = boxwright.compile(lambda b, s, c: (ops.nms(b, s, 0.5), ops.batched_nms(b, s, c, 0.5)), strict=True)
    assert [kept.tolist() for kept in fast(boxes, scores, classes)] == [[0, 2], [0, 2, 3]]


def test_roi_align_computes_positions_in_float32(dtype):
    image, rois = torch.randn(1, 3, 20, 700).to(dtype), torch.tensor([[0, 600, 2, 680, 17]]).to(dtype)
    found = boxwright.compile(lambda x, r: ops.roi_align(x, r, 7, sampling_ratio=2), strict=True)(image, rois)
    expected = ops.roi_align(image.float(), rois.float(), 7, sampling_ratio=2).to(dtype)
    assert_same(found, expected, torch.finfo(dtype).eps)


def without_autocast(x, w):
    with torch.autocast("cpu", enabled=False):
        exact = x @ w
    return exact, exact @ w


UNDER_AUTOCAST = {
    "products": lambda x, w: (x @ w, F.linear(x, w, w[0]), torch.addmm(w[0], x, w), torch.bmm(x[None], w[None])),
    "promotion": lambda x, w: (x @ w + x, torch.cat([x @ w, x]), (x @ w).softmax(1), (x @ w).prod(1)),
    "composite": lambda x, w: (torch.einsum("ij,jk->ik", x, w), torch.tensordot(x, w, 1), torch.inner(x, w)),
    "no_product": lambda x, _: (torch.einsum("ij,ij->ij", x, x), torch.einsum("ij->j", x), torch.outer(x[0], x[1])),
    "loss": lambda x, w: F.nll_loss(x @ w, x.argmax(1), reduction="none"),
    "attention": lambda x, w: F.scaled_dot_product_attention(x[None, None], w[None, None], w[None, None]),
    "padding": lambda x, w: [F.pad(x @ w, (1, 1), mode) for mode in ("constant", "reflect", "replicate")],
    "norms": lambda x, w: (F.layer_norm(x @ w, [4], w[0], w[1]), F.group_norm((x @ w)[..., None], 1, w[0], w[1])),
    "nested": without_autocast,
    "roi_align": lambda x, w: ops.roi_align((x @ w)[None, None], [torch.tensor([[0.0, 0, 3, 3]])], 2),
    "nms": lambda x, w: ops.nms(torch.cat([x, x + 1], 1)[:, ::2], (x @ w)[:, 0], 0.5),
}


@pytest.mark.parametrize("name", UNDER_AUTOCAST)
def test_autocast_gives_eagers_dtypes(dtype, name):
    x, w = torch.randn(5, 4), torch.randn(4, 4) / 2
    with torch.autocast("cpu", dtype):
        check(UNDER_AUTOCAST[name], (x, w), (torch.randn(7, 4), w), tolerance=2 * rounding(dtype))


def test_autocast_inside_the_model(dtype):
    layer = nn.Linear(4, 4)

    def function(x):
        with torch.autocast("cpu", dtype):
            low = layer(x)
        # Branching on a value runs the graph so far.
        return (low, layer(x)) if low.abs().sum() > 0 else None

    check(function, (torch.randn(3, 4),), tolerance=rounding(dtype))


@pytest.mark.parametrize("cache_inside", [False, True])
def test_autocasts_cache_is_not_shared_with_eager(dtype, cache_inside):
    layer, x = nn.Linear(4, 4), torch.randn(3, 4)
    function = torch.autocast("cpu", dtype, cache_enabled=True)(layer) if cache_inside else layer
    fast = boxwright.compile(lambda x: function(x), strict=True)
    with torch.autocast("cpu", dtype):
        before = layer(x)
        assert_same(fast(x), before, rounding(dtype))
        assert_same(layer(x), before, 0)
        assert torch.is_autocast_cache_enabled()
    with torch.no_grad():
        layer.weight.neg_()
    with torch.autocast("cpu", dtype):
        assert_same(fast(x), layer(x), rounding(dtype))
    assert compilations(fast) == 1


@pytest.mark.parametrize("kind", [nn.Linear, functools.partial(nn.Conv2d, kernel_size=1)], ids=["linear", "conv"])
def test_a_layer_keeps_float32_weights_for_its_use_outside_autocast(dtype, kind):
    layer, x = kind(32, 32), torch.randn(32, 3, 32)

    def function(x):
        with torch.autocast("cpu", dtype):
            low = layer(x)
        return low, layer(x)

    with torch.no_grad():
        found, expected = boxwright.compile(function, strict=True)(x), function(x)
    assert_same(found[0], expected[0], rounding(dtype))
    assert_same(found[1], expected[1])


def test_which_layers_multiply_in_bfloat16(dtype):
    model = nn.Sequential(nn.Conv2d(32, 64, 1), nn.Conv2d(64, 64, 3), nn.ConvTranspose2d(64, 8, 2, 2), nn.Linear(60, 5))
    x = torch.randn(1, 32, 32, 32)
    with torch.no_grad(), torch.autocast("cpu", dtype):
        one, three = (boxwright.compile(model, strict=True, options={"threads": count}) for count in (1, 3))
        assert_same(one(x), three(x), tolerance=0)
        kernels = boxwright.profile(one, x).kernels
    cpu = Path("/proc/cpuinfo").read_text()
    has_kernels = (
        "avx512_bf16" in cpu and "AuthenticAMD" in cpu and os.getenv("BOXWRIGHT_MAX_ISA", "avx512") == "avx512"
    )
    rounds = has_kernels and dtype == torch.bfloat16
    assert ["bfloat16" in k.detail for k in kernels if k.name != "loop"] == [rounds, False, rounds, rounds]
