import numpy as np
import pytest
import torch
from torchvision.models.detection import generalized_rcnn, roi_heads

import boxwright
from support import assert_same, check, compilations, through_dynamo


def test_a_write_shows_in_every_view():
    def function(x):
        y = x + 1
        row, flipped = y[1], y.t()
        flipped[0] = 7
        row *= 2
        return y, row, flipped

    check(function, (torch.rand(3, 4),), (torch.rand(2, 1),))


def test_a_copy_does_not_see_later_writes():
    def function(x):
        y = x * 1
        copies = y.clone(), y.double(), y[torch.tensor([0])]
        same = y.float()
        y.zero_()
        return copies, same

    check(function, (torch.rand(3, 4),))


def test_reshaping_a_new_tensor_gives_a_view():
    def function(x):
        y = torch.zeros(x.shape)
        y.reshape(-1)[::2] = 1
        return y

    check(function, (torch.rand(3, 3),))


@pytest.mark.parametrize("transposed", [False, True])
def test_a_write_whose_effect_depends_on_strides_is_not_guessed(transposed):
    def function(x):
        y = x + 1
        y.reshape(-1).zero_()
        return y

    x = torch.rand(3, 3).t() if transposed else torch.rand(3, 3)
    with pytest.raises(boxwright.UnsupportedError, match="in-place write"):
        boxwright.compile(function, strict=True)(x)
    with pytest.warns(boxwright.FallbackWarning):
        assert_same(boxwright.compile(function)(x), function(x))


def test_a_changed_argument_is_written_back():
    def function(x, y):
        x[0] += y
        return x

    fast = boxwright.compile(function, strict=True)
    whole, y = torch.rand(6, 4), torch.rand(3)
    expected = whole.clone()
    function(expected[::2].t(), y)
    view, version = whole[::2].t(), whole._version
    assert fast(view, y) is view
    assert_same(whole, expected)
    assert whole._version > version


def test_a_changed_argument_that_overlaps_another_is_not_compiled():
    fast = boxwright.compile(lambda a, b: a.add_(1) + b, strict=True)
    x = torch.zeros(3)
    assert fast(torch.zeros(3), x).tolist() == [1, 1, 1]
    with pytest.raises(boxwright.UnsupportedError, match="shares memory"):
        fast(x, x)
    assert x.tolist() == [0, 0, 0]


def test_results_belong_to_the_caller():
    weight = torch.ones(3)
    fast = boxwright.compile(lambda x: (x + 1, x + 1, weight * 2), strict=True)
    first = fast(torch.zeros(3))
    second = fast(torch.ones(3))
    first[0].fill_(9)
    first[2].fill_(9)
    assert first[1].tolist() == [1, 1, 1]
    assert_same(second, (torch.full((3,), 2.0),) * 3)
    assert_same(fast(torch.ones(3)), second)


def test_a_view_in_place_shows_under_every_name_and_leaves_other_views_alone():
    def function(x):
        y = x + 1
        same, row = y, y[0]
        y.t_().unsqueeze_(0)
        same[0, 0] += 5
        return same, row, x[1:].t_()

    check(function, (torch.rand(3, 4),), (torch.rand(2, 5),))


@pytest.mark.parametrize("alias_of", [lambda x: x, lambda x: x.contiguous(), lambda x: x.flatten(1)])
def test_a_view_in_place_that_may_change_the_argument_is_not_compiled(alias_of):
    def function(x):
        return alias_of(x).t_() + 1, x.shape[0]

    with pytest.raises(boxwright.UnsupportedError, match=r"t_\(\) on a tensor that other code may hold"):
        boxwright.compile(function, strict=True)(torch.rand(3, 4))


WEIGHT = torch.arange(12.0).view(3, 4).clone()


def two_views(x):
    y = x + 1
    return y[0], y.t(), y


def written_after_a_reshape(x):
    y = (x + 1).reshape(-1)
    y[0] = 7
    return y[:2], y[1:]


