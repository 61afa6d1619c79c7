"""Functions that between them reach every op and every form of loop, for the two dialects of generated code.

Each has many results, since compiling costs more than running.
"""

import math

import torch
import torch.nn.functional as F

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 1e-40, 1e-8, 88.5, -104.5, 3e38, math.inf, -math.inf, math.nan]


def floats(count, dtype=torch.float32):
    return torch.cat([torch.tensor(SPECIAL), torch.randn(count) * 3]).to(dtype)


def on_floats(x, y):
    unary = "exp expm1 log log2 log1p sqrt tanh erf sigmoid floor ceil round trunc neg abs isnan"
    binary = "add sub mul div atan2 minimum maximum eq ne lt le"
    tame, divisor = x.clamp(-50, 50), y.clamp(-9, 9).round() + 0.5
    return (
        [getattr(torch, name)(x) for name in unary.split()],
        [getattr(torch, name)(x, y) for name in binary.split()],
        [tame.sin(), tame.cos(), tame // divisor, tame % divisor, tame.fmod(divisor), tame.abs() ** divisor.sin()],
        [tame.div(divisor, rounding_mode="trunc"), torch.where(x > y, x, y * 2)],
        [tame.nan_to_num().to(dtype) for dtype in (torch.int8, torch.int32, torch.int64, torch.bool, torch.float64)],
        [x.float().half(), x.float().bfloat16(), x.float().half().float() + 1],
    )


def on_integers(x, y):
    divisor = torch.where(y == 0, 3, y)
    return (
        [x + y, x - y, x * y, -x, x.abs(), ~x, x & y, x | y, x ^ y, x < y, x.maximum(y), x**2, x.float()],
        [x // divisor, x % divisor, x.fmod(divisor), x.div(divisor, rounding_mode="trunc")],
        [(x > 0) + (y > 0), (x > 0) * (y > 0), ~(x > 0), x.sum(), x.min(), x.argmax()],
    )


def views(x, row):
    patched = x.clone()
    patched[:, 1::2] = row[::2][: x.shape[2] // 2].sum()
    return (
        x.permute(2, 0, 1) * 2,
        x.flip(1)[..., ::3] + 1,
        torch.cat([x, x.sin(), row.expand_as(x)], 1),
        F.pad(x * row, (1, 2, 0, 3), value=7),
        x.transpose(1, 2).flatten() + torch.arange(x.numel(), device=x.device),
        patched,
        x.flatten(0, 1)[:, :3].exp() * row[:3],
    )


def reductions(x):
    axes = [(0,), (1,), (2,), (0, 2), (0, 1), (0, 1, 2)]
    whole = x.round()
    return (
        [(x * x).mean(each) for each in axes],
        [whole.sum(each) for each in axes],
        [x.amax(each) for each in axes[:4]],
        [whole.argmax(axis) for axis in (0, 2, None)],
        [whole.argmin(1), (x > 3).any(2), (x.sign() + 0.0).prod(1), x.double().amin(1), x.softmax(1), x.softmax(2)],
    )


def pairs(rows, columns):
    """Each row meets the same strided elements."""
    whole = columns.round()
    return (
        rows[:, None, 0].minimum(columns[:, 2]) - rows[:, None, 1].maximum(columns[:, 1]),
        (rows[:, None, 2] * columns[:, 0] + columns[:, 1]).sum(0),
        [(rows[:, None, 0] * columns[::2, 1]).sum(1), (rows[:, :, None] < columns[:, 2]).any(2)],
        [rows[:, :1].to(each.dtype) + each[:, 1] for each in (whole.to(torch.int8), whole.short(), whole.double())],
    )


def gathers(table, rows, columns):
    weights = rows.float()[:, None, None, None] * columns.float()[None, :, None, None].cos()
    outer = table[rows[:, None], columns][:, :, None] * table[0, 0][:, None] * weights
    return table[rows], table[:, columns].tanh(), table[rows[:, None], columns].sum(1), outer.sum(1).amax(2)


def scatters(table, rows, values):
    """Its values are whole, so that sums are exact in any order."""
    places = rows.abs()[:, None].expand_as(values) % table.shape[0]
    marked = table.clone()
    marked[rows] = 5
    return (
        table.index_add(0, rows % table.shape[0], values),
        table.scatter_add(0, (places + values.long()) % table.shape[0], values),
        table[:, 0].long().index_put((rows,), rows, accumulate=True),
        marked,
    )


def _indices(size, count):
    return torch.randint(-size, size, (count,))


def _whole(*shape):
    return torch.randint(-9, 9, shape).float()


def _with_nan(x):
    x.view(-1)[x.numel() // 3] = math.nan
    return x


# Each function, with a maker of the arguments of several calls.
CASES = {
    "float32": (on_floats, lambda: [(floats(n), floats(n).flip(0)) for n in (0, 3000)]),
    "float64": (on_floats, lambda: [(floats(99, torch.float64), floats(99, torch.float64).roll(1))]),
    "int8": (on_integers, lambda: [tuple(torch.randint(-127, 128, (2, 500), dtype=torch.int8))]),
    "int64": (on_integers, lambda: [tuple(torch.randint(-(2**40), 2**40, (2, 500)))]),
    "views": (
        views,
        lambda: [(torch.randn(*shape), torch.randn(shape[2])) for shape in [(2, 3, 4), (0, 5, 2), (3, 130, 301)]],
    ),
    "reductions": (
        reductions,
        lambda: [
            *((torch.randn(shape),) for shape in [(1, 1, 1), (3, 5, 7), (2, 70, 600), (9001, 2, 3), (1, 2, 70_001)]),
            (_with_nan(torch.randn(5, 40, 33)),),
        ],
    ),
    "pairs": (
        pairs,
        lambda: [(_whole(n, 3), _whole(m, 3)) for n, m in [(0, 40), (3, 0), (1, 1), (50, 37), (2, 40_001)]],
    ),
    "gathers": (
        gathers,
        lambda: [
            (torch.randn(9, 7, width), _indices(9, count), _indices(7, 5))
            for width, count in [(3, 0), (3, 4), (40, 90)]
        ],
    ),
    "scatters": (
        scatters,
        lambda: [
            (_whole(size, width), _indices(size, count), _whole(count, width))
            for size, width, count in [(4, 3, 0), (4, 3, 9), (50, 600, 70), (300, 2, 5000)]
        ],
    ),
}
