"""Each rule of the importer against eager. One program must serve every size, 0 and 1 among them."""

import math

import pytest
import torch
import torch.nn.functional as F
from aten_cases import CASES
from torch.utils._pytree import tree_leaves

import boxwright
from support import assert_same, check, compilations

SPECIAL = torch.tensor([[0.0, -0.0, math.nan, math.inf, -math.inf, 0.5, -0.5, 1.5, 2.5, 88.0, -104.0, 1e-30]])

UNARY = (
    "exp expm1 exp2 log log2 log10 log1p sqrt rsqrt reciprocal sin cos tanh erf sigmoid floor ceil round trunc neg abs "
    "sign sgn square isnan isinf isfinite nan_to_num logical_not relu"
)
ACTIVATIONS = "relu6 hardtanh hardsigmoid hardswish leaky_relu elu softplus"
SMOOTH_ACTIVATIONS = "silu mish gelu"
BINARY = (
    "add sub rsub mul div true_divide floor_divide remainder fmod atan2 minimum maximum max min eq ne lt le gt ge "
    "logical_and logical_or logical_xor"
)
DTYPES = [torch.float32, torch.float64, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", CASES)
def test_one_program_serves_every_size(name):
    function, shapes = CASES[name]
    check(function, *((torch.randn(shape),) for shape in shapes), tolerance=1e-4)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", CASES)
@torch.no_grad()
def test_the_checks_on_a_file_refuse_no_size_that_eager_takes(name, tmp_path):
    """Only a graph from a file is run with a requirement for all that its kernels take for granted."""
    function, shapes = CASES[name]
    # For a tiny input these give fewer results, or have an empty weight.
    options = {"assume_example": name in ("pieces", "copies of pieces", "computed weight")}
    boxwright.export(lambda x: tree_leaves(function(x)), (torch.randn(shapes[0]),), tmp_path / "case.bxw", **options)
    loaded = boxwright.load(tmp_path / "case.bxw", threads=1)
    for x in map(torch.randn, shapes):
        assert_same(list(loaded(x)), tree_leaves(function(x)), tolerance=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", [*UNARY.split(), *ACTIVATIONS.split(), *SMOOTH_ACTIVATIONS.split()])
def test_unary(name, dtype):
    function = getattr(torch if name in UNARY.split() else F, name)
    # ATen's own vector and scalar code disagree about the smooth activations at infinity.
    special = SPECIAL.nan_to_num(math.nan, 9, -9) if name in SMOOTH_ACTIVATIONS.split() else SPECIAL
    check(lambda x: function(x), (torch.randn(9, 31, dtype=dtype) * 3,), (special.to(dtype),))


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_with_broadcasting(name):
    function = getattr(torch, name)
    check(
        lambda a, b: function(a, b[:, None]), (torch.randn(5, 9), torch.randn(5)), (torch.randn(1, 40), torch.randn(1))
    )


@pytest.mark.parametrize("first", DTYPES)
def test_promotion(first):
    def mix(a, others):
        return [(a + b, a * b[0], a < b, a / b) for b in others], a + 2, a * 1.5, a + True, a.sum(), a.sqrt()

    values = torch.tensor([1, 3, 100, 127])
    check(mix, (values.to(first), [values.flip(0).to(dtype) for dtype in DTYPES]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_nearest_resizing_by_a_factor_that_rounds_to_a_whole_ratio(rank, dtype):
    """Eager ignores such a factor for a small image, but not for a large one, a line or a volume."""
    images = [(torch.rand(1, 2, side, *[5] * (rank - 1), dtype=dtype),) for side in (4, 140)]
    check(lambda x: [F.interpolate(x, scale_factor=factor) for factor in (1.003, 2.05)], *images)


def test_broadcasting_a_size_of_one_is_a_second_program():
    check(
        torch.add,
        (torch.rand(3), torch.rand(3)),
        (torch.rand(1), torch.rand(4)),
        (torch.rand(5), torch.rand(5)),
        graphs=2,
    )


@pytest.mark.parametrize("counts", [(1, 4, 0), (4, 1, 0)])
def test_a_slice_of_one_column_stretches_to_any_count_in_one_program(counts):
    def function(x, y):
        return x[:, :1] + y, y * x[:, 1:2], x[:, -1:] - y, y / x[:, -2:-1]

    fast = boxwright.compile(function, strict=True)
    for count in counts:
        args = torch.randn(5, 3), torch.randn(count)
        assert_same(fast(*args), function(*args))
    assert compilations(fast) == 1
    args = torch.randn(5, 0), torch.randn(1)
    assert_same(fast(*args), function(*args))


def test_slices_with_any_ends_follow_python_at_every_size():
    ends = [None, -(2**63), -5, -2, -1, 0, 1, 2, 5, 2**63 - 1]

    def function(x):
        return [x[start:end:step] + 1 for start in ends for end in ends for step in (1, 2)]

    fast = boxwright.compile(function, strict=True)
    for size in (7, 0, 1, 2, 3, 5):
        x = torch.randn(size)
        assert_same(fast(x), function(x))
    assert compilations(fast) == 1


def test_sizes_that_depend_on_data_may_broadcast():
    check(lambda x: x[x > 2] + x[x < 0], (torch.tensor([3.0, -1, -2]),), graphs=2)


def test_an_error_that_follows_from_a_wrong_presumption_is_not_the_users():
    weight = torch.randn(3, 2)
    check(lambda x: F.linear(x[0].masked_select(x[0] > 0) + x, weight), (torch.ones(2),))


def test_float_size_arithmetic_is_replayed():
    fast = check(
        lambda x: torch.zeros(math.floor(x.shape[0] * (800 / x.shape[0]))), *((torch.rand(n),) for n in (300, 305))
    )
    assert fast(torch.rand(305)).shape == (799,)


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        (lambda x: torch.ops.aten._assert_scalar(x.shape[0] < 3, "too many rows"), "too many rows"),
        (lambda x: torch._assert_async(x.sum() < 3, "too much"), "too much"),
        (lambda x: torch.sym_constrain_range(x.sum().long().item(), max=2), "at most 2, got 4"),
        (lambda x: F.binary_cross_entropy(x.sum() / 3, x[0]), "between 0 and 1"),
    ],
)
def test_a_claim_is_checked_in_every_call_though_nothing_uses_it(claim, message):
    fast = check(lambda x: (claim(x), x + 1)[1], (torch.ones(2),))
    with pytest.raises(boxwright.InputError, match=message):
        fast(torch.ones(4))


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_padding_takes_an_empty_batch_but_needs_channels(mode):
    fast = check(lambda x: F.pad(x, (1, 1), mode), (torch.rand(2, 3, 4),), (torch.rand(0, 3, 4),))
    with pytest.raises(boxwright.InputError, match="no channels"):
        fast(torch.rand(2, 0, 4))


@pytest.mark.parametrize("name", ["sym_stride", "stride", "sym_storage_offset", "storage_offset", "is_contiguous"])
def test_no_op_tells_the_strides_of_a_traced_tensor(name):
    op = getattr(torch.ops.aten, name)
    for function in (lambda x: op(x), lambda x: op.default(x)):
        with pytest.raises(boxwright.UnsupportedError, match="strides"):
            boxwright.compile(function, strict=True)(torch.ones(3, 4)[1:])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32])
@pytest.mark.parametrize("bounds", [(-1, 1), (-300, None), (None, 300), (300, None), (None, -1), (2, 2**40)])
def test_clamp_with_bounds_that_the_dtype_cannot_hold(dtype, bounds):
    fast, x = boxwright.compile(lambda x: x.clamp(*bounds), strict=True), torch.tensor([0, 5, 100], dtype=dtype)
    try:
        expected = x.clamp(*bounds)
    except RuntimeError:
        with pytest.raises(boxwright.InputError):
            fast(x)
    else:
        assert torch.equal(fast(x), expected)
