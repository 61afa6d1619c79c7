"""Sizes that 32 bits cannot hold."""

import pytest
import torch
import torchvision

import boxwright
from support import assert_same

CHANNELS, SIDE = 64, 32
REPEATS, KINDS = 4682, 7  # An offset that wrapped round would meet a box of another kind.


def pooled_by(roi_align):
    return lambda x, rois: roi_align(x, rois, SIDE, sampling_ratio=1)


def compiled():
    # Channels last is how the kernel writes, so the result needs no second 8.6 GB.
    fast = boxwright.compile(lambda x, rois: pooled_by(torchvision.ops.roi_align)(x, rois).movedim(1, 3), strict=True)
    return lambda x, rois: fast(x, rois).movedim(3, 1)


@pytest.mark.full
@pytest.mark.parametrize("make", [compiled, lambda: pooled_by(boxwright.ops.roi_align)], ids=["compiled", "op"])
def test_roi_align_of_more_than_two_to_the_31_elements(make):
    x = torch.rand(2, CHANNELS, 24, 24, requires_grad=True)
    kinds = torch.tensor([[0.0, i, 7 - i, 12 + i, 20 - i] for i in range(KINDS)])
    last = kinds + torch.tensor([1, 0.5, 0.5, 0.5, 0.5])  # Wholly past 2^31, and alone in the second image.
    pooled = make()(x, torch.cat([kinds.repeat(REPEATS, 1), last]))
    assert pooled[:-KINDS].numel() > 2**31

    reference = pooled_by(torchvision.ops.roi_align)(x, torch.cat([kinds, last]))
    assert_same(pooled[:KINDS], reference[:KINDS])
    assert_same(pooled[-KINDS:], reference[KINDS:])
    assert all(torch.equal(pooled[i : i + KINDS], pooled[:KINDS]) for i in range(0, REPEATS * KINDS, KINDS))

    (found,) = torch.autograd.grad(pooled, x, pooled.detach())
    (expected,) = torch.autograd.grad(reference, x, reference.detach())
    assert_same(found[1], expected[1])
    # Each of these is a float32 sum of some 10^5 terms.
    torch.testing.assert_close(found[0] / REPEATS, expected[0], rtol=2e-3, atol=1e-5)


@torch.no_grad()
def test_roi_pool_of_a_huge_map_without_channels():
    fast = boxwright.compile(lambda x, rois: torchvision.ops.roi_pool(x, rois, 2), strict=True)
    assert fast(torch.empty(1, 0, 65536, 32768), torch.zeros(1, 5)).shape == (1, 0, 2, 2)
