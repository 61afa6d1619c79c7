"""Norms in train mode give eager's results and gradients, and leave eager's running statistics."""

import copy

import pytest
import torch
from gradients import differentiated, relative_error
from torch import nn

import boxwright
from support import assert_same, compilations

IMAGES = [(4, 6, 5, 7), (1, 6, 2, 1), (3, 6, 20, 33)]
NORMS = {
    "batch": (lambda: nn.BatchNorm2d(6), [*IMAGES, (0, 6, 3, 3), (2, 6, 0, 3), (2, 6, 2, 2)]),
    "cumulative": (lambda: nn.BatchNorm2d(6, momentum=None), [*IMAGES, (0, 6, 3, 3), (2, 6, 2, 2)]),
    "plain": (lambda: nn.BatchNorm2d(6, eps=0.1, momentum=0.6, affine=False), IMAGES),
    "untracked": (lambda: nn.BatchNorm2d(6, track_running_stats=False), [*IMAGES, (0, 6, 3, 3)]),
    "rows": (lambda: nn.BatchNorm1d(6), [(9, 6), (3, 6), (0, 6)]),
    "volumes": (lambda: nn.BatchNorm3d(6), [(2, 6, 3, 4, 5)]),
    "synchronised": (lambda: nn.SyncBatchNorm(6), IMAGES),
    "instance": (lambda: nn.InstanceNorm2d(6, affine=True, track_running_stats=True), IMAGES),
    "one instance": (lambda: nn.InstanceNorm1d(6, track_running_stats=True), [(6, 9), (6, 4)]),
    "used twice": (lambda: nn.Sequential(norm := nn.BatchNorm2d(6), nn.Tanh(), norm), IMAGES[::2]),
    "after a layer": (lambda: nn.Sequential(nn.Conv2d(6, 6, 1), nn.BatchNorm2d(6), nn.ReLU()), IMAGES[::2]),
}


def with_copy(model):
    for parameter in model.parameters():
        nn.init.uniform_(parameter, -1, 2)
    return model, copy.deepcopy(model)


def step(function, model, x):
    """The result, the gradients, and the state after the two calls that gave them."""
    gradients = differentiated(function, list(model.parameters()))(x.requires_grad_())
    return function(x).detach(), gradients, dict(model.state_dict())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", NORMS)
def test_training(name, dtype):
    build, shapes = NORMS[name]
    ours, theirs = with_copy(build().to(dtype))
    fast = boxwright.compile(ours, strict=True)
    for shape in shapes:
        x = torch.randn(shape, dtype=dtype) * 2 + 1
        assert_same(step(fast, ours, x), step(theirs, theirs, x), 3e-4 if dtype == torch.float32 else 1e-9)
    assert compilations(fast) == 1


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_eval_mode_uses_what_train_mode_has_learnt_since(mode):
    ours, theirs = with_copy(NORMS["after a layer"][0]())
    fast = boxwright.compile(ours, strict=True)
    for training in (False, True, True, False, True, False):
        x = torch.randn(IMAGES[0]) + 2
        with mode():
            assert_same(fast.train(training)(x), theirs.train(training)(x))
    assert_same(dict(ours.state_dict()), dict(theirs.state_dict()))


def test_two_calls_before_one_backward():
    ours, theirs = with_copy(nn.BatchNorm2d(6))
    first, second = torch.randn(IMAGES[0]), torch.randn(IMAGES[0])
    for norm in (boxwright.compile(ours, strict=True), theirs):
        (norm(first) * norm(second).exp()).mean().backward()
    assert_same([ours.weight.grad, ours.bias.grad], [theirs.weight.grad, theirs.bias.grad])


def test_one_value_for_each_channel_is_an_error_that_moves_no_statistic():
    norm = nn.BatchNorm2d(6)
    fast = boxwright.compile(norm)
    fast(torch.randn(IMAGES[0]))
    before = copy.deepcopy([norm.running_mean, norm.running_var])
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        fast(torch.randn(1, 6, 1, 1))
    assert_same([norm.running_mean, norm.running_var], before, tolerance=0)


@pytest.mark.parametrize(
    ("held_as", "given_as", "mean"),
    [
        (torch.float32, torch.float32, 1000),
        *((held_as, half, 8) for half in (torch.float16, torch.bfloat16) for held_as in (half, torch.float32)),
    ],
)
@pytest.mark.parametrize("name", ["batch", "instance"])
def test_large_means_and_half_types_are_about_as_close_to_float64_as_in_eager(name, held_as, given_as, mean):
    ours, theirs = with_copy(NORMS[name][0]().to(held_as))
    exact = copy.deepcopy(ours).double()
    x = (torch.randn(8, 6, 60, 70) + mean).to(given_as)

    def measured(function, model, x):
        result, gradients, _ = step(function, model, x.detach())
        return result, *gradients["gradients"], model.running_mean, model.running_var

    found = measured(boxwright.compile(ours, strict=True), ours, x)
    for ours, eager, truth in zip(found, measured(theirs, theirs, x), measured(exact, exact, x.double()), strict=True):
        assert ours.dtype == eager.dtype
        allowed = max(3 * relative_error(eager.double(), truth), 2 * torch.finfo(eager.dtype).eps, 1e-6)
        assert relative_error(ours.double(), truth) <= allowed
