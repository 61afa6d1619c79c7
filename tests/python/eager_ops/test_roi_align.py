"""boxwright.ops.roi_align against torchvision's."""

import inspect

import pytest
import torch
import torchvision
from torch._subclasses import FakeTensorMode

import boxwright
from boxwright import ops
from support import assert_same, random_boxes

LAYOUTS = {
    "contiguous": lambda x: x,
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "cropped": lambda x: torch.nn.functional.pad(x, (1, 2, 3, 1))[..., 3:-1, 1:-2],
    "transposed": lambda x: x.mT.contiguous().mT,
    "stepped": lambda x: x.repeat_interleave(2, 3)[..., ::2],
    "expanded": lambda x: x[:1, :1].expand_as(x),
}


def random_rois(count, images=2, dtype=torch.float32):
    """Some hang over the edge, and some are inverted, empty or under a pixel."""
    boxes = random_boxes(count, 60.0) - 10
    boxes[1::7, 2:] = boxes[1::7, :2] - 6
    boxes[3::7, 2:] = boxes[3::7, :2] + 0.3
    boxes[2::7, 2:] = boxes[2::7, :2]
    return torch.cat([torch.randint(images, (count, 1)), boxes], 1).to(dtype)


def with_gradient(roi_align, x, *args, layout=LAYOUTS["contiguous"], **kwargs):
    x = x.detach().requires_grad_()
    pooled = roi_align(x, *args, **kwargs)
    weights = torch.rand(pooled.shape, generator=torch.Generator().manual_seed(0)).to(pooled.dtype)
    return pooled.detach(), torch.autograd.grad(pooled, x, layout(weights))[0]


def assert_as_torchvision(*args, tolerance=2e-5, **kwargs):
    found = with_gradient(ops.roi_align, *args, **kwargs)
    assert_same(found, with_gradient(torchvision.ops.roi_align, *args, **kwargs), tolerance)
    assert found[0].is_contiguous()


@pytest.mark.parametrize("name", ops.__all__)
def test_the_signatures_are_torchvisions(name):
    ours, theirs = (inspect.signature(getattr(owner, name)).parameters.values() for owner in (ops, torchvision.ops))
    assert [(each.name, each.default) for each in ours] == [(each.name, each.default) for each in theirs]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-12)])
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [-1, 0, 1, 2, 5])
def test_values_and_gradients(dtype, tolerance, aligned, sampling_ratio):
    for channels, count, size in ((1, 9, 1), (3, 20, (2, 5)), (70, 1, 7), (70, 30, [7, 4])):
        x, rois = torch.randn(2, channels, 21, 34, dtype=dtype), random_rois(count, dtype=dtype)
        assert_as_torchvision(x, rois, size, 0.6, sampling_ratio, aligned, tolerance=tolerance)


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("count", [1, 40])
def test_any_layout_gives_the_same_bits(name, count):
    layout, rois = LAYOUTS[name], random_rois(count).T.contiguous().T
    x = layout(torch.randn(2, 50, 21, 34))
    found = with_gradient(ops.roi_align, x, rois, 5, layout=layout)
    dense = with_gradient(ops.roi_align, x.contiguous(), rois.contiguous(), 5, layout=lambda g: layout(g).contiguous())
    assert_same(found, dense, tolerance=0)
    assert found[1].is_contiguous(memory_format=torch.channels_last) == (name == "channels_last")


def test_images_that_are_copied_in_several_groups():
    rois = random_rois(400, images=7)
    assert_as_torchvision(torch.randn(7, 34, 100, 120), rois[rois[:, 0] != 3], 7, 2.0, 2)


@pytest.mark.parametrize("counts", [(3, 0, 5), (0, 0, 0), (2,)])
def test_a_list_of_boxes(counts):
    assert_as_torchvision(torch.randn(3, 4, 30, 30), [random_boxes(n, 25.0) for n in counts], output_size=3)


@pytest.mark.parametrize(
    ("shape", "count", "size"),
    [((2, 3, 5, 5), 0, 2), ((0, 3, 5, 5), 0, 2), ((2, 0, 5, 5), 4, 2), ((2, 3, 0, 5), 4, 2), ((2, 3, 5, 5), 4, 0)],
)
def test_empty_tensors(shape, count, size):
    x = torch.randn(shape)
    expected = torch.zeros(count, shape[1], size, size), torch.zeros(shape)
    assert_same(with_gradient(ops.roi_align, x, random_rois(count), size), expected, tolerance=0)
    assert ops.roi_align(x, [], size).shape == (0, shape[1], size, size)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_boxes_that_are_not_finite_give_zeros(dtype, sampling_ratio):
    rois = torch.tensor([[0, -far, -far, far, far] for far in (torch.nan, torch.inf, 1e30)], dtype=dtype)
    results = with_gradient(ops.roi_align, torch.randn(1, 3, 6, 6, dtype=dtype), rois, 2, 1.0, sampling_ratio)
    assert not any(result.any() for result in results)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("half_boxes", [False, True])
def test_half_types_are_computed_in_float32(dtype, half_boxes):
    x, rois = torch.randn(2, 5, 21, 34).to(dtype), random_rois(20, dtype=dtype if half_boxes else torch.float32)
    expected = with_gradient(lambda x: ops.roi_align(x.float(), rois.float(), 3).to(dtype), x)
    assert_same(with_gradient(ops.roi_align, x, rois, 3), expected, tolerance=0)


