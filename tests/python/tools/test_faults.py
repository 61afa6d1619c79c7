"""The planted faults bite, and only while they are planted."""

import pytest
import torch

import boxwright
import faults
from support import assert_same, small_network

IMAGE = torch.randn(1, 3, 9, 9)


def compiled_result(model):
    with torch.no_grad():
        return boxwright.compile(model, strict=True)(IMAGE)


@pytest.mark.parametrize(
    "fault",
    [
        faults.wrong_kernel("conv", r"float32\[48, 3, 3, 3\]"),
        faults.bad_rewrite("fuse_epilogues", r"clamp=\[0.0", "clamp=[0.5"),
    ],
)
def test_a_wrong_result_ends_with_its_fault(fault):
    model = small_network()
    expected = model(IMAGE).detach()
    with fault:
        assert (compiled_result(model) - expected).abs().max() > 0.01
    assert_same(compiled_result(model), expected)


@pytest.mark.parametrize("fault", [faults.wrong_kernel("conv", act=faults.throw), faults.failing_pass("fold_norms")])
def test_an_exception_is_an_internal_error(fault):
    with fault, pytest.raises(boxwright.InternalError, match="a planted fault"):
        compiled_result(small_network())


def test_a_fault_changes_no_step_of_the_program():
    chain = torch.nn.Sequential(torch.nn.Tanh(), *(torch.nn.Conv2d(3, 3, 1) for _ in range(3))).eval()
    kernels = boxwright.explain(chain, (IMAGE,)).programs[0].forward.kernels
    assert [kernel.name for kernel in kernels].count("conv") == 1
    seen = []
    with faults.wrong_kernel("conv", act=lambda result: seen.append(result.shape)):
        assert boxwright.explain(chain, (IMAGE,)).programs[0].forward.kernels == kernels
    assert set(seen) == {(1, 9, 9, 3)}
    assert len(seen) == 2 * 3  # explain runs the model, and then its program.
