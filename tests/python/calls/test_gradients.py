import itertools

import pytest
import torch

import boxwright
from support import assert_same, compilations, small_network

MODES = (torch.enable_grad, torch.no_grad, torch.inference_mode)


@pytest.mark.parametrize("order", list(itertools.permutations(MODES)))
def test_one_program_serves_the_grad_modes_in_any_order(order):
    model, x = small_network(), torch.rand(1, 3, 8, 8)
    fast = boxwright.compile(model, strict=True)
    for mode in order:
        with mode():
            found, expected = fast(x), model(x)
        assert (found.requires_grad, found.is_inference()) == (expected.requires_grad, expected.is_inference())
        assert_same(found, expected)
    assert compilations(fast) == 1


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


def test_backward_raises_under_strict():
    loss = boxwright.compile(small_network(), strict=True)(torch.rand(1, 3, 8, 8)).sum()
    with pytest.raises(boxwright.UnsupportedError, match="backward is not compiled"):
        loss.backward()


def gradients(model, call, x):
    model.zero_grad()
    source = x.clone().requires_grad_()
    call(source * 2).relu_().square().sum().backward()
    return [source.grad, *(parameter.grad for parameter in model.parameters())]


def test_backward_recomputes_and_says_so():
    model, x = small_network(), torch.rand(1, 3, 8, 8)
    model[0].bias.register_hook(lambda gradient: gradient * 3)
    with pytest.warns(boxwright.FallbackWarning, match="recomputes the forward in PyTorch"):
        found = gradients(model, boxwright.compile(model), x)
    assert_same(found, gradients(model, model, x), 1e-3)


@pytest.mark.filterwarnings("ignore::boxwright.FallbackWarning")
def test_a_custom_function_keeps_its_gradient():
    class StraightThrough(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return (x > 0).float()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 5

    x = torch.randn(3, requires_grad=True)
    boxwright.compile(lambda x: StraightThrough.apply(x))(x).sum().backward()
    assert x.grad.tolist() == [5, 5, 5]


@pytest.mark.filterwarnings("ignore::boxwright.FallbackWarning")
def test_backward_raises_if_the_recomputed_result_differs():
    model = small_network()
    loss = boxwright.compile(model)(torch.rand(1, 3, 8, 8)).sum()
    model[3].bias.data += 1
    with pytest.raises(boxwright.Error, match="differs from the compiled one"):
        loss.backward()
    assert model[0].weight.grad is None


def test_a_second_derivative_is_refused():
    x = torch.rand(3, requires_grad=True)
    with pytest.raises(boxwright.UnsupportedError, match="create_graph"):
        torch.autograd.grad(boxwright.compile(torch.sin)(x).sum(), x, create_graph=True)
