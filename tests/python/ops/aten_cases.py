"""Functions of one matrix, each with the shapes on which one program must agree with eager."""

import torch
import torch.nn.functional as F

aten = torch.ops.aten

ANY_SIZE = [(5, 7), (1, 1), (0, 3), (33, 130), (4, 0), (1, 19)]
NOT_EMPTY = [(5, 7), (1, 1), (33, 130), (1, 19)]
AT_LEAST_4 = [(5, 7), (4, 4), (33, 130)]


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
    "shifts": lambda x: (integers(x) << 3, integers(x) >> 2, integers(x).int() << integers(x).int().abs()),
    "inverse trigonometry": lambda x: (x.atan(), x.tanh().asin(), x.tanh().acos(), x.asinh(), x.hypot(x + 1)),
    "asserts": lambda x: (
        aten._assert_scalar(x.shape[0] < 99, "too long"),
        aten._assert_async((x < 99).all()),
        aten._assert_tensor_metadata(x, x.shape, dtype=torch.float32),
        aten.sym_constrain_range(x.shape[0], min=0, max=99),
        aten.sym_constrain_range_for_size((x > 0).sum().item()),
        x.new_ones(aten.sym_size.int(x, 1), aten.sym_numel(x[:2, :2])),
    ),
    "questions": lambda x: (
        torch.equal(x, x + 0),
        torch.allclose(x, x + 1e-7, atol=1e-5),
        bool((x < 99).all()),
        aten._local_scalar_dense((x > 0).sum()),
        torch._shape_as_tensor(x),
    ),
    "views in place": lambda x: (x + 1).t_().unsqueeze_(0).transpose_(1, 2).squeeze_(0).detach_(),
    "copies of views": lambda x: (aten.slice_copy(x, 1, 1), aten.select_copy(x[None], 0, 0), aten.alias(x) + 1),
    "unchecked indices": lambda x: (aten._unsafe_index(x, [rows(x)]), aten._unsafe_index_put(x, [rows(x)], -x)),
    "diagonals": lambda x: (x.diagonal(1), x.diag_embed(), x.diagonal_scatter(-x.diagonal()), x.trace()),
    "as_strided": lambda x: torch.ones(x.shape).cumsum(1).as_strided(x.shape[::-1], (1, x.shape[1])),
    "einsum": lambda x: (torch.einsum("ij,kj->ik", x, x), torch.einsum("...j,...j", x, x), torch.einsum("ij->j", x)),
    "distances": lambda x: (torch.cdist(x, x + 1, 1), aten._cdist_forward(x, x * 2, 3.0, None)),
    "running": lambda x: (x.cummax(1), x.cummin(0), x.tanh().cumprod(1)),
    "scatter_reduce": lambda x: [
        x.scatter_reduce(1, x.argsort(1) // 2, -x, how, include_self=keep)
        for how in ("sum", "mean", "amax", "amin")
        for keep in (False, True)
    ],
    "searches": lambda x: (torch.searchsorted(x.sort().values, -x), torch.isin(integers(x), rows(x))),
    "distinct values": lambda x: (integers(x).unique(return_counts=True), integers(x).abs().flatten().bincount()),
    "losses": lambda x: (
        F.mse_loss(x, -x),
        F.smooth_l1_loss(x, x * 2, reduction="sum"),
        F.binary_cross_entropy(x.sigmoid(), (x > 1).float(), reduction="none"),
        F.binary_cross_entropy_with_logits(x * 50, (x > 1).float(), reduction="none"),
    ),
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
    "native dropout": lambda x: aten.native_dropout(x, 0.5, False),
    "cross entropy": lambda x: F.cross_entropy(x, x.argmin(1), x[0].abs().detach(), ignore_index=2),
    "order statistics": lambda x: (x.median(), x.median(1), x.kthvalue(1, 0)),
    "weight norm": lambda x: [torch._weight_norm(x, g, dim) for g, dim in ((x[:, :1], 0), (x[:1], 1), (x[0, 0], -1))],
}

ON_AT_LEAST_4 = {
    "pieces": lambda x: (x[:4].unbind(0), x[:, :4].split(3, 1), x.chunk(2, 0)),
    "reflect pad": lambda x: F.pad(x[None], (3, 1, 2, 2), "reflect"),
    "cropping pad": lambda x: F.pad(x, (-1, 2, 1, -2)),
    "unbiased": lambda x: (x.var(), x.std(0)),
    "copies of pieces": lambda x: aten.split_copy(x[:4], 3),
    "windows": lambda x: (x.unfold(1, 3, 2), aten._pdist_forward(x.contiguous())),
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
    "conv3d": lambda x: (
        F.conv3d(x[:, None], WEIGHT[:, None], None, (1, 2, 1), 1),
        F.conv_transpose3d(x[:, None], WEIGHT[None], None, 2, 1, 1),
    ),
    "pooling in 1 and 3 dimensions": lambda x: (
        F.max_pool1d(x[0], 3, 2, 1),
        F.avg_pool3d(x, 3, 2, 1, True),
        F.adaptive_max_pool3d(x, 3, True),
        aten._adaptive_avg_pool3d(x, (3, 2, 5)),
    ),
    "unpooling": lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape[2:]),
    "bicubic": lambda x: [F.interpolate(x, (9, 5), mode="bicubic", align_corners=a) for a in (False, True)],
    "antialiased": lambda x: [
        F.interpolate(x, size, factor, mode, antialias=True)
        for mode in ("bilinear", "bicubic")
        for size, factor in (((9, 3), None), (None, 0.6))
    ],
    "resizing in 1 and 3 dimensions": lambda x: [
        F.interpolate(y, scale_factor=1.7, mode=mode)
        for y, linear in ((x[0], "linear"), (x[None], "trilinear"))
        for mode in ("nearest", "nearest-exact", linear)
    ],
    "fold and unfold": lambda x: F.fold(F.unfold(x, 3, 1, 1, 2), x.shape[2:], 3, 1, 1, 2),
    "inner pads": lambda x: [
        getattr(aten, f"{mode}_pad{rank}d")(y, [2, 1] * rank)
        for mode in ("reflection", "replication")
        for rank, y in ((1, x[0]), (2, x), (3, x))
    ],
    "inner batch_norm": lambda x: aten._native_batch_norm_legit_no_training(x, VECTOR, None, VECTOR, VECTOR, 0.1, 1e-5),
    "shuffles": lambda x: (F.channel_shuffle(x, 2), F.pixel_unshuffle(x[..., :4, :4], 2)),
}

CASES = {
    **{name: (function, ANY_SIZE) for name, function in ON_ANY_SIZE.items()},
    **{name: (function, NOT_EMPTY) for name, function in ON_NOT_EMPTY.items()},
    **{name: (function, AT_LEAST_4) for name, function in ON_AT_LEAST_4.items()},
    **{name: (on_image(function), AT_LEAST_4) for name, function in ON_IMAGES.items()},
}
