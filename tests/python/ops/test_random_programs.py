"""Chains of views, writes, joins and reductions, which the passes and fusion must get right in any combination."""

import random

import pytest
import torch
import torch.nn.functional as F

import boxwright
from support import assert_same

KERNEL = torch.linspace(-1, 1, 27).view(3, 3, 3, 1)


def overwritten(x, axis):
    y = x.clone()
    y.movedim(axis, 0)[::2] *= 3
    return y


# Each takes and gives a tensor of three axes.
STEPS = [
    lambda x, other, axis: x.movedim(axis, 0),
    lambda x, other, axis: x.transpose(axis, 2),
    lambda x, other, axis: x.flip(axis),
    lambda x, other, axis: x.movedim(axis, 0)[1:],
    lambda x, other, axis: x[:, ::2],
    lambda x, other, axis: x.flatten(0, 1)[None],
    lambda x, other, axis: x.flatten(1).unsqueeze(axis),
    lambda x, other, axis: x.reshape(x.shape[2], x.shape[0], x.shape[1]),
    lambda x, other, axis: torch.cat([x, x.sin()], axis),
    lambda x, other, axis: torch.stack([x, x + 1], axis).sum(2),
    lambda x, other, axis: x * x.sum(axis, keepdim=True).tanh(),
    lambda x, other, axis: x + other.sum() / 100,
    lambda x, other, axis: torch.where(x > 0.123, x, -x),
    lambda x, other, axis: x.softmax(axis),
    lambda x, other, axis: x.cumsum(axis) / 4,
    lambda x, other, axis: x.sort(axis).values,
    lambda x, other, axis: x[torch.arange(x.shape[0]) % 3 != 1],
    lambda x, other, axis: x.index_select(axis, torch.arange(x.shape[axis]) // 2),
    lambda x, other, axis: F.pad(x, (1, 0, 0, 2)),
    lambda x, other, axis: overwritten(x, axis),
    lambda x, other, axis: F.conv2d(F.pad(x, (1, 1, 1, 2))[:, None].expand(-1, 3, -1, -1), KERNEL).relu()[:, axis],
]


@pytest.mark.parametrize("seed", range(150))
def test_against_eager(seed):
    choose = random.Random(seed)
    plan = [
        (choose.choice(STEPS), choose.randint(max(0, i - 1), i), choose.randint(0, i), choose.randrange(3))
        for i in range(9)
    ]

    def program(x):
        values = [x]
        for step, source, other, axis in plan:
            values.append(step(values[source], values[other], axis))
        return values[-1], values[-2], values[4]

    fast = boxwright.compile(program, strict=True)
    for _ in range(4):
        x = torch.randn([choose.choice([0, 1, 1, 2, 3, 5, 9, 17]) for _ in range(3)])
        assert_same(fast(x), program(x), 1e-3)
    assert boxwright.stats(fast).compilations == 1
