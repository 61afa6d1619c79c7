"""However a size gets into a tensor, the program serves every size."""

import numpy as np
import pytest
import torch

import boxwright
from support import assert_same, check

CALLS = (torch.rand(3, 4),), (torch.rand(7, 2),), (torch.rand(1, 0),)


def written(x):
    sizes = torch.zeros(2, 2, dtype=torch.int64)
    sizes[0, 1], sizes[1] = x.shape
    return sizes


WAYS = {
    "_shape_as_tensor": lambda x: torch._shape_as_tensor(x),
    "_shape_as_tensor of a number": lambda x: torch._shape_as_tensor(x.sum()),
    "Tensor": lambda x: torch.Tensor([x.shape[0], x.shape[1] / 3, 2]),
    "Tensor of tensors": lambda x: torch.Tensor([x.sum(), len(x)]),
    "Tensor of a shape": lambda x: torch.Tensor(x.shape).fill_(1),
    "LongTensor": lambda x: torch.LongTensor([list(x.shape), [1, 2]]),
    "DoubleTensor of sizes": lambda x: torch.DoubleTensor(x.shape[1], 2).zero_(),
    "BoolTensor": lambda x: torch.BoolTensor([x.shape[0] > 3]),
    "IntTensor of numbers": lambda x: torch.IntTensor([1, 2]) * len(x),
    "new": lambda x: x.new([x.shape[1], 1]),
    "new of a shape": lambda x: x.new(x.shape).zero_(),
    "new of sizes": lambda x: x.new(2, len(x)).zero_(),
    "new_tensor": lambda x: x.new_tensor(data=x.shape),
    "tensor": lambda x: torch.tensor(data=[x.shape[0], np.float64(0.1)]),
    "as_tensor": lambda x: torch.as_tensor(x.shape, dtype=torch.int32),
    "asarray": lambda x: torch.asarray(x.shape[::-1], dtype=torch.float32),
    "scalar_tensor": lambda x: torch.scalar_tensor(x.numel()),
    "written": written,
}


def test_a_size_that_is_read_back_is_known_to_be_that_size():
    def levels(x):
        shapes = torch.cat([torch.as_tensor([x.shape]), written(x)[:1] + torch.tensor([2, 0])])
        starts = torch.cat([shapes.new_zeros(1), shapes.prod(1).cumsum(0)])
        flat = torch.cat([x.flatten(), x.new_ones(2 * len(x))])
        pieces = [flat[starts[at] :][: h * w].view(h, w) for at, (h, w) in enumerate(shapes.tolist())]
        return pieces[0] + x, pieces[1] * x[:, :1].sum(1), (shapes.t()[0].sum() * 3 // 2).item()

    check(levels, *CALLS)
    graph = boxwright.explain(levels, CALLS[0]).ir("capture")
    assert "item(" not in graph
    assert "guard(" not in graph


def test_integers_that_wrap_in_a_tensor():
    check(lambda x: (torch.tensor([len(x), 3]) * 2**30 * 2**30 * 2**30 + 1)[0].item(), *CALLS)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_compiled_and_saved(way, tmp_path):
    check(way, *CALLS)
    boxwright.export(way, CALLS[0], tmp_path / "model.bxw")
    loaded = boxwright.load(tmp_path / "model.bxw")
    for args in CALLS:
        assert_same(loaded(*args), way(*args))