VIEWS = {
    "columns": lambda x: [x[:, :2]],
    "all of it": lambda x: [x[:], x.view(x.shape), x.detach(), x.data, x.float()],
    "by size": lambda x: [x[x.shape[0] // 2 :], x[None].expand(2, -1, -1), x[-1]],
    "by value": lambda x: [x[: (x[:, 0] > 0).sum()]],
    "for some strides": lambda x: [x.reshape(-1), x.contiguous(), x.t().contiguous(), x.flatten()[1:]],
    "pieces": lambda x: [*x.split(2, 1), *x.unsafe_chunk(2, 1), *x.unbind(1)],
    "windows": lambda x: [x.diagonal(), x.unfold(1, 2, 1), torch.einsum("ij->ji", x), torch.einsum("ij->j", x)],
    "grids": lambda x: [*torch.meshgrid(x[0], x[:, 0], indexing="xy"), *torch.broadcast_tensors(x, x[0])],
    "a view in place": lambda x: [x.view(x.shape).t_()],
    "of a written argument": lambda x: [x[0], x.mul_(2).reshape(-1)],
    "of each other": two_views,
    "of a written reshape": written_after_a_reshape,
    "of a weight": lambda x: [WEIGHT[1], WEIGHT.t(), x + 1],
}


@pytest.mark.parametrize("name", VIEWS)
def test_results_share_memory_as_in_eager_and_strides_compile_nothing(name):
    def run(function, make):
        x = make()
        tensors = [x, WEIGHT, *function(x)]
        storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
        return tensors, [storages.index(each) for each in storages], [tensor is x for tensor in tensors]

    fast = boxwright.compile(VIEWS[name], strict=True)
    for make in (WEIGHT.clone, lambda: torch.arange(20.0).view(4, 5).t(), lambda: torch.ones(6, 8)[:, ::2]):
        assert_same(run(fast, make), run(VIEWS[name], make))
    assert compilations(fast) == 1


def test_a_write_to_a_view_of_an_argument_reaches_the_argument():
    boxes = torch.ones(3, 4)
    boxwright.compile(lambda x: x[:, :2], strict=True)(boxes).mul_(2)
    assert boxes.tolist() == [[2, 2, 1, 1]] * 3


class Cropping(generalized_rcnn.GeneralizedRCNN):
    def forward(self, images):
        boxes = images[0] + 1
        return [{"crop": images[0][1:], "boxes": boxes, "corners": boxes[:, :2]}]


@pytest.mark.parametrize("fullgraph", [False, True])
def test_views_from_a_known_detector_under_dynamo(fullgraph):
    model, image = Cropping(None, None, None, None), torch.rand(3, 4)
    (found,) = through_dynamo(lambda images: model(images), fullgraph=fullgraph)([image])
    assert found["crop"].data_ptr() == image[1].data_ptr()
    assert found["corners"].data_ptr() == found["boxes"].data_ptr()
    assert_same([found], model([image]))


def test_views_share_memory_and_history_with_gradients_on():
    def gradients(function):
        weight = WEIGHT.clone().requires_grad_()
        x = weight * 2
        row, transposed, whole, column = function(x)
        row.mul_(3)
        column.mul_(5)
        return whole, x, torch.autograd.grad(transposed.square().sum() + x.sum(), weight)

    def function(x):
        return *two_views(x), x[:, 0]

    assert_same(gradients(boxwright.compile(function, strict=True)), gradients(function))


@pytest.mark.parametrize("length", [0, 5, 1 << 19])
def test_results_can_be_resized(length):
    fast, x = boxwright.compile(lambda x: (x + 1, x > 0), strict=True), torch.rand(length)
    first, second = fast(x)
    assert torch.equal(first.resize_(2 * length + 1)[:length], x + 1)
    assert torch.gt(torch.ones(length + 9), 0, out=second.resize_(0)).all()


def test_pasted_masks_are_zero_around_the_box_in_memory_that_was_used_before():
    def paste(masks, boxes):
        return roi_heads.paste_masks_in_image(masks, boxes, (1000, 1000))

    arguments = torch.rand(4, 1, 8, 8), torch.tensor([[10.0, 20, 50, 60]] * 4)
    fast = boxwright.compile(paste, strict=True)
    expected = paste(*arguments)
    for _ in range(3):
        found = fast(*arguments)
        assert_same(found, expected)
        found.fill_(1)
        del found


def write_to_a_new_array(x):
    return torch.from_numpy(np.zeros(3, np.float32)).add_(x) * 1


def reuse_an_array(x):
    array = np.ones(3, np.float32)
    first = x * torch.from_numpy(array)
    array[:] = 2
    return first + torch.from_numpy(array)


@pytest.mark.parametrize("function", [write_to_a_new_array, reuse_an_array])
def test_memory_that_numpy_and_pytorch_both_work_on_is_not_compiled(function):
    fast, x = boxwright.compile(function), torch.rand(3)
    with pytest.warns(boxwright.FallbackWarning, match="NumPy array"):
        assert_same([fast(x), fast(x)], [function(x)] * 2)
