"""Gradients at ties, kinks, singular points and large values, which random samples miss."""

import math

import pytest
import torch
import torch.nn.functional as F
from gradients import check_gradients

import boxwright
from boxwright._torch import clamps
from support import assert_same

aten = torch.ops.aten
INF, NAN = math.inf, math.nan
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"])

POINTS = [0.0, -0.0, 0.25, 0.5, -0.5, 0.75, 1, -1, 2, 3, -3, 6, 20, -20, 80, -80, 100, -100, 1000, -1000]
TORCH_NAMES = """
    abs acos acosh asin asinh atan atanh ceil cosh erf exp exp2 expm1 floor frac log log10 log1p log2 logit reciprocal
    relu round rsqrt sgn sigmoid sign sinc sinh sqrt square tanh trunc
"""
FUNCTIONAL_NAMES = """
    celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu6 rrelu selu silu softplus
    softshrink softsign tanhshrink
"""
UNARY = {
    **{name: getattr(torch, name) for name in TORCH_NAMES.split()},
    **{name: getattr(F, name) for name in FUNCTIONAL_NAMES.split()},
    **{f"power {exponent}": lambda x, e=exponent: x**e for exponent in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.5, 4)},
    "gelu tanh": lambda x: F.gelu(x, approximate="tanh"),
    "steep softplus": lambda x: F.softplus(x, 4, 2),
    "threshold": lambda x: F.threshold(x, 0.5, 7),
    "logit eps": lambda x: x.logit(0.25),
    "clamp": lambda x: x.clamp(-1, 2),
    "clamp to a point": lambda x: x.clamp(1, 1),
    "clamp crossed": lambda x: x.clamp(2, 1),
    "clamp min": lambda x: x.clamp(min=0),
    "clamp_max": lambda x: x.clamp_max(1),
    "zero to a power": lambda x: 0**x,
    "nan_to_num": lambda x: x.log().nan_to_num(),
    "through integers": lambda x: x.int().float() * x,
    "like": lambda x: (torch.ones_like(x), x.new_zeros(2), torch.linspace(x[0], x[1], 3), x * 2),
    "zeroed": lambda x: x.clone().zero_(),
    "filled": lambda x: x.clone().fill_(2),
    "detached": lambda x: x.detach() * x,
}

PAIR_POINTS = [0.0, 0.5, 1, -1, 2, 100, -100]
BINARY = {
    **{
        name: getattr(torch, name)
        for name in ("atan2", "copysign", "fmax", "fmin", "fmod", "hypot", "logaddexp", "maximum", "minimum", "xlogy")
    },
    "remainder": torch.remainder,
    "pow": lambda x, y: x ** y.clamp(-3, 3),
    "floor division": lambda x, y: x.div(y, rounding_mode="floor"),
    "clamp min": lambda x, y: x.clamp(min=y),
    "clamp_max": torch.clamp_max,
    "clamp both": lambda x, y: [x.clamp(y, high) for high in (y * 1, y + 1, y - 1, y * 0 + 1)],
    "lerp": lambda x, y: x.lerp(x * 3, y),
    "prelu": lambda x, y: F.prelu(x[None], y),
    "l1": lambda x, y: F.smooth_l1_loss(x, y, beta=0.0),
    "smooth_l1": lambda x, y: F.smooth_l1_loss(x, y, reduction="none", beta=0.5),
    "huber": lambda x, y: F.huber_loss(x, y, reduction="none"),
    "cross entropy": lambda x, y: F.binary_cross_entropy(x.abs() % 1.5 % 1.25, y.abs() % 1.5 % 1.25, reduction="none"),
    "logits": lambda x, y: F.binary_cross_entropy_with_logits(x, y, reduction="none"),
    "weighted logits": lambda x, y: F.binary_cross_entropy_with_logits(x, y, pos_weight=x.new_full((1,), 3)),
    "addmm without its addend": lambda x, y: torch.addmm(x, y[:, None], y[None] / 100, beta=0),
}

