"""Each rule of the importer against eager. One program must serve every size, 0 and 1 among them."""

import math

import pytest
import torch
import torch.nn.functional as F

from support import check

aten = torch.ops.aten

ANY_SIZE = [(5, 7), (1, 1), (0, 3), (33, 130), (4, 0), (1, 19)]
NOT_EMPTY = [(5, 7), (1, 1), (33, 130), (1, 19)]
AT_LEAST_4 = [(5, 7), (4, 4), (33, 130)]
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


def integers(x):
    return (x * 10).long()


def rows(x):
    return torch.arange(x.shape[0])


def written(x, write):
    y = x.clone()
    write(y)
    return y


ON_ANY_SIZE = {
    "scalars": lambda x: (2 - x * 3 + 1, 1 / x, x / 4, x // 0.3, x % 0.7, x.add(x, alpha=2), 2**x),
    "powers": lambda x: [x.abs() ** e for e in (2, 3, 0.5, -0.5, -1, -2, 1.7, 0)],
    "clamps": lambda x: (x.clamp(-0.5, 0.5), x.clip(min=0), x.clamp_min(0.1), x.clamp_max(x * x), x.clamp(1, -1)),
    "ternary": lambda x: (x.lerp(x * 2, 0.3), x.lerp(-x, x), x.addcmul(x, x, value=2), x.addcdiv(x, x + 9)),
    "integer division": lambda x: (integers(x) // 3, integers(x) % -3, integers(x).div(4, rounding_mode="trunc")),
    "bits": lambda x: (integers(x) & 6, integers(x) | 1, integers(x) ^ 5, ~integers(x), (x > 0) & ~(x > 1)),
    "bitwise": lambda x: [f(integers(x), 3) for f in (torch.bitwise_and, torch.bitwise_or, torch.bitwise_xor)],
    "where": lambda x: (torch.where(x > 0, x, 0), torch.where(x > 0, 1, 2.5), x.masked_fill(x < 0, -9)),
    "gelu tanh": lambda x: F.gelu(x, approximate="tanh"),
    "dropout in eval": lambda x: [f(x[None, None], 0.5, False) for f in (F.dropout, F.dropout2d, F.alpha_dropout)],
    "feature alpha dropout": lambda x: F.feature_alpha_dropout(x, 0.5, False),
    "reshapes": lambda x: (x.t().reshape(-1), x.flatten(), x.ravel(), x.view(1, *x.shape), x.t().reshape_as(x)),
    "more reshapes": lambda x: (
        (x + 1).view_as(x),
        x.unflatten(1, (1, x.shape[1])),
        x.t().contiguous(),
        x.detach() + 1,
    ),
    "axes": lambda x: (
        x[None].permute(2, 0, 1),
        x.transpose(0, 1),
        x.T,
        x.mT,
        x[None].movedim(0, 2),
        x[None].squeeze(0),
    ),
    "expand": lambda x: (x.expand(2, -1, -1), x.new_ones(1).expand_as(x), *torch.broadcast_tensors(x[None], x)),
    "slices": lambda x: (x[1:], x[:, ::2], x[-2:, :-1], x[2:100, 1::3], x[3:1], x[: x.shape[0] // 2], x[...]),
    "narrow and split": lambda x: (x.narrow(0, 0, x.shape[0] // 2), x.split([x.shape[0] // 2, (x.shape[0] + 1) // 2])),
    "joins": lambda x: (torch.cat([x, x * 2]), torch.cat([x, x[:, :1]], -1), torch.stack([x, -x], 1)),
    "promoting cat": lambda x: torch.cat([integers(x).int(), integers(x), x]),
    "repeats": lambda x: (x.repeat(2, 1, 3), x.repeat_interleave(2, 1), x.repeat_interleave(3), x.tile(2, 2)),
    "flip and roll": lambda x: (x.flip(0), x.flip(0, 1), x.roll(2, 1), x.roll((-1, 9), (0, 1)), x.roll(3)),
    "constant pad": lambda x: (F.pad(x, (1, 2, 0, 3), value=7), torch.constant_pad_nd(x, (2, 0))),
    "triangles": lambda x: (x.tril(), x.triu(1), torch.eye(x.shape[0], x.shape[1])),
    "factories": lambda x: (torch.zeros(x.shape), torch.ones(x.shape[0], dtype=torch.int32), torch.full(x.shape, 3)),
    "like": lambda x: (torch.zeros_like(x), torch.ones_like(x, dtype=torch.bool), torch.full_like(x, x.shape[0])),
    "new": lambda x: (x.new_zeros(x.shape[1]), x.new_full((2,), 1.5), x.new_tensor([1, x.shape[0]])),
    "empty": lambda x: (torch.empty(x.shape).fill_(2), torch.empty_like(x).zero_(), x.new_empty(x.shape).copy_(x)),
    "sizes as tensors": lambda x: (
        torch.tensor([x.shape[0], 2]),
        torch.as_tensor(x.shape[1] / 2),
        torch.scalar_tensor(3),
    ),
    "ranges": lambda x: (rows(x), torch.arange(x.shape[1], -1, -2), torch.arange(0, x.shape[1], 0.75)),
    "linspace": lambda x: [torch.linspace(-1, x.shape[1], steps) for steps in (0, 1, 6)],
    "meshgrid": lambda x: [torch.meshgrid(rows(x), rows(x.t()), indexing=order) for order in ("ij", "xy")],
    "casts": lambda x: (x.double(), (x * 9).int(), x.bool(), x.type_as(rows(x)), x.to(torch.float32, copy=True)),
    "sums": lambda x: (
        x.sum(),
        x.sum(0),
        x.sum(-1, keepdim=True),
        (x > 0).sum(1),
        x.mean(1),
        x.t().mean(1),
        x[:, :5].prod(1),
    ),
    "truth": lambda x: ((x > 2).any(), (x > -2).all(1), (x > 1).any(0, keepdim=True), x.relu().count_nonzero()),
    "norms": lambda x: (
        x.norm(),
        x.norm(1, dim=1),
        torch.linalg.vector_norm(x, 3, 0),
        F.normalize(x),
        aten.norm(x),
    ),
    "softmax": lambda x: (x.softmax(1), x.softmax(0), x.double().softmax(-1), x.log_softmax(1)),
    "cumsum": lambda x: (x.cumsum(1), x.cumsum(0), (x > 0).cumsum(1)),
    "sort": lambda x: (x.sort(), x.sort(0, descending=True), x.argsort(1), integers(x).int().sort(stable=True)),
    "topk": lambda x: (x.topk(min(3, x.shape[1])), x.topk(x.shape[0] // 2, 0, largest=False)),
    "nonzero": lambda x: (x.relu().nonzero(), torch.where(x > 0), (x > 0).nonzero(as_tuple=True), (x > 0).argwhere()),
    "masks": lambda x: (x[x > 0], x[x.sum(1) > 0], x[:, x.sum(0) > 0], x.masked_select(x < 0), x[x > 99]),
    "index": lambda x: (
        x[rows(x).flip(0)],
        x[rows(x) - x.shape[0]],
        x.index_select(0, rows(x)),
        F.embedding(rows(x), x),
    ),
    "gather": lambda x: x.gather(1, x.argsort(1)),
    "scatter": lambda x: (x.scatter(1, x.argsort(1), x * 2), x.scatter_add(1, x.argsort(1) // 2, x)),
    "index writes": lambda x: (
        x.index_add(0, rows(x) // 2, x),
        x.index_copy(0, rows(x).flip(0), x),
        x.index_fill(0, rows(x)[:1], 4),
    ),
    "index_put": lambda x: x.index_put((rows(x) // 3,), x, accumulate=True),
    "set by mask": lambda x: written(x, lambda y: y.__setitem__(y > 0, 5)),
    "set by mask to values": lambda x: written(x, lambda y: y.__setitem__(x > 0, -x[x > 0])),
    "set a slice": lambda x: written(
        x, lambda y: y.__setitem__((slice(1, None), slice(None, None, 2)), x[1:, ::2] * 2)
    ),
    "in place through views": lambda x: written(x, lambda y: y.t()[1:].mul_(2)[None][:, ::2].add_(1)),
    "inner forms": lambda x: (
        aten._softmax(x, 1, False),
        aten._log_softmax(x, 1, False),
        aten._to_copy(x),
        aten.lift_fresh(-x),
        aten._unsafe_view(x, [x.numel()]),
    ),
    "more inner forms": lambda x: (
        written(x, lambda y: aten._index_put_impl_(y, [rows(x)], -x)),
        aten.bitwise_not(x > 0),
    ),
    "out=": lambda x: torch.add(x, 1, out=torch.empty_like(x)),
    "products": lambda x: (
        x @ x.t(),
        x.t().mm(x),
        torch.bmm(x[None], x.t()[None]),
        x.mv(x.sum(0)),
        x.sum(0).dot(x.sum(0)),
    ),
    "other products": lambda x: (
        x.double() @ x.double().t(),
        integers(x) @ integers(x).t(),
        x.expand(2, 1, -1, -1) @ x.t()[None],
    ),
    "addmm": lambda x: (
        torch.addmm(x.sum(1), x, x.t(), alpha=2, beta=0.5),
        torch.baddbmm(x.sum(), x[None], x.t()[None]),
    ),
    "linear": lambda x: (F.linear(x, x, x.sum(1)), F.linear(x[None], x * 2).relu()),
}

ON_NOT_EMPTY = {
    "extremes": lambda x: (x.max(), x.min(), x.max(1), x.min(0, keepdim=True), x.amax((0, 1)), x.amin(1), x.t().max(0)),
    "positions": lambda x: (x.argmax(), x.t().argmax(), x.argmin(1), integers(x).argmax(0)),
    "spread": lambda x: (x.var(1, correction=0), x.std(unbiased=False), x.logsumexp(0)),
    "select": lambda x: (x[0], x[-1, -1], x[:, x.shape[1] // 2], x[x[:, 0].argmax()]),
    "two indices": lambda x: (x[rows(x), rows(x) % x.shape[1]], x[None].expand(2, -1, -1)[[0, 1], :, [0, 0]]),
    "replicate pad": lambda x: (F.pad(x[None], (2, 1, 3, 0), "replicate"), F.pad(x[None], (1, 1), "circular")),
    "layer_norm": lambda x: (F.layer_norm(x, x.shape[1:], x[0], x[-1]), F.layer_norm(x, x.shape)),
    "prelu": lambda x: F.prelu(x, x[0]),
    "attention": lambda x: [
        F.scaled_dot_product_attention(x[None], x[None], x[None], **options)
        for options in ({}, {"is_causal": True}, {"attn_mask": x @ x.t() < 0})
    ],
    "item": lambda x: (
        x * x.max().item(),
        x[: integers(x).abs().max()],
        x.shape[0] * 2,
        x.shape[0] / 3,
        x.shape[0] > 2,
    ),
}

ON_AT_LEAST_4 = {
    "pieces": lambda x: (x[:4].unbind(0), x[:, :4].split(3, 1), x.chunk(2, 0)),
    "reflect pad": lambda x: F.pad(x[None], (3, 1, 2, 2), "reflect"),
    "cropping pad": lambda x: F.pad(x, (-1, 2, 1, -2)),
    "unbiased": lambda x: (x.var(), x.std(0)),
}


def on_image(function):
    return lambda x: function(torch.stack([x, x * x, -x, x + 1])[None])


WEIGHT = torch.randn(6, 4, 3, 3, generator=torch.Generator().manual_seed(1)) / 4
VECTOR = torch.tensor([0.5, 1.0, 2.0, 1.5])
ON_IMAGES = {
    "conv2d": lambda x: (
        F.conv2d(x, WEIGHT),
        F.conv2d(x, WEIGHT[:4], VECTOR, 2, (1, 2)),
        F.conv2d(x[0], WEIGHT, None, 1, 2, 2),
    ),
    "grouped": lambda x: (F.conv2d(x, WEIGHT[:, :2], groups=2), F.conv2d(x, WEIGHT[:4, :1], padding=1, groups=4)),
    "same padding": lambda x: (F.conv2d(x, WEIGHT[..., :2], padding="same"), F.conv2d(x, WEIGHT, padding="valid")),
    "conv1d": lambda x: (
        F.conv1d(x[:, :, 0], WEIGHT[:, :, 0], stride=2),
        F.conv_transpose1d(x[:, :, 0], WEIGHT[:4, :, 0]),
    ),
    "transposed": lambda x: F.conv_transpose2d(x, WEIGHT[:4], VECTOR, 2, 1, 1),
    "convolution": lambda x: torch.convolution(x, WEIGHT[:4, :1], None, (3, 1), (0, 1), (1, 2), True, (2, 0), 2),
    "computed weight": lambda x: F.conv2d(x, x[..., :3, :3] / 4),
    "max_pool": lambda x: (
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x[0], 2, ceil_mode=True),
        F.max_pool2d(x, 2, 3, 1, 2, True),
    ),
    "avg_pool": lambda x: (
        F.avg_pool2d(x, 2),
        F.avg_pool2d(x, 3, 2, 1, True, False),
        F.avg_pool2d(x, 3, 1, 1, divisor_override=2),
    ),
    "adaptive": lambda x: (
        F.adaptive_avg_pool2d(x, (3, 6)),
        F.adaptive_avg_pool2d(x, 1),
        F.adaptive_max_pool2d(x, 1, True),
    ),
    "nearest": lambda x: [
        F.interpolate(x, scale_factor=s, mode=m) for s in (2, 1.3) for m in ("nearest", "nearest-exact")
    ],
    "bilinear": lambda x: [F.interpolate(x, (9, 5), mode="bilinear", align_corners=a) for a in (False, True)],
    "scaled bilinear": lambda x: [
        F.interpolate(x, None, 0.7, "bilinear", recompute_scale_factor=r) for r in (False, True)
    ],
    "inner adaptive": lambda x: aten._adaptive_avg_pool2d(x, (2, 2)),
    "pixel_shuffle": lambda x: F.pixel_shuffle(x, 2),
    "batch_norm": lambda x: (F.batch_norm(x, VECTOR, VECTOR, VECTOR, VECTOR), F.batch_norm(x, VECTOR, VECTOR)),
    "group_norm": lambda x: (F.group_norm(x, 2, VECTOR, VECTOR).relu(), F.instance_norm(x)),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last).mean((2, 3)),
}

CASES = {
    **{name: (function, ANY_SIZE) for name, function in ON_ANY_SIZE.items()},
    **{name: (function, NOT_EMPTY) for name, function in ON_NOT_EMPTY.items()},
    **{name: (function, AT_LEAST_4) for name, function in ON_AT_LEAST_4.items()},
    **{name: (on_image(function), AT_LEAST_4) for name, function in ON_IMAGES.items()},
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", CASES)
def test_one_program_serves_every_size(name):
    function, shapes = CASES[name]
    check(function, *((torch.randn(shape),) for shape in shapes), tolerance=1e-4)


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


def test_broadcasting_a_size_of_one_is_a_second_program():
    check(
        torch.add,
        (torch.rand(3), torch.rand(3)),
        (torch.rand(1), torch.rand(4)),
        (torch.rand(5), torch.rand(5)),
        graphs=2,
    )


def test_sizes_that_depend_on_data_may_broadcast():
    check(lambda x: x[x > 2] + x[x < 0], (torch.tensor([3.0, -1, -2]),), graphs=2)


def test_float_size_arithmetic_is_replayed():
    fast = check(
        lambda x: torch.zeros(math.floor(x.shape[0] * (800 / x.shape[0]))), *((torch.rand(n),) for n in (300, 305))
    )
    assert fast(torch.rand(305)).shape == (799,)
