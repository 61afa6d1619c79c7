"""The gradients of PyTorch's own samples and of our cases, against eager autograd."""

import opinfo
import pytest
import torch
from aten_cases import CASES
from gradients import check_gradients
from test_opinfo import ALL_REFUSED, IN_PLACE, NAMES, assert_accounted_for, dtypes_of, run

DIFFERENTIABLE = [
    name
    for name in NAMES
    if opinfo.OPINFOS[name].supports_autograd and torch.float32 in opinfo.OPINFOS[name].supported_backward_dtypes("cpu")
]
# One for each kind of derivative. The rest are in the full suite.
QUICK = """
    __getitem__ addmm amax atan2 cat clamp cumprod cumsum div.no_rounding_mode einsum gather index_fill index_put
    log_softmax logsumexp max.reduction_with_dim median nn.functional.adaptive_avg_pool2d nn.functional.avg_pool2d
    nn.functional.binary_cross_entropy_with_logits nn.functional.conv_transpose1d nn.functional.embedding
    nn.functional.interpolate.bilinear nn.functional.layer_norm nn.functional.pad.reflect pow prod remainder
    scatter_reduce.amax slice_scatter softmax std topk unfold where
"""


def with_dtypes(names, quick=()):
    return [
        pytest.param(
            name,
            dtype,
            id=f"{name}-{str(dtype)[6:]}",
            marks=[] if name in quick and dtype == torch.float32 else [pytest.mark.full],
        )
        for name in names
        for dtype in (torch.float32, torch.float64)
    ]


def test_the_quick_ops_exist():
    assert set(QUICK.split()) <= set(DIFFERENTIABLE)


@pytest.mark.parametrize(("name", "dtype"), with_dtypes(DIFFERENTIABLE, QUICK.split()))
def test_samples(name, dtype):
    outcome = run(name, dtype, gradients=True)
    assert_accounted_for(outcome)
    assert bool(outcome.agreed) == (name not in ALL_REFUSED)


# Eager refuses to differentiate these in place, which leaves nothing to compare with.
ONLY_OUT_OF_PLACE = ("acosh", "asinh", "atanh")


@pytest.mark.full
@pytest.mark.parametrize(
    "name", [name for name in IN_PLACE if name in DIFFERENTIABLE and name not in ONLY_OUT_OF_PLACE]
)
def test_samples_in_place(name):
    outcome = run(name, dtypes_of(name)[0], in_place=True, gradients=True)
    assert_accounted_for(outcome)
    assert bool(outcome.agreed) == (name not in ALL_REFUSED)


# Eager cannot differentiate all of these.
WITHOUT_DERIVATIVES = ("scalars", "out=")


@pytest.mark.parametrize("name", [name for name in CASES if name not in WITHOUT_DERIVATIVES])
def test_cases(name):
    function, shapes = CASES[name]
    check_gradients(function, *((torch.randn(shape),) for shape in shapes), tolerance=2e-4)