def test_half_boxes_in_a_list_find_their_images():
    x = torch.arange(300.0).reshape(300, 1, 1, 1)
    assert torch.equal(ops.roi_align(x, [torch.zeros(1, 4, dtype=torch.bfloat16)] * 300, 1), x)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.bfloat16, 1e-2)])
def test_autocast(dtype, tolerance):
    with torch.autocast("cpu"):
        assert_as_torchvision(torch.randn(2, 5, 21, 34).to(dtype), random_rois(20), 3, tolerance=tolerance)


@pytest.mark.parametrize(("sampling_ratio", "aligned"), [(-1, True), (2, False)])
def test_first_and_second_derivatives(sampling_ratio, aligned):
    x, rois = torch.randn(2, 2, 5, 6, dtype=torch.float64, requires_grad=True), random_rois(5, dtype=torch.float64)

    def pool(x):
        return ops.roi_align(x, rois, (2, 3), 0.12, sampling_ratio, aligned)

    assert torch.autograd.gradcheck(pool, x, check_batched_grad=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(pool, x)


def test_boxes_get_no_gradient():
    x, rois = torch.randn(2, 2, 5, 6, requires_grad=True), random_rois(5).requires_grad_()
    ops.roi_align(x, rois, 2).sum().backward()
    ops.roi_align(x.detach(), rois, 2).sum().backward()
    assert (x.grad.shape, rois.grad) == (x.shape, None)


@pytest.mark.parametrize("name", ["contiguous", "channels_last"])
def test_the_bits_do_not_depend_on_the_thread_count(name):
    x, rois = LAYOUTS[name](torch.randn(2, 40, 30, 50)), random_rois(500)
    results, before = [], torch.get_num_threads()
    try:
        for threads in (1, 2, 3, 7):
            torch.set_num_threads(threads)
            results.append(with_gradient(ops.roi_align, x, rois, 7))
    finally:
        torch.set_num_threads(before)
    assert_same(results, [results[0]] * 4, tolerance=0)


@pytest.mark.parametrize(
    ("name", "dtype", "count"),
    [("contiguous", torch.float64, 6), ("channels_last", torch.float32, 0), ("cropped", torch.bfloat16, 1)],
)
def test_opcheck(name, dtype, count):
    x, rois = LAYOUTS[name](torch.randn(2, 3, 8, 9, dtype=dtype)).requires_grad_(), random_rois(count, dtype=dtype)
    gradient = torch.randn(count, 3, 2, 4, dtype=dtype, requires_grad=True)
    torch.library.opcheck(torch.ops.boxwright.roi_align.default, (x, rois, 0.2, 2, 4, -1, True))
    arguments = gradient, rois, 0.2, [2, 8, 9], name == "channels_last", 2, False
    torch.library.opcheck(torch.ops.boxwright._roi_align_gradient.default, arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": torch.ones(3, 5, 5)}, r"shape \[N, C, H, W\], got \[3, 5, 5\]"),
        ({"input": torch.ones(2, 3, 5, 5).long()}, "to be floats.*got torch.int64 and torch.float32"),
        ({"input": torch.ones(2, 3, 5, 5).double()}, "both float64 or neither"),
        ({"input": torch.ones(2, 3, 5, 5).to_sparse()}, "input to be dense"),
        ({"boxes": torch.zeros(1, 4)}, r"shape \[K, 5\], got shape \[1, 4\]"),
        ({"boxes": [torch.zeros(1, 4), torch.zeros(1, 5)]}, r"boxes\[1\] to be a tensor of shape \[K, 4\]"),
        ({"boxes": [[0, 0, 1, 1]]}, r"boxes\[0\] to be a tensor.*got list"),
        ({"boxes": torch.zeros(1, 5, device="meta")}, "boxes to be on the CPU, got a tensor on meta"),
        ({"boxes": torch.full((1, 5), 2.0)}, r"box 0 names image 2, but the batch has 2 images \(0 to 1\)"),
        ({"boxes": torch.full((1, 5), -1.0)}, "names image -1"),
        ({"boxes": torch.full((1, 5), torch.nan)}, "names image nan"),
        ({"output_size": (1, 2, 3)}, "one number or two for output_size"),
        ({"output_size": -1}, "output_size that is not negative"),
    ],
)
def test_bad_arguments(change, message):
    arguments = {"input": torch.ones(2, 3, 5, 5), "boxes": torch.zeros(1, 5), "output_size": 2}
    with pytest.raises(boxwright.InputError, match=message):
        ops.roi_align(**arguments | change)


def test_other_devices():
    assert ops.roi_align(torch.ones(2, 3, 5, 5, device="meta"), torch.ones(4, 5, device="meta"), 2).shape == (
        4,
        3,
        2,
        2,
    )
    with (
        FakeTensorMode(),
        pytest.raises(boxwright.InputError, match="input to be on the CPU or CUDA, got a tensor on xpu"),
    ):
        ops.roi_align(torch.empty(2, 3, 5, 5, device="xpu"), torch.empty(4, 5, device="xpu"), 2)
