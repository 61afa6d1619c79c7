"""torchvision's RoIAlign in tensor ops, whose samples make tensors of [boxes, channels, 2 bins, 2 samples]."""

import importlib
import inspect
import math
from unittest import mock

import pytest
import torch
from gradients import differentiated, relative_error
from torchvision.ops import roi_align

import boxwright
from boxwright import _native
from support import counting_programs, random_boxes, through_dynamo

TENSOR_OPS = inspect.unwrap(importlib.import_module("torchvision.ops.roi_align")._roi_align)
WAYS = {
    "compile": lambda function: boxwright.compile(function, strict=True),
    "dynamo": through_dynamo,
    "dynamic": lambda function: through_dynamo(function, dynamic=True),  # As torchvision compiles it.
}
RATIOS = [2, -1]
BINS = (7, 6)


@pytest.fixture(autouse=True)
def _no_earlier_graphs():
    torch._dynamo.reset()


def arguments(ratio, boxes=9, shape=(2, 3, 11, 13), aligned=False):
    """The boxes lie in the image. Outside it, the tensor ops differ from torchvision's kernel."""
    images = torch.randint(shape[0], (boxes, 1))
    rois = torch.cat([images, random_boxes(boxes, 2.0 * min(shape[2:]))], 1)
    return torch.randn(shape, requires_grad=True), rois, 0.25, *BINS, ratio, aligned


def assert_agrees(fast, args, reference=TENSOR_OPS):
    expected = [reference(*args), *differentiated(reference)(*args)["gradients"]]
    found = [fast(*args), *differentiated(fast)(*args)["gradients"]]
    assert len(found) == 1 + sum(x.requires_grad for x in args[:2])
    assert [relative_error(*pair) < 1e-5 for pair in zip(found, expected, strict=True)] == [True] * len(found)


def temporary_bytes(fast, args, reference=TENSOR_OPS):
    """Checks `fast` on `args`, and gives the planned size of each temporary of forward, and of backward."""
    tapes, tape_type = [], _native.Tape

    def noted_tape():
        tapes.append(tape_type())
        return tapes[-1]

    with counting_programs() as programs, mock.patch.object(_native, "Tape", noted_tape):
        assert_agrees(fast, args, reference)
    (program,) = programs
    (backward,) = program._backwards.values()
    plans = [_native.buffers_of(each, tapes[-1]) for each in (program.executable, backward.program.executable)]
    return [[size for kind, size, *_ in plan if kind == "temporary"] for plan in plans]


def result_bytes(x, rois, *_settings):
    """One float for each sample would be at least four times as much."""
    return 4 * len(rois) * x.shape[1] * math.prod(BINS)


@pytest.mark.parametrize("ratio", RATIOS)
@pytest.mark.parametrize("way", WAYS)
def test_each_direction_stores_only_one_result_and_a_few_numbers_for_each_box(way, ratio):
    args = arguments(ratio, aligned=way == "dynamo")
    for sizes in temporary_bytes(WAYS[way](TENSOR_OPS), args):
        assert 0 < sum(sizes) <= result_bytes(*args) + 64 * len(args[1])


@pytest.mark.parametrize("ratio", RATIOS)
def test_the_gradient_of_the_boxes_stores_nothing_larger_than_the_result(ratio):
    args = arguments(ratio)
    args[1].requires_grad_()
    assert max(map(max, temporary_bytes(WAYS["compile"](TENSOR_OPS), args))) <= result_bytes(*args)


@pytest.mark.parametrize("ratio", RATIOS)
def test_other_ops_around_it_store_nothing_larger_than_the_result(ratio):
    def head(x, rois, *settings):
        features = torch.max_pool2d(x, 2).tanh()
        return TENSOR_OPS(features, rois / 2, *settings).relu()

    args = arguments(ratio)
    assert max(map(max, temporary_bytes(WAYS["compile"](head), args, head))) <= result_bytes(*args)


@pytest.mark.parametrize("ratio", RATIOS)
def test_one_program_gives_the_kernels_results_at_any_size(ratio):
    def kernel(x, rois, *_settings):
        return roi_align(x, rois, BINS, 0.25, ratio)

    fast = WAYS["compile"](TENSOR_OPS)
    for boxes, shape in [(9, (2, 3, 11, 13)), (1, (1, 1, 5, 4)), (0, (1, 2, 6, 7)), (5, (3, 17, 20, 9))]:
        assert_agrees(fast, arguments(ratio, boxes, shape), kernel)
    assert boxwright.stats(fast).compilations == 1


@pytest.mark.parametrize(("ratio", "boxes"), [(2, 60), (-1, 3)])
def test_the_bits_do_not_depend_on_the_threads(ratio, boxes):
    args = arguments(ratio, boxes, (1, 7, 11, 13))
    results = []
    for threads in (1, 2, 5):
        fast = boxwright.compile(TENSOR_OPS, strict=True, options={"threads": threads})
        results.append([fast(*args), *differentiated(fast)(*args)["gradients"]])
    for found in results[1:]:
        assert list(map(torch.equal, found, results[0])) == [True, True]


def test_a_box_of_no_image_is_refused():
    x, rois, *settings = arguments(2)
    rois[4, 0] = 2
    with pytest.raises(IndexError, match="2 is out of range for a dimension of size 2"):
        WAYS["compile"](TENSOR_OPS)(x, rois, *settings)
