"""Sizes held in tensors, and data that the model's code turns into Python numbers."""

import functools
import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import boxwright
from support import assert_same, check, compilations


def pad_to_multiple(image, margin):
    size = torch.as_tensor(image.shape[-2:])
    extra = (size + 31) // 32 * 32 - size + margin
    return F.pad(image, [0, extra[1], 0, extra[0]], value=-1.0)


def test_padding_amounts_may_be_tensors():
    cases = [(427, 640, 0), (333, 500, 0), (64, 96, 0), (64, 96, -5), (33, 1, 2), (32, 32, -32)]
    fast = check(pad_to_multiple, *((torch.rand(3, h, w), torch.tensor(margin)) for h, w, margin in cases))
    assert fast(torch.rand(3, 427, 640), torch.tensor(0)).shape == (3, 448, 640)
    assert compilations(fast) == 1


TAKES_A_SIZE = {
    "pad": lambda x, n: F.pad(x, (n, 1, 0, n)),
    "pad by name": lambda x, n: F.pad(x, pad=(1, n, n, 0), mode="replicate"),
    "zeros": lambda x, n: torch.zeros(n, 2),
    "zeros of a list": lambda x, n: torch.zeros([2, n]),
    "new_full": lambda x, n: x.new_full([n, n], 2.0),
    "arange": lambda x, n: torch.arange(n),
    "arange with a start": lambda x, n: torch.arange(1, n + 4, 2),
    "linspace": lambda x, n: torch.linspace(0, 1, n),
    "eye": lambda x, n: torch.eye(n),
    "reshape": lambda x, n: x.reshape(n, -1),
    "view": lambda x, n: x.clone().view(-1, n),
    "unflatten": lambda x, n: x.unflatten(3, (n, -1)),
    "expand": lambda x, n: x[None].expand(n, -1, -1, -1, -1),
    "repeat": lambda x, n: x.repeat(1, n, 1, 1),
    "narrow": lambda x, n: x.narrow(2, n, n),
    "select": lambda x, n: x.select(2, n),
    "split": lambda x, n: x.split([n, 12 - n], 2),
    "topk": lambda x, n: x.topk(n).values,
    "roll": lambda x, n: x.roll((n, n), (2, 3)),
    "interpolate": lambda x, n: F.interpolate(x, size=(n, n + 1), mode="bilinear"),
    "interpolate to a square": lambda x, n: F.interpolate(x, size=n),
    "adaptive_avg_pool2d": lambda x, n: F.adaptive_avg_pool2d(x, (n, n)),
}


@pytest.mark.parametrize("name", TAKES_A_SIZE)
def test_a_tensor_that_stands_for_a_size_stays_symbolic(name):
    x = torch.rand(1, 2, 12, 12)
    check(TAKES_A_SIZE[name], *((x, torch.tensor(n)) for n in (2, 3, 6, 4)))


def ten_boxes(seed):
    generator = torch.Generator().manual_seed(seed)
    corners = 20 * torch.rand(10, 2, generator=generator)
    return torch.cat([corners, corners + 2 + 20 * torch.rand(10, 2, generator=generator)], 1)


def crops(image, boxes):
    results = []
    for box in boxes:
        width, height = int(box[2] - box[0]), max(int(box[3] - box[1]), 1)
        left, top = map(int, box[:2])
        crop = image[None, :, top : top + height, left : left + width]
        results.append(F.interpolate(crop, size=(2 * height, math.ceil(box[2] / 2)), mode="bilinear") / float(width))
    return results


def test_box_widths_taken_with_int_compile_once():
    check(crops, *((torch.rand(3, 50 + seed, 60), ten_boxes(seed)) for seed in range(5)))


def test_one_box_at_a_time_compiles_once():
    image = torch.rand(3, 50, 60)
    check(crops, *((image, box[None]) for box in ten_boxes(0)))


class Rows:
    def __init__(self, tensor):
        self.tensor = tensor

    def __len__(self):
        return self.tensor.shape[0]


def nested(x):
    def inner():
        return [int(x[i] if i else -x[0]) for i in range(2)]

    return inner()