ROWS = [[1, 1, 1, 1], [0, 0, 0, 0], [2, -2, 2, -2], [0, 3, 0, 1], [1, 0, 2, 3], [1, 1, 1, 1]]
INDEX = torch.tensor([[0, 0, 0, 2]] * 6)
ON_TIES = {
    "max": lambda x: (x.max(), x.min(), x.max(1), x.min(0, keepdim=True)),
    "amax": lambda x: (x.amax(1), x.amin((0, 1))),
    "median": lambda x: x.median(),
    "sort": lambda x: x.sort(stable=True),
    "running extremes": lambda x: (x.cummax(1), x.cummin(0)),
    "products": lambda x: (x.prod(1), x.prod(), x.cumprod(1)),
    "spread": lambda x: (x.std(1), x.var(1), torch.std_mean(x, 1)),
    **{f"norm {p}": lambda x, p=p: x.norm(p, dim=1) for p in (0.5, 1, 1.5, 2, 3, INF, -INF)},
    **{f"cdist {p}": lambda x, p=p: (torch.cdist(x, x, p), F.pdist(x, p)) for p in (0, 0.5, 1, 2, 3, INF)},
    "dist": lambda x: x[0].dist(x[5]),
    "normalize": lambda x: F.normalize(x, eps=0.5),
    "cosine": lambda x: F.cosine_similarity(x, x.flip(0), eps=0.5),
    "max_pool": lambda x: (F.max_pool2d(x[None], 3, 1, 1), F.max_pool1d(x, 2), F.max_pool3d(x[None, None], (1, 2, 2))),
    "adaptive_max_pool": lambda x: (F.adaptive_max_pool2d(x[None], 1), F.adaptive_max_pool2d(x[None], (4, 3), True)),
    **{
        f"scatter {how} {keep}": lambda x, how=how, keep=keep: x.scatter_reduce(
            1, INDEX, x.flip(1), how, include_self=keep
        )
        for how in ("amax", "amin", "mean")
        for keep in (False, True)
    },
    "repeated writes": lambda x: (x.scatter(1, INDEX, x[:, :1].expand(-1, 4)), x.index_fill(1, INDEX[0], x[2, 0])),
    "embedding": lambda x: [F.embedding(INDEX, x, padding, scale_grad_by_freq=True) for padding in (None, 2, -6)],
    "ignored classes": lambda x: (F.cross_entropy(x, INDEX[:, 0], ignore_index=0), x.sum()),
    "statistics": lambda x: aten.native_layer_norm(x, [4], None, None, 0.1),
}

MASKED_ROWS = [[1, -INF, 2, -INF], [-INF, -INF, 0, -INF], [500, 500, -500, 0]]
ON_MASKED_ROWS = {
    "softmax": lambda x: x.softmax(1),
    "log_softmax": lambda x: x.log_softmax(1),
    "logsumexp": lambda x: x.logsumexp(1),
    "logaddexp": lambda x: x.logaddexp(x.flip(1)),
    "blind rows": lambda x: aten._safe_softmax(x[:, 1::2], 1),
    "activations": lambda x: (F.elu(-x), F.softplus(-x), F.logsigmoid(x), x.sigmoid(), F.hardswish(x), F.relu6(-x)),
    "losses": lambda x: [f(x, torch.zeros_like(x), reduction="none") for f in (F.smooth_l1_loss, F.huber_loss)],
}

ON_NANS = {
    "max": lambda x: (x.max(), x.max(1), x.min(0)),
    "amax": lambda x: x.amax(0),
    "amin": lambda x: x.amin(0),
    "smooth_l1_loss": lambda x: F.smooth_l1_loss(x, torch.ones_like(x), beta=1.5),
    "huber_loss": lambda x: F.huber_loss(x, torch.ones_like(x), delta=1.5),
    "median": lambda x: (x.median(), x.median(1)),
    "infinity norm": lambda x: x.norm(INF, dim=1),
    "nansum": lambda x: x.nansum(1),
    "maximum": lambda x: x.maximum(x.flip(0)),
    "fmax": lambda x: x.fmax(x.flip(0)),
    "relu": torch.relu,
    "clamp": lambda x: x.clamp(0, 5),
}


