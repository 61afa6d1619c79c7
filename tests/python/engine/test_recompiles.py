"""A compiled model remembers why it compiled again, and says what to do about a bug of its own."""

import pytest
import torch
from torch import nn

import boxwright
import faults
from support import assert_same, small_network


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = 2

    def forward(self, x, extra=None, mode="add"):
        if x.shape[0] > 4:
            x = x[:4]
        return x * self.gain + (mode == "add") + self.training


def recompiles(fast):
    return list(fast._boxwright_engine.runtime.recompiles)


def under_autocast(fast):
    with torch.autocast("cpu", torch.bfloat16):
        fast(torch.ones(2))


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        (lambda f: f(torch.ones(2, 2)), "was a Tensor of torch.float32 with 1 axes, and is a Tensor of"),
        (lambda f: f(torch.ones(2).double()), "is a Tensor of torch.float64"),
        (lambda f: f(torch.ones(2), 3), "args was a tuple of 1, and is a tuple of 2"),
        (lambda f: f(torch.ones(2), mode="sub"), "kwargs was a dict with nothing, and is a dict with ['mode']"),
        (lambda f: f(torch.ones(2, requires_grad=True)), "gradients are wanted now"),
        (lambda f: (setattr(f, "gain", 3), f(torch.ones(2))), "the model's state changed ('gain')"),
        (lambda f: f.eval()(torch.ones(2)), "the model's state changed ('training')"),
        (under_autocast, "autocast was False, and is torch.bfloat16"),
    ],
)
def test_each_kind_of_change_is_named(second, reason):
    fast = boxwright.compile(Gate(), strict=True)
    fast(torch.ones(2))
    fast(torch.ones(3))
    assert not recompiles(fast)
    second(fast)
    (recompile,) = recompiles(fast)
    assert reason in recompile.reason
    assert ";" not in recompile.reason


def test_a_changed_constant_is_named_with_its_place():
    fast = boxwright.compile(Gate(), strict=True)
    fast(torch.ones(2), {"sizes": [1, 2]})
    fast(torch.ones(2), {"sizes": [1, 5]})
    assert [each.reason for each in recompiles(fast)] == ["args[1]['sizes'][1] was 2, and is 5"]


def test_a_failed_guard_gives_its_line_and_the_call():
    fast = boxwright.compile(Gate(), strict=True)
    fast(torch.ones(2))
    fast(torch.ones(9))
    (recompile,) = recompiles(fast)
    assert recompile.origin == f"test_recompiles.py:{Gate.forward.__code__.co_firstlineno + 1}"
    assert recompile.arguments == "x: float32[9]"


@pytest.mark.parametrize(
    "compile_with",
    [boxwright.compile, lambda model: torch.compile(model, backend="boxwright")],
    ids=["compile", "torch.compile"],
)
def test_an_internal_error_that_becomes_a_fallback_names_minify(compile_with):
    model, image = small_network(), torch.randn(1, 3, 8, 8)
    with torch.no_grad(), faults.failing_pass("fold_norms", "conv"):
        with pytest.warns(boxwright.FallbackWarning, match=r"(?s)pass fold_norms: a planted.*`boxwright minify MODEL`"):
            assert_same(compile_with(model)(image), model(image))
        with pytest.raises(boxwright.InternalError, match="`boxwright minify MODEL`"):
            boxwright.compile(model, strict=True)(image)
