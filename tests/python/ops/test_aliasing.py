import pytest
import torch

import boxwright
from support import assert_same, check


def test_a_write_shows_in_every_view():
    def function(x):
        y = x + 1
        row, flipped = y[1], y.t()
        flipped[0] = 7
        row *= 2
        return y, row, flipped

    check(function, (torch.rand(3, 4),), (torch.rand(2, 1),))


def test_a_copy_does_not_see_later_writes():
    def function(x):
        y = x * 1
        copies = y.clone(), y.double(), y[torch.tensor([0])]
        same = y.float()
        y.zero_()
        return copies, same

    check(function, (torch.rand(3, 4),))


def test_reshaping_a_new_tensor_gives_a_view():
    def function(x):
        y = torch.zeros(x.shape)
        y.reshape(-1)[::2] = 1
        return y

    check(function, (torch.rand(3, 3),))


@pytest.mark.parametrize("transposed", [False, True])
def test_a_write_whose_effect_depends_on_strides_is_not_guessed(transposed):
    def function(x):
        y = x + 1
        y.reshape(-1).zero_()
        return y

    x = torch.rand(3, 3).t() if transposed else torch.rand(3, 3)
    with pytest.raises(boxwright.UnsupportedError, match="in-place write"):
        boxwright.compile(function, strict=True)(x)
    with pytest.warns(boxwright.FallbackWarning):
        assert_same(boxwright.compile(function)(x), function(x))


def test_a_changed_argument_is_written_back():
    def function(x, y):
        x[0] += y
        return x

    fast = boxwright.compile(function, strict=True)
    whole, y = torch.rand(6, 4), torch.rand(3)
    expected = whole.clone()
    function(expected[::2].t(), y)
    view, version = whole[::2].t(), whole._version
    assert fast(view, y) is view
    assert_same(whole, expected)
    assert whole._version > version


def test_a_changed_argument_that_overlaps_another_is_not_compiled():
    fast = boxwright.compile(lambda a, b: a.add_(1) + b, strict=True)
    x = torch.zeros(3)
    assert fast(torch.zeros(3), x).tolist() == [1, 1, 1]
    with pytest.raises(boxwright.UnsupportedError, match="shares memory"):
        fast(x, x)
    assert x.tolist() == [0, 0, 0]


def test_results_belong_to_the_caller():
    weight = torch.ones(3)
    fast = boxwright.compile(lambda x: (x + 1, x + 1, weight * 2), strict=True)
    first = fast(torch.zeros(3))
    second = fast(torch.ones(3))
    first[0].fill_(9)
    first[2].fill_(9)
    assert first[1].tolist() == [1, 1, 1]
    assert_same(second, (torch.full((3,), 2.0),) * 3)
    assert_same(fast(torch.ones(3)), second)


def test_a_view_in_place_shows_under_every_name_and_leaves_other_views_alone():
    def function(x):
        y = x + 1
        same, row = y, y[0]
        y.t_().unsqueeze_(0)
        same[0, 0] += 5
        return same, row, x[1:].t_()

    check(function, (torch.rand(3, 4),), (torch.rand(2, 5),))


@pytest.mark.parametrize(
    "alias_of", [lambda x: x, lambda x: x.contiguous(), lambda x: x.view(x.shape), lambda x: x.flatten(1)]
)
def test_a_view_in_place_that_may_change_the_argument_is_not_compiled(alias_of):
    def function(x):
        return alias_of(x).t_() + 1, x.shape[0]

    with pytest.raises(boxwright.UnsupportedError, match=r"t_\(\) on a tensor that other code may hold"):
        boxwright.compile(function, strict=True)(torch.rand(3, 4))
