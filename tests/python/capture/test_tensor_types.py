"""A tensor's type and its Python attributes: the code sees eager's, and so does the caller."""

import pytest
import torch
from torch import nn
from torchvision import tv_tensors
from torchvision.transforms import v2

import boxwright
from support import assert_same, compilations, through_dynamo


def boxes_on(canvas, format="XYXY"):
    return tv_tensors.BoundingBoxes([[3.0, 1, 9, 12], [0, 2, 4, 6]], format=format, canvas_size=canvas)


def tagged(tensor, **attributes):
    vars(tensor).update(attributes)
    return tensor


def described(function, *args):
    """The results and the arguments afterwards, with their attributes and who shares memory with whom."""
    tensors = [*args, *function(*args)]
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    objects = list(map(id, tensors))
    return [
        (type(each), each.data, vars(each), storages.index(storage), objects.index(id(each)))
        for each, storage in zip(tensors, storages, strict=True)
    ]


USES = {
    "itself": lambda b: [b, b.to(b.dtype)],
    "kept": lambda b: [b.clone(), b.to(torch.float64), b.detach(), b.clone().detach().to(torch.float16)],
    "lost": lambda b: [b + 1, b[:], b[0], b.data, b.float(), b.double(), b.contiguous(), torch.clone(b)],
    "in place": lambda b: [b.mul_(2), b.clone().add_(1)],
    "lent its dtype": lambda b: [torch.ones(2).double().to(b)],
    "as a subclass": lambda b: [b.as_subclass(torch.Tensor), (b + 1).as_subclass(tv_tensors.Mask)],
    "asked": lambda b: [
        torch.tensor([isinstance(each, tv_tensors.TVTensor), type(each) is type(b), each.__class__ is torch.Tensor])
        for each in (b, b.clone(), b + 1, b[:])
    ],
}


@pytest.mark.parametrize("use", USES)
def test_boxes_keep_and_lose_their_type_as_in_eager_whatever_their_canvas(use):
    fast = boxwright.compile(USES[use], strict=True)
    for metadata in (((16, 24),), ((30, 20), "CXCYWH")):
        assert_same(described(fast, boxes_on(*metadata)), described(USES[use], boxes_on(*metadata)))
    assert compilations(fast) == 1


@pytest.mark.filterwarnings("ignore::boxwright.FallbackWarning")
@pytest.mark.parametrize("is_dynamo", [False, True])
def test_boxes_are_flipped_with_their_image(is_dynamo):
    def flip(image, boxes):
        return v2.functional.horizontal_flip(image), v2.functional.horizontal_flip(boxes)

    fast = torch.compile(flip, backend="boxwright") if is_dynamo else boxwright.compile(flip, strict=True)
    for canvas in ((16, 24), (16, 31)):
        arguments = tv_tensors.Image(torch.rand(3, *canvas)), boxes_on(canvas)
        assert_same(described(fast, *arguments), described(flip, *arguments))


def test_boxes_through_dynamo():
    fast = through_dynamo(lambda b: [b.clone(), b + 1])
    assert_same(described(fast, boxes_on((16, 24))), described(lambda b: [b.clone(), b + 1], boxes_on((16, 24))))


def test_boxes_that_the_code_closes_over():
    boxes = boxes_on((16, 24))

    def function(x):
        return boxes.clone(), boxes + x, tv_tensors.wrap(boxes * x, like=boxes)

    x = torch.rand(4)
    assert_same(described(boxwright.compile(function, strict=True), x), described(function, x))


def test_ops_that_are_set_to_return_the_subclass_run_in_pytorch():
    fast, boxes = boxwright.compile(lambda b: [b + 1]), boxes_on((16, 24))
    assert type(fast(boxes)[0]) is torch.Tensor
    with tv_tensors.set_return_type("TVTensor"), pytest.warns(boxwright.FallbackWarning, match="set to return"):
        assert_same(described(fast, boxes), described(lambda b: [b + 1], boxes))


@torch.no_grad()
def test_the_code_can_tell_a_parameter_from_a_tensor():
    def function(x):
        return x + isinstance(x, nn.Parameter) + 2 * (type(x) is torch.Tensor) + 4 * isinstance(x[:], nn.Parameter)

    fast = boxwright.compile(function, strict=True)
    assert [fast(x).item() for x in (torch.zeros(1), nn.Parameter(torch.zeros(1)))] == [2, 1]


@torch.no_grad()
def test_a_parameter_stays_one_through_contiguous_only_if_it_was_contiguous():
    fast = boxwright.compile(lambda x: x.sum() * isinstance(x.contiguous(), nn.Parameter), strict=True)
    assert [fast(nn.Parameter(x)).item() for x in (torch.ones(2, 2), torch.ones(2, 2).t())] == [4, 0]


def test_attributes_that_are_read_are_guarded_and_others_are_not():
    fast = boxwright.compile(lambda x: x * getattr(x, "meta", {"scale": 1})["scale"], strict=True)
    cases = {}, {"meta": {"scale": 2}}, {"meta": {"scale": 3}}, {"meta": {"scale": 3}, "path": object()}, {"frame": 7}
    assert [fast(tagged(torch.ones(1), **each)).item() for each in cases] == [1, 2, 3, 3, 1]
    assert compilations(fast) == 3


def test_attributes_that_the_call_gives_a_result():
    def function(x):
        y = x + 1
        y.rows, y.first, y.note = x.shape[0], y[0], "shifted"
        return [y]

    fast = boxwright.compile(function, strict=True)
    for x in (torch.rand(3, 2), torch.rand(5, 2)):
        assert_same(described(fast, x), described(function, x))
    (y,) = fast(x)
    assert y.first.data_ptr() == y.data_ptr()
    assert compilations(fast) == 1


def set_an_attribute(x):
    x.seen = True
    return x + 1


def append_to_an_attribute(x):
    x.history.append(1)
    return x + 1


OBSTACLES = {
    "changes the attribute 'seen'": set_an_attribute,
    "changes the attribute 'history'": append_to_an_attribute,
    "'mask' of a tensor argument": lambda x: x * x.mask,
    "__dict__": lambda x: x * len(vars(x)),
    "only for some strides": lambda x: x * len(getattr(x.contiguous(), "history", "abc")),
}


@pytest.mark.parametrize("cause", OBSTACLES)
def test_other_uses_of_attributes_run_in_pytorch(cause):
    def run(function):
        x = tagged(torch.ones(2), history=[0], mask=torch.arange(2))
        return function(x), vars(x)

    with pytest.warns(boxwright.FallbackWarning, match=cause):
        assert_same(run(boxwright.compile(OBSTACLES[cause])), run(OBSTACLES[cause]))


def test_a_saved_model_takes_boxes_but_cannot_read_their_canvas(tmp_path):
    boxes, path = boxes_on((16, 24)), tmp_path / "model.bxw"
    boxwright.export(lambda b: (b.clone(), b[:, :2]), (boxes,), path)
    plain = boxes.as_subclass(torch.Tensor)
    assert_same(list(boxwright.load(path)(plain)), [plain, plain[:, :2]])
    with pytest.raises(boxwright.UnsupportedError, match="canvas_size"):
        boxwright.export(lambda b: b / b.canvas_size[0], (boxes,), path)
