"""Small graphs that other compilers have got wrong, through both ways of compiling."""

import pytest
import torch

import boxwright
from support import assert_same, counting_programs, through_dynamo

COMPILERS = {
    "boxwright.compile": lambda function: boxwright.compile(function, strict=True),
    "torch.compile": lambda function: through_dynamo(function, fullgraph=True),
    "dynamic": lambda function: through_dynamo(function, fullgraph=True, dynamic=True),
}


@pytest.fixture(params=COMPILERS)
def agree(request):
    def compare(function, *calls):
        fast = COMPILERS[request.param](function)
        with counting_programs() as programs:
            for args in calls:
                assert_same(fast(*args), function(*args), tolerance=0)
        assert len(programs) == 1 if request.param == "boxwright.compile" else programs

    return compare


def test_cat_of_int32_scaled_by_an_int64_without_dimensions(agree):
    def function(columns, stride):
        shifts = torch.arange(columns.shape[0], dtype=torch.int32) * stride
        return torch.cat([shifts[:, None].expand(-1, 2), columns], 1)

    # The product stays int32, so the last stride wraps.
    calls = [(37, 8), (5, -3), (37, 2**30)]
    agree(function, *((torch.randint(99, (n, 3), dtype=torch.int32), torch.tensor(stride)) for n, stride in calls))


def test_cat_promotes(agree):
    def function(small, large, real):
        return torch.cat([small, large]), torch.cat([small, large, real]), torch.cat([real[:0], small])

    # Float32 cannot hold 2 ** 24 + 1, nor int32 2 ** 40.
    small, large = torch.tensor([2**24 + 1, -7], dtype=torch.int32), torch.tensor([2**40 + 1, 3, 5])
    agree(function, (small, large, torch.rand(4)), (small.repeat(3), large[:2], torch.rand(7)))


def boxes_and_indices(images, anchors, kept):
    return torch.rand(images, anchors, 4), torch.arange(images)[:, None], torch.randint(anchors, (images, kept))


def test_an_index_of_two_tensors(agree):
    sizes = [(4, 359613, 5000), (2, 1000, 30), (1, 7, 0)]
    agree(lambda boxes, image, top: boxes[image, top], *(boxes_and_indices(*size) for size in sizes))


def test_an_index_of_two_tensors_whose_result_is_unused(agree):
    def function(boxes, image, top):
        _unused = boxes[image, top]
        return top + image

    agree(function, boxes_and_indices(4, 359613, 5000), boxes_and_indices(3, 50, 9))


def test_sizes_of_an_index_that_only_happened_to_be_equal(agree):
    sizes = [(4, 4, 4), (4, 9, 4), (3, 9, 5), (5, 2, 6)]
    agree(lambda boxes, image, top: boxes[image, top], *(boxes_and_indices(*size) for size in sizes))
