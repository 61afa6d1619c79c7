"""However a function reaches a number, a change to it gives eager's answer, and no other change compiles again."""

import contextvars
import os
import warnings
from unittest import mock

import pytest
import torch
from random_routes import grow

import boxwright
from support import compilations

BATCH = 100


def follow(seed):
    """Gives whether the route was an obstacle."""
    route, x = grow(seed), torch.ones(2)
    fast = boxwright.compile(route.function, strict=route.is_plain)
    with warnings.catch_warnings(record=True) as reports:
        warnings.simplefilter("always", boxwright.FallbackWarning)
        before = fast(x)
        assert torch.equal(before, route.function(x))
        count = compilations(fast)
        for noise in route.noises:
            noise()
        assert torch.equal(fast(x), before)
        assert compilations(fast) == count, "something that is not read compiled it again"

        route.change()
        after = fast(x)
        assert torch.equal(after, route.function(x)), "stale"
        assert not torch.equal(after, before), "the change must matter"
    assert bool(reports) == (compilations(fast) == 0), "it is either compiled or reported"
    return bool(reports)


@pytest.mark.parametrize(
    "first", [pytest.param(first, marks=[pytest.mark.full] * (first >= 400)) for first in range(0, 5000, BATCH)]
)
@mock.patch.dict(os.environ)
@torch.no_grad()
def test_random_routes(first):
    failures, obstacles = [], 0
    for seed in range(first, first + BATCH):
        try:
            obstacles += contextvars.copy_context().run(follow, seed)
        except (AssertionError, boxwright.Error) as error:
            failures.append(f"seed {seed}: {grow(seed).source}\n    {' '.join(str(error).splitlines()[:2])}")
    assert not failures, "\n".join(failures)
    assert 0 < obstacles < BATCH // 3
