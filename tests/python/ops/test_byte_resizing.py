"""Resizing uint8 images gives eager's bytes, and not merely close ones."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torchvision import tv_tensors
from torchvision.transforms import v2

import boxwright
from support import check

FILTERS = pytest.mark.parametrize(
    ("mode", "antialias"), [("bilinear", False), ("bilinear", True), ("bicubic", False), ("bicubic", True)]
)


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def to_size_of(image, model, **options):
    return F.interpolate(image, model.shape, **options)


@FILTERS
@pytest.mark.parametrize("align_corners", [False, True])
def test_any_size_to_any_size(mode, antialias, align_corners):
    sides = [*torch.randint(1, 70, (60, 4)).tolist(), [1, 1, 5, 4], [9, 7, 1, 1], [8, 9, 8, 9], [2, 3, 2, 64]]
    # Long sides that give weights with few bits, which round at a tie; and the extremes of the weights' precision.
    sides += [[3, 1333, 3, 640], [481, 3, 640, 3], [4032, 2, 800, 2], [2, 30000, 2, 7], [2, 5000, 2, 9001]]
    calls = [(noise(2, 3, h, w), torch.empty(size)) for h, w, *size in sides]
    check(functools.partial(to_size_of, mode=mode, antialias=antialias, align_corners=align_corners), *calls)


@FILTERS
@pytest.mark.parametrize("factor", [0.37, 1.03, 2.0])
def test_a_factor_with_any_channels_and_memory_format(mode, antialias, factor):
    images = noise(1, 1, 20, 47), noise(2, 5, 31, 8), noise(1, 33, 40, 3).permute(0, 3, 1, 2), noise(0, 3, 8, 8)
    check(lambda x: F.interpolate(x, scale_factor=factor, mode=mode, antialias=antialias), *zip(images))


def test_other_integers_are_refused_as_in_eager():
    fast = boxwright.compile(lambda x: F.interpolate(x, (4, 4), mode="bilinear"), strict=True)
    with pytest.raises(boxwright.InputError, match="cannot blend a tensor of int32"):
        fast(noise(1, 3, 8, 8).int())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("mode", ["NEAREST", "BILINEAR", "BICUBIC"])
def test_torchvisions_resize_is_one_program_for_every_layout(dtype, mode):
    images = noise(3, 40, 70), noise(66, 45, 3).permute(2, 0, 1), noise(1, 60, 60)[:, 5:, 7:50], noise(3, 1, 1)
    resize = v2.Resize((32, 24), getattr(v2.InterpolationMode, mode)).eval()
    check(resize, *((each if dtype is torch.uint8 else each / 255,) for each in images))


@pytest.mark.parametrize(("size", "max_size"), [(24, None), (24, 40), (None, 33)])
def test_torchvisions_resize_keeps_the_shape_of_portrait_and_landscape(size, max_size):
    sides = (30, 35), (50, 30), (51, 30), (30, 90), (41, 41), (17, 29), (305, 47)
    check(v2.Resize(size, max_size=max_size).eval(), *((tv_tensors.Image(noise(3, *each)),) for each in sides))


def test_a_saved_model_resizes_a_photo_as_it_was_decoded(tmp_path):
    steps = v2.Compose([v2.Resize((32, 24)), v2.ToDtype(torch.float32, scale=True), v2.Resize((16, 16))])

    def prepare(photo):
        return steps(photo.permute(2, 0, 1))

    boxwright.export(prepare, (noise(40, 70, 3),), tmp_path / "model.bxw")
    loaded = boxwright.load(tmp_path / "model.bxw")
    for photo in noise(66, 45, 3), noise(1, 1, 3), noise(300, 20, 3), noise(32, 24, 3):
        torch.testing.assert_close(loaded(photo), prepare(photo))
