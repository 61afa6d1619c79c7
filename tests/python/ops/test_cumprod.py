"""cumprod has a kernel, a gradient and a formula. Files, GPUs and the reference take the formula."""

import pytest
import torch
from gradients import check_gradients

import boxwright

SHAPES = [(3, 5, 4), (1, 1, 1), (0, 4, 2), (2, 0, 3), (2, 700, 70)]


def along_each_axis(x):
    return x.cumprod(0), x.cumprod(1), x.cumprod(-1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64, torch.int8])
def test_the_kernel_gives_eagers_bits(dtype):
    fast = boxwright.compile(along_each_axis, strict=True)
    for shape in SHAPES:
        x = (1 + torch.randn(shape) / 9).to(dtype) if dtype.is_floating_point else torch.randint(-9, 9, shape).to(dtype)
        torch.testing.assert_close(fast(x), along_each_axis(x), atol=0, rtol=0)


def test_a_long_axis_is_one_step_of_linear_size():
    x = 1 + torch.randn(1_000_000) / 1000  # The formula would multiply 10^12 factors.
    assert torch.equal(boxwright.compile(lambda x: x.cumprod(0), strict=True)(x), x.cumprod(0))


def test_gradients_before_at_and_after_zeros():
    x = 1 + torch.randn(4, 6, 5) / 3
    check_gradients(along_each_axis, (x,), (x * (torch.rand_like(x) < 0.7),), (x * 0,), (x[:0],))


def test_a_file_holds_the_formula(tmp_path):
    x = torch.randn(3, 5, 4)
    boxwright.export(along_each_axis, (x,), tmp_path / "products.bxw")
    assert b"= reduce_prod(" in (tmp_path / "products.bxw").read_bytes()
    torch.testing.assert_close(tuple(boxwright.load(tmp_path / "products.bxw")(x)), along_each_axis(x))
