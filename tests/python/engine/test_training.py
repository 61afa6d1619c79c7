"""Train mode on small networks: running statistics, random numbers, optimisers and frozen layers."""

import copy

import pytest
import torch
from torch import nn

import boxwright
from support import assert_same, compilations, through_dynamo


def network(momentum=0.1):
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, bias=False), nn.BatchNorm2d(16, momentum=momentum), nn.SiLU(), nn.Dropout2d(0.2)),
        *(nn.Conv2d(16, 8, 3, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 4)),
    )


def train(model, call, optimiser, sides=(9, 14, 11, 20)):
    torch.manual_seed(1)
    for side in sides:
        optimiser.zero_grad()
        nn.functional.cross_entropy(call(torch.rand(3, 3, side, side + 2)), torch.arange(3)).backward()
        optimiser.step()
    return dict(model.state_dict()), torch.get_rng_state()


OPTIMISERS = {
    "sgd": lambda model: torch.optim.SGD(model.parameters(), 0.1, momentum=0.9),
    "fused": lambda model: torch.optim.AdamW(model.parameters(), 0.01, eps=1e-3, fused=True),
}


@pytest.mark.parametrize(("optimiser", "momentum"), [("sgd", 0.1), ("fused", None)])
def test_steps_give_eagers_weights_and_statistics_and_eval_sees_them(optimiser, momentum):
    model, x = network(momentum), torch.rand(2, 3, 8, 8)
    twin, fast = copy.deepcopy(model), boxwright.compile(model, strict=True)
    for _ in range(2):
        found = train(model, fast.train(), OPTIMISERS[optimiser](model))
        assert_same(found, train(twin, twin.train(), OPTIMISERS[optimiser](twin)), 1e-4)
        with torch.no_grad():
            assert_same(fast.eval()(x), twin.eval()(x), 1e-4)
    assert compilations(fast) == 2


def test_through_dynamo():
    model = network()
    twin = copy.deepcopy(model)
    found = train(model, through_dynamo(model), OPTIMISERS["sgd"](model))
    assert_same(found, train(twin, twin, OPTIMISERS["sgd"](twin)), 1e-4)


def test_an_optimiser_step_prepares_nothing():
    model = network()
    model[0].requires_grad_(False)
    fast = boxwright.compile(model, strict=True)
    train(model, fast, OPTIMISERS["sgd"](model), [9])
    before = boxwright.stats(fast)
    train(model, fast, OPTIMISERS["sgd"](model))
    assert boxwright.stats(fast) == before


def test_layers_are_unfrozen_one_at_a_time():
    model = nn.Sequential(*(nn.Linear(3, 3) for _ in range(10))).requires_grad_(False)
    fast, x = boxwright.compile(model), torch.rand(2, 3)
    for layer in reversed(model):
        layer.requires_grad_(True)
        wanted = [parameter for parameter in model.parameters() if parameter.requires_grad]
        assert_same(torch.autograd.grad(fast(x).sum(), wanted), torch.autograd.grad(model(x).sum(), wanted))
    assert (compilations(fast), boxwright.stats(fast).fallbacks) == (10, [])


@pytest.mark.parametrize("grad", [True, False])
def test_two_forward_calls_each_move_the_statistics(grad):
    model, x = network(), torch.rand(2, 3, 8, 8)
    twin = copy.deepcopy(model)
    for call in (boxwright.compile(model, strict=True), twin):
        torch.manual_seed(1)
        with torch.set_grad_enabled(grad):
            loss = (call(x) * call(x * 2)).sum()
        if grad:
            loss.backward()
    assert_same(dict(model.state_dict()), dict(twin.state_dict()))
    assert_same(model[0].weight.grad, twin[0].weight.grad)


def test_a_branch_on_a_random_number_draws_it_once():
    def sometimes(x):
        return x + torch.rand(3) if torch.rand(()) < 0.5 else x

    def run(function):
        torch.manual_seed(1)
        return [function(torch.zeros(3)) for _ in range(12)], torch.get_rng_state()

    fast = boxwright.compile(sometimes, strict=True)
    assert_same(run(fast), run(sometimes), tolerance=0)
    assert compilations(fast) == 2


@pytest.mark.parametrize("seed", [lambda: torch.manual_seed(0), lambda: torch.default_generator.manual_seed(5)])
def test_a_model_that_seeds_the_generator_is_reported(seed):
    def noisy(x):
        seed()
        return x + torch.rand(3)

    fast = boxwright.compile(noisy)
    with pytest.warns(boxwright.FallbackWarning, match="state of PyTorch's generator"):
        found = [fast(torch.zeros(3)) for _ in range(2)]
    assert_same(found, [noisy(torch.zeros(3))] * 2)


def test_a_model_that_draws_cannot_be_saved(tmp_path):
    with pytest.raises(boxwright.UnsupportedError, match="random numbers.*model.eval"):
        boxwright.export(nn.Dropout(), (torch.ones(3),), tmp_path / "model.bxw")
    assert not list(tmp_path.iterdir())
