import copy
import functools
import itertools

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import boxwright
from support import assert_same, compilations, ops_run_by_pytorch, small_network

MODES = (torch.enable_grad, torch.no_grad, torch.inference_mode)


@pytest.mark.parametrize("order", list(itertools.permutations(MODES)))
def test_the_grad_modes_in_any_order(order):
    model, x = small_network(), torch.rand(1, 3, 8, 8)
    fast = boxwright.compile(model, strict=True)
    for mode in order:
        with mode():
            found, expected = fast(x), model(x)
        assert (found.requires_grad, found.is_inference()) == (expected.requires_grad, expected.is_inference())
        assert_same(found, expected)
    assert compilations(fast) == 2  # One of them keeps values for backward.


def test_only_what_eager_would_differentiate_requires_grad():
    weight, frozen = torch.ones(3, requires_grad=True), torch.ones(3)

    def function(x):
        with torch.no_grad():
            hidden = x * weight
        filled = torch.zeros(3)
        filled[:2] = weight[:2]
        return (
            x * weight,
            x * frozen,
            (x * weight).detach(),
            hidden,
            (x * weight).argmax(),
            filled,
            torch.ones_like(weight),
        )

    fast = boxwright.compile(function, strict=True)
    for x in (torch.rand(3), torch.rand(3, requires_grad=True)):
        assert [t.requires_grad for t in fast(x)] == [t.requires_grad for t in function(x)]


def test_code_that_asks_for_the_grad_mode_gets_the_callers():
    fast = boxwright.compile(lambda x: x + torch.is_grad_enabled() + 10 * x.requires_grad, strict=True)
    assert fast(torch.zeros(1)).item() == 1
    assert fast(torch.zeros(1, requires_grad=True)).item() == 11
    with torch.no_grad():
        assert fast(torch.zeros(1)).item() == 0


def gradients(model, call, x):
    model.zero_grad()
    source = x.clone().requires_grad_()
    call(source * 2).relu_().square().sum().backward()
    return [source.grad, *(parameter.grad for parameter in model.parameters())]


def test_backward_is_compiled_and_runs_hooks_once():
    model, x = small_network(), torch.rand(1, 3, 8, 8)
    model[0].bias.register_hook(lambda gradient: gradient * 3)
    fast = boxwright.compile(model, strict=True)
    fast(x.clone().requires_grad_())
    with ops_run_by_pytorch() as ops:
        found = gradients(model, fast, x)
    assert not [name for name in ops if "conv" in name or "norm" in name]
    assert_same(found, gradients(model, model, x), 1e-3)


def test_a_result_that_is_not_used_sends_nothing_back():
    """Zeros would become NaN on their way through the root, and an optimiser tells them from None."""
    x, y = torch.zeros(3, requires_grad=True), torch.ones(3, requires_grad=True)
    fast = boxwright.compile(lambda x, y: (x * 2, x.sqrt() * y), strict=True)
    fast(x, y)[0].sum().backward()
    assert (x.grad.tolist(), y.grad) == ([2, 2, 2], None)


def test_calls_may_wait_for_their_backward_in_any_order():
    model = small_network()
    images = [torch.rand(1, 3, side, side) for side in (8, 40, 5)]
    fast = boxwright.compile(model, strict=True)
    losses = [fast(image).square().mean() for image in images]
    for place in (1, 0, 2):
        with torch.no_grad():
            fast(torch.rand(1, 3, 30, 30))
        expected = torch.autograd.grad(model(images[place]).square().mean(), model[0].weight)
        assert_same(torch.autograd.grad(losses[place], model[0].weight), expected)


def test_a_graph_can_be_retained_and_is_otherwise_used_up():
    model = small_network()
    loss = boxwright.compile(model, strict=True)(torch.rand(1, 3, 8, 8)).square().sum()
    found = [torch.autograd.grad(loss, model[0].weight, retain_graph=retain) for retain in (True, True, False)]
    assert_same(found, [found[0]] * 3, tolerance=0)
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_a_graph_that_saves_nothing_can_be_run_again_as_in_eager():
    x = torch.rand(3, requires_grad=True)
    loss = boxwright.compile(lambda x: (x + 1).sum(), strict=True)(x)
    loss.backward()
    loss.backward()
    assert x.grad.tolist() == [2, 2, 2]