STAYS_SYMBOLIC = {
    "int": lambda x: (int(x[0]), int(x[1].item()), int(x.shape[0] / 3), int(x.long()[0])),
    "float": lambda x: (float(x[0]), float(x.shape[0]), float(x.long()[1])),
    "bool": lambda x: (int(x[0] > 0), float(x[1] > 0), int(x.shape[0] > 3)),
    "rounding": lambda x: (round(float(x[0])), math.floor(float(x[0])), math.ceil(x[1].item()), math.floor(x[1])),
    "arithmetic": lambda x: (int(x[0]) // 2, int(x[0]) % 3, float(x[0]) // 2, float(x[0]) ** 2, abs(int(x[1])) / 4),
    "conditional argument": lambda x: int(x[0] if x.dim() == 1 else x[1]),
    "nested code": nested,
    "len": lambda x: torch.ones(len(Rows(x[x > 0]))),
    "type": lambda x: (type(int(x[0])) is int, type(float(x[0])) is float, isinstance(int(x[0]), int)),
    "the name alone": lambda x: (x.to(dtype=int), torch.zeros(1, dtype=float), isinstance(3, (int, float))),
    "other arguments": lambda x: x * (int("11", 2) + int("11", base=3) + float("2.5") + int.from_bytes(b"a", "big")),
}
VALUES = ([2.5, 3.5], [-7.75, -0.25, 1.0], [0.0, 9.0, 1.0, 4.0], [3.5, -2.0, 0.0, 0.0, 8.0])


@pytest.mark.parametrize("name", STAYS_SYMBOLIC)
def test_one_program_serves_every_value(name):
    check(STAYS_SYMBOLIC[name], *((torch.tensor(values),) for values in VALUES))


def matched(x):
    match int(x[0]):
        case int():
            return x
    return -x


def caught(x):
    try:
        return x * (6 / int(x[0]))
    except ZeroDivisionError:
        return x


NEEDS_THE_VALUE = {
    "hash": lambda x: x * {2: 5, -7: 6}.get(int(x[0]), 7),
    "str": lambda x: x * len(str(int(x[0]) + 1)),
    "format": lambda x: f"{int(x[0]):03d} {float(x[1]):.1f} {int(x[0]) > 0}",
    "list index": lambda x: x * list(range(10))[int(x[0])],
    "range": lambda x: [x + i for i in range(int(x[0]))],
    "numpy": lambda x: x * torch.from_numpy(np.sqrt(np.array([abs(int(x[0]))], dtype=np.float32))),
    "numpy objects": lambda x: x * np.sqrt(abs(int(x[0]))),
    "json": lambda x: json.dumps([int(x[0]), float(x[1])]),
    "bits": lambda x: x * (int(x[0]) & 5),
    "float remainder": lambda x: float(x[0]) % 2,
    "fractional divisor": lambda x: float(x[1]) // 0.1,
    "text of a shape": lambda x: str(torch.zeros(abs(int(x[0]))).shape[0]),
    "huge": lambda x: int(x[0] * 1e30) % 1000,
    "match": matched,
    "caught division": caught,
}


@pytest.mark.parametrize("name", NEEDS_THE_VALUE)
def test_where_an_expression_cannot_serve_the_value_is_taken(name):
    function = NEEDS_THE_VALUE[name]
    fast = boxwright.compile(function, strict=True)
    for values in VALUES:
        assert_same(fast(torch.tensor(values)), function(torch.tensor(values)))


def test_int_of_nan_is_an_input_error():
    fast = check(lambda x: x * int(x[0]), (torch.ones(2),))
    with pytest.raises(ValueError, match="NaN"):
        fast(torch.full((2,), math.nan))


def width(x):
    return int(x[0])


@functools.cache
def width_elsewhere():
    """A cached function runs for real, in the middle of the capture."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: width(torch.tensor([3.5]))).result()


def test_a_function_that_is_being_captured_is_itself_elsewhere():
    check(lambda x: (width(x), width_elsewhere()), (torch.tensor([2.5]),), (torch.tensor([7.5]),))
    assert width_elsewhere() == 3


def test_a_comparison_of_sizes_is_true_or_false_itself():
    def function(x):
        is_long = x.shape[0] > 3
        return x + (is_long is True) + 2 * (is_long is not False) + 4 * (is_long is (x.shape[0] > 5))

    fast = boxwright.compile(function, strict=True)
    for length in (4, 2, 8):
        assert torch.equal(fast(torch.zeros(length)), function(torch.zeros(length)))
