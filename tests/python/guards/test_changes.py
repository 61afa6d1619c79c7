"""Whatever changes between two calls takes effect on the second."""

import types

import numpy as np
import pytest
import torch
from torch import nn

import boxwright
from support import assert_same, check, compilations, small_network

SETTINGS = types.SimpleNamespace(gain=2.0)
OFFSET = 1.0


def optimiser_step(model, **options):
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.Adam(model.parameters(), lr=0.1, **options).step()


WEIGHT_CHANGES = {
    "load_state_dict": lambda model: model.load_state_dict(small_network().state_dict()),
    "assign=True": lambda model: model.load_state_dict(small_network().state_dict(), assign=True),
    "optimiser": optimiser_step,
    "fused optimiser": lambda model: optimiser_step(model, fused=True),
    "norm buffer": lambda model: model[1].running_var.mul_(4),
    "one element": lambda model: model[3].weight[5, 6, 1, 1].add_(9),
    "through .data": lambda model: model[3].weight.data.mul_(2),
    "one element of a small tensor through .data": lambda model: model[1].bias.data[17].add_(3),
    "through NumPy": lambda model: model[3].weight.detach().numpy().__imul__(-1),
    "new .data": lambda model: setattr(model[3].weight, "data", torch.randn(48, 48, 3, 3) / 20),
    "transposed .data": lambda model: setattr(model[3].weight, "data", model[3].weight.data.transpose(2, 3)),
    "new parameter": lambda model: setattr(model[0], "bias", nn.Parameter(torch.randn(48))),
}


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def assert_takes_effect(model, change, x, graphs):
    fast = boxwright.compile(model, strict=True)
    before = fast(x)
    change(model)
    after = fast(x)
    assert_same(after, model(x), 1e-4)
    assert after.shape != before.shape or not torch.allclose(after, before, atol=1e-3)
    assert graphs is None or compilations(fast) == graphs


@pytest.mark.parametrize("change", WEIGHT_CHANGES)
def test_weights(change):
    graphs = None if change == "transposed .data" else 1
    assert_takes_effect(small_network(), WEIGHT_CHANGES[change], torch.rand(1, 3, 8, 8), graphs)


def test_weights_made_in_inference_mode():
    with torch.inference_mode():
        assert_takes_effect(small_network(), WEIGHT_CHANGES["load_state_dict"], torch.rand(1, 3, 8, 8), 1)


def test_refresh_finds_a_patch_to_pytorch_itself(monkeypatch):
    model, x = small_network(), torch.rand(1, 3, 8, 8)
    fast = check(model, (x,))
    monkeypatch.setattr(torch, "relu", torch.tanh)  # Only PyTorch's own functions look this up.
    fast.refresh()
    assert_same(fast(x), model(x), 1e-4)
    assert compilations(fast) == 2


def test_every_program_of_a_model_sees_new_weights():
    layer = nn.Linear(4, 4)
    calls = (torch.rand(4),), (torch.rand(2, 4),)
    fast = check(layer, *calls, graphs=2)
    layer.weight.mul_(3)
    for args in calls:
        assert_same(fast(*args), layer(*args))


class Configurable(nn.Module):
    exponent = 1

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.threshold = 0.0
        self.limits = {"rows": [5]}
        self.helper = types.SimpleNamespace(scale=1.0)
        self.table = np.ones(4, np.float32)
        self.plain_tensor = torch.ones(4)

    def forward(self, x):
        y = self.layer(x[: self.limits["rows"][0]]) * self.helper.scale * SETTINGS.gain + OFFSET
        y = y * torch.from_numpy(self.table) * self.plain_tensor * self.table[0]
        return (y * (y > self.threshold)) ** self.exponent + self.training


SETTING_CHANGES = {
    "threshold": lambda model, patch: setattr(model, "threshold", 1.2),
    "mode": lambda model, patch: model.train(),
    "nested container": lambda model, patch: model.limits["rows"].__setitem__(0, 2),
    "helper object": lambda model, patch: setattr(model.helper, "scale", 3.0),
    "array": lambda model, patch: model.table.fill(2),
    "submodule": lambda model, patch: setattr(model, "layer", nn.Linear(4, 4, bias=False)),
    "instance forward": lambda model, patch: setattr(model.layer, "forward", lambda x: -x),
    "class attribute": lambda model, patch: patch.setattr(Configurable, "exponent", 2),
    "method": lambda model, patch: patch.setattr(Configurable, "forward", lambda self, x: x),
    "global": lambda model, patch: patch.setitem(globals(), "OFFSET", 4.0),
    "global object": lambda model, patch: patch.setattr(SETTINGS, "gain", 5.0),
    "forward hook": lambda model, patch: model.layer.register_forward_hook(lambda module, args, out: out + 1),
    "pre-hook on the root": lambda model, patch: model.register_forward_pre_hook(lambda module, args: args[0] * 3),
}


@pytest.mark.parametrize("change", SETTING_CHANGES)
def test_settings(change, monkeypatch):
    assert_takes_effect(
        Configurable().eval(), lambda model: SETTING_CHANGES[change](model, monkeypatch), torch.rand(6, 4), 2
    )


def test_a_plain_tensor_attribute_is_a_weight():
    assert_takes_effect(
        Configurable(), lambda model: setattr(model, "plain_tensor", torch.full((4,), 3.0)), torch.rand(6, 4), 1
    )


def test_a_global_hook():
    layer, x = nn.Linear(4, 4), torch.rand(4)
    fast = check(layer, (x,))
    with nn.modules.module.register_module_forward_hook(lambda module, args, out: out + 1):
        assert_same(fast(x), layer(x))
    assert_same(fast(x), layer(x))


def test_a_closure():
    gain = 2
    fast = boxwright.compile(lambda x: x * gain, strict=True)
    assert fast(torch.ones(1)).item() == 2
    gain = 3
    assert fast(torch.ones(1)).item() == 3


def test_going_back_to_an_earlier_setting_compiles_nothing():
    model, x = Configurable(), torch.rand(6, 4)
    fast = boxwright.compile(model, strict=True)
    for threshold in (0.5, 1.5, 0.5, 1.5):
        model.threshold = threshold
        assert_same(fast(x), model(x))
    assert compilations(fast) == 2


def test_a_branch_on_a_size_or_a_value_gets_a_program_for_each_side():
    def function(x):
        y = x * 2 if x.shape[0] > 3 else x - 1
        return y + 10 if x.sum() > 0 else y

    sides = [(torch.full((size,), value),) for size in (2, 5) for value in (1.0, -1.0)]
    check(function, *sides, *sides, (torch.ones(9),), graphs=4)


def test_a_check_behind_a_branch_applies_only_on_that_side():
    check(lambda x: x[5] if x.sum() > 0 else x[0], (torch.ones(9),), (-torch.ones(2),), graphs=2)


def test_compiling_again_and_again_is_reported():
    fast = boxwright.compile(lambda x: x * len(range(x[0])), strict=True)
    with pytest.warns(boxwright.RecompileWarning):
        results = [fast(torch.tensor([value])).item() for value in range(40)]
    assert results == [value * value for value in range(40)]


def test_the_default_dtype():
    fast = check(lambda x: x / 2, (torch.arange(3),))
    torch.set_default_dtype(torch.float64)
    try:
        assert fast(torch.arange(3)).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
