"""Ops that may return their very argument, which under `no_grad` then keeps its history."""

import pytest
import torch
from gradients import check_gradients

import boxwright


def test_flattening_one_axis():
    def function(x):
        with torch.no_grad():
            same = x.flatten(1)
        return same * 2

    check_gradients(function, (torch.rand(3, 4),), (torch.rand(4, 2).t(),))


def test_broadcasting_that_changes_nothing():
    def function(x, y):
        first, second = x[0], x[1]
        with torch.no_grad():
            same = torch.broadcast_tensors(first, second, y)
        return same[0] * 2 + same[1] * 3 + same[2]

    check_gradients(function, (torch.rand(2, 4), torch.rand(4)), (torch.rand(2, 4), torch.rand(1)), graphs=None)


def test_a_history_that_depends_on_strides_is_not_guessed():
    def function(x, use):
        with torch.no_grad():
            dense = x.contiguous()
            doubled = dense * 2
        return use(dense) * doubled * x

    check_gradients(lambda x: function(x, torch.Tensor.detach), (torch.rand(3, 4),))
    with pytest.raises(boxwright.UnsupportedError, match="only for some strides"):
        boxwright.compile(lambda x: function(x, torch.neg), strict=True)(torch.rand(3, 4, requires_grad=True))
