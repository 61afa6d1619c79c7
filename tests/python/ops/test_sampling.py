import math

import pytest
import torch
import torch.nn.functional as F
from torchvision import ops

import boxwright
from support import assert_same, check

PADDINGS = ["zeros", "border", "reflection"]


def image_and_grid(images, channels, size, points, dtype=torch.float32):
    grid = torch.randn(images, *points, len(size), dtype=dtype) * 1.5
    return torch.randn(images, channels, *size, dtype=dtype), grid


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample(mode, padding, align_corners):
    sizes = [(2, 3, (5, 7), (4, 6)), (1, 19, (1, 1), (3, 1)), (0, 2, (3, 3), (2, 2)), (1, 1, (9, 2), (0, 5))]
    check(lambda x, grid: F.grid_sample(x, grid, mode, padding, align_corners), *(image_and_grid(*s) for s in sizes))


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_grid_sample_of_volumes(mode, padding):
    calls = image_and_grid(2, 3, (4, 5, 6), (2, 3, 4)), image_and_grid(1, 1, (1, 2, 1), (5, 1, 2))
    check(lambda x, grid: F.grid_sample(x, grid, mode, padding, align_corners=False), *calls)


def test_grid_sample_in_float64():
    arguments = image_and_grid(2, 3, (5, 7), (4, 6), torch.float64)
    check(lambda x, grid: F.grid_sample(x, grid, align_corners=False), arguments, tolerance=1e-12)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_wild_points_spare_the_others(mode, padding):
    def sample(x, grid):
        return F.grid_sample(x, grid, mode, padding, align_corners=False)

    x, grid = image_and_grid(1, 3, (5, 7), (2, 5))
    grid[0, 0, :, 0] = torch.tensor([math.nan, math.inf, -math.inf, 1e30, -1e30])
    assert_same(boxwright.compile(sample, strict=True)(x, grid)[:, :, 1:], sample(x, grid[:, 1:]))


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(
    "shapes", [[(2, 3, 5, 7), (1, 1, 2, 30)], [(2, 1, 3, 4, 5), (1, 2, 2, 2, 9)]], ids=["2d", "3d"]
)
def test_affine_grid(shapes, align_corners):
    calls = [(torch.randn(shape[0], len(shape) - 2, len(shape) - 1), torch.empty(shape)) for shape in shapes]
    check(lambda theta, x: F.affine_grid(theta, x.shape, align_corners), *calls)


@pytest.mark.parametrize("with_mask", [False, True])
@pytest.mark.parametrize(
    ("offset_groups", "options"),
    [
        (1, {"kernel_size": 3, "padding": 1}),
        (2, {"kernel_size": (3, 2), "stride": (2, 1), "dilation": (1, 2), "padding": (0, 2), "groups": 3}),
        (12, {"kernel_size": 1, "bias": False}),
    ],
)
def test_deformable_convolution(offset_groups, options, with_mask):
    layer, regular = ops.DeformConv2d(12, 18, **options), torch.nn.Conv2d(12, 18, **options)
    taps = offset_groups * math.prod(layer.kernel_size)

    def arguments(images, *size):
        x = torch.randn(images, 12, *size)
        out = regular(x).shape[2:]
        return x, torch.randn(images, 2 * taps, *out) * 2, torch.rand(images, taps, *out) if with_mask else None

    check(layer, arguments(2, 9, 11), arguments(1, 3, 3), arguments(0, 5, 4), arguments(1, 20, 33))


def test_wild_offsets_read_zeros_and_wrong_ones_are_named():
    layer = ops.DeformConv2d(2, 3, 3)
    fast, x = boxwright.compile(layer, strict=True), torch.randn(1, 2, 3, 4)
    for far in (1e30, math.inf, -math.inf):
        assert_same(fast(x, torch.full((1, 18, 1, 2), far))[0, :, 0, 0], layer.bias.detach())
    with pytest.raises(boxwright.InputError, match="expected 2 elements in dimension 3 of the offset, got 1"):
        fast(x, torch.zeros(1, 18, 1, 1))