@pytest.mark.parametrize("trained", [True, False])
def test_backward_raises_if_a_weight_that_it_reads_was_written(trained):
    model = small_network()
    model[3].requires_grad_(trained)
    loss = boxwright.compile(model, strict=True)(torch.rand(1, 3, 8, 8)).sum()
    with torch.no_grad():
        model[3].weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert model[0].weight.grad is None


def test_a_result_may_be_written_before_backward():
    x = torch.rand(5, requires_grad=True)
    y = boxwright.compile(torch.exp, strict=True)(x)
    y.mul_(3).sum().backward()
    assert_same(x.grad, 3 * x.detach().exp())


def test_an_argument_that_is_written_takes_the_history_of_the_write():
    weight = torch.rand(4, requires_grad=True)

    def scale(x):
        x[1:] *= weight[1:] * x[:-1].clone()
        return x.sum()

    def run(function):
        leaf = torch.arange(4.0, requires_grad=True)
        x = leaf * 2
        return torch.autograd.grad(function(x) + x.square().sum(), [leaf, weight])

    assert_same(run(boxwright.compile(scale, strict=True)), run(scale))


class Constrained(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("seen", torch.zeros(4))

    def forward(self, x):
        with torch.no_grad():
            self.weight.clamp_(-0.2, 0.2)
        y = super().forward(x)
        self.seen.data.lerp_(y.mean(0), 0.5)
        return y * self.seen


def test_writes_that_are_not_recorded_leave_parameters_and_buffers_as_leaves():
    model, x = Constrained(), torch.rand(3, 4)
    twin, fast = copy.deepcopy(model), boxwright.compile(model, strict=True)
    for _ in range(2):
        assert_same(gradients(model, fast, x), gradients(twin, twin, x))
    assert_same(model.state_dict(), twin.state_dict())
    assert (model.weight.is_leaf, model.seen.requires_grad, compilations(fast)) == (True, False, 1)


def test_a_detached_tensor_that_is_given_a_history_is_reported():
    weight = torch.rand(3, requires_grad=True)

    def function(x):
        y = (x * 2).detach()
        y += weight
        return y.sum()

    with pytest.warns(boxwright.FallbackWarning, match="detached tensor is given a gradient"):
        boxwright.compile(function)(torch.rand(3)).backward()
    assert weight.grad.tolist() == [1, 1, 1]


def test_a_parameter_that_only_a_cache_holds_gets_its_gradient():
    weight = functools.cache(lambda: torch.ones(3, requires_grad=True))
    weight()
    boxwright.compile(lambda x: x * weight(), strict=True)(torch.arange(3.0)).sum().backward()
    assert weight().grad.tolist() == [0, 1, 2]


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return (x > 0).float()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 5


class Reversed(StraightThrough):
    @staticmethod
    def forward(ctx, x):
        return x


class Custom(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function.apply(x)


@pytest.mark.parametrize("function", [StraightThrough, Reversed])
def test_a_custom_function_keeps_its_backward_and_the_layers_around_it_are_compiled(function):
    model, x = nn.Sequential(nn.Linear(4, 4), Custom(function), nn.Linear(4, 2)), torch.randn(3, 4)
    fast = boxwright.compile(model)
    with pytest.warns(boxwright.FallbackWarning, match="backward of an autograd.Function"):
        found = gradients(model, fast, x)
    assert_same(found, gradients(model, model, x))
    assert compilations(fast) == 2
    with torch.no_grad():
        assert_same(boxwright.compile(model, strict=True)(x), model(x))


def test_a_modules_backward_hook_runs():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2)), torch.randn(3, 4)
    model[1].register_full_backward_hook(lambda _module, inputs, _outputs: (inputs[0] * 7,))
    with pytest.warns(boxwright.FallbackWarning):
        found = gradients(model, boxwright.compile(model), x)
    assert_same(found, gradients(model, model, x))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_compiled_model_can_be_checkpointed(reentrant):
    model, x = nn.Sequential(nn.Linear(4, 9), nn.Dropout(), nn.Tanh(), nn.Linear(9, 2)), torch.randn(3, 4)
    fast = boxwright.compile(model, strict=True)
    found = gradients(model, lambda x: (torch.manual_seed(1), checkpoint(fast, x, use_reentrant=reentrant))[1], x)
    assert_same(found, gradients(model, lambda x: (torch.manual_seed(1), model(x))[1], x))


def test_a_second_derivative_is_refused():
    x = torch.rand(3, requires_grad=True)
    with pytest.raises(boxwright.UnsupportedError, match="double backward"):
        torch.autograd.grad(boxwright.compile(torch.sin)(x).sum(), x, create_graph=True)
