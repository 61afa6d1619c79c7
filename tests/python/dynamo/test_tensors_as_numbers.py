"""Sizes held in tensors, and data in Python numbers, through torch.compile. Dynamo may break its graph at either."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import boxwright
from support import assert_same, counting_programs, ops_run_by_pytorch, through_dynamo


def pad_to_multiple(image, margin):
    size = torch.as_tensor(image.shape[-2:])
    extra = (size + 31) // 32 * 32 - size + margin
    return F.pad(image, [0, extra[1], 0, extra[0]], value=-1.0)


def crop(image, box):
    left, top, width, height = int(box[0]), int(box[1]), int(box[2] - box[0]), int(box[3] - box[1])
    return F.interpolate(image[None, :, top : top + height, left : left + width], (2 * height, width), mode="bilinear")


def crops(image, boxes):
    return [crop(image, box) for box in boxes]


class Whole(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


boxwright.register_adapter(models=[Whole])

WAYS = {
    "traced by Dynamo": through_dynamo,
    "with dynamic sizes": lambda function: through_dynamo(function, dynamic=True),
    "passed on whole": lambda function: through_dynamo(Whole(function)),
}


@pytest.mark.parametrize("way", WAYS)
def test_padding_amounts_may_be_tensors(way):
    fast = WAYS[way](pad_to_multiple)
    assert fast(torch.rand(3, 427, 640), torch.tensor(0)).shape == (3, 448, 640)
    for height, width, margin in ((333, 500, 0), (64, 96, 0), (64, 96, -5), (33, 2, 2), (32, 32, -32)):
        args = torch.rand(3, height, width), torch.tensor(margin)
        assert_same(fast(*args), pad_to_multiple(*args))


def ten_boxes():
    corners = 20 * torch.rand(10, 2)
    return torch.cat([corners, corners + 2 + 20 * torch.rand(10, 2)], 1)


@pytest.mark.parametrize("way", WAYS)
def test_box_widths_taken_with_int_stop_compiling(way):
    fast, image, counts = WAYS[way](crops), torch.rand(3, 50, 60), []
    with counting_programs() as programs:
        for boxes in (ten_boxes() for _ in range(6)):
            assert_same(fast(image, boxes), crops(image, boxes))
            counts.append(len(programs))
        with ops_run_by_pytorch() as ops:
            fast(image, ten_boxes())
    assert len(programs) == counts[2]
    assert "upsample_bilinear2d" not in ops