@DTYPES
@pytest.mark.parametrize("name", UNARY)
def test_one_operand(name, dtype):
    check_gradients(UNARY[name], (torch.tensor(POINTS, dtype=dtype),))


@DTYPES
@pytest.mark.parametrize("name", BINARY)
def test_two_operands(name, dtype):
    points = torch.tensor(PAIR_POINTS, dtype=dtype)
    check_gradients(BINARY[name], torch.cartesian_prod(points, points).unbind(1))


@DTYPES
@pytest.mark.parametrize("name", ON_TIES)
def test_ties_and_zeros(name, dtype):
    check_gradients(ON_TIES[name], (torch.tensor(ROWS, dtype=dtype),))


@DTYPES
@pytest.mark.parametrize("name", ON_MASKED_ROWS)
def test_infinities(name, dtype):
    check_gradients(ON_MASKED_ROWS[name], (torch.tensor(MASKED_ROWS, dtype=dtype),))


@pytest.mark.parametrize("name", ON_NANS)
def test_nans(name):
    check_gradients(ON_NANS[name], (torch.tensor([[1, NAN, 2, NAN], [3, 4, NAN, NAN], [0.5, NAN, 2, 1]]),))


@DTYPES
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_samples_on_pixels_and_borders(mode, padding, dtype):
    def sample(x, grid):
        return [F.grid_sample(x, grid, mode, padding, corners) for corners in (False, True)]

    steps = torch.arange(-14, 15, dtype=dtype) / 4
    grid = torch.cartesian_prod(steps, steps)[None, None]
    images = [torch.randn(1, 2, *size, dtype=dtype) for size in ((4, 5), (1, 2))]
    check_gradients(sample, *((image, grid) for image in images), tolerance=1e-4)


def test_clamp_as_older_versions_of_pytorch_differentiate_it(monkeypatch):
    monkeypatch.setattr(clamps, "first_takes_ties", lambda _name: True)
    columns = torch.cartesian_prod(*[torch.arange(3.0)] * 3).unbind(1)
    x, low, high = operands = [column.clone().requires_grad_() for column in columns]
    fast = boxwright.compile(lambda x, low, high: (x.clamp(low, high), x.clamp(0, 1), x.clamp_min(low)), strict=True)
    shares = [
        {x: (low <= x) & (x <= high), low: (x < low) & (low < high), high: (high < x) | (high < low)},
        {x: x <= 1},
        {x: low <= x, low: x < low},
    ]
    for result, expected in zip(fast(*operands), shares, strict=True):
        found = torch.autograd.grad(result.sum(), list(expected), retain_graph=True)
        assert_same(list(found), [share.float() for share in expected.values()])


def test_a_confident_negative_keeps_its_small_gradient():
    x = torch.tensor([-10.0, -20, -40], requires_grad=True)
    loss = boxwright.compile(F.binary_cross_entropy_with_logits, strict=True)(x, torch.zeros(3), reduction="sum")
    torch.testing.assert_close(torch.autograd.grad(loss, x)[0], x.sigmoid(), rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    "function", [lambda x: F.embedding(INDEX, x, sparse=True), lambda x: x.gather(1, INDEX, sparse_grad=True)]
)
def test_sparse_gradients_are_refused_only_where_gradients_are_wanted(function):
    fast, x = boxwright.compile(function, strict=True), torch.randn(6, 4)
    assert torch.equal(fast(x), function(x))
    with pytest.raises(boxwright.UnsupportedError, match="sparse gradients"):
        fast(x.requires_grad_())


def test_an_element_that_is_not_picked_gets_no_gradient_from_an_infinite_slope():
    x = torch.tensor([0.0, 1, 4], requires_grad=True)
    boxwright.compile(lambda x: x.sqrt()[x > 0].sum(), strict=True)(x).backward()
    assert x.grad.tolist() == [0, 0.5, 0.25]
