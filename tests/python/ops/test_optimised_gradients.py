"""A graph is optimised before it is differentiated, which must change no gradient, nor which inputs get one."""

import pytest
import torch
import torch.nn.functional as F
from gradients import check_gradients
from torch import nn
from torchvision import ops

import boxwright
from support import assert_same


class Head(nn.Module):
    """Its layers are narrow enough to be merged."""

    def __init__(self, body):
        super().__init__()
        self.first, self.second = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.point = nn.Conv2d(4, 20, 1)
        self.linear = nn.Linear(4, 4)
        self.scale = nn.Parameter(torch.tensor([0, 1, -2, 0.5]).view(4, 1, 1))
        self.gain = nn.Parameter(torch.zeros(()))
        self.body = body

    def forward(self, x):
        return self.body(self, x)


def without_gradient(function, x):
    with torch.no_grad():
        return function(x)


def overwritten(old, new):
    result = old * 1
    result[:] = new
    return result


def one_channel_of_each(x):
    images = torch.arange(x.shape[0])
    return x[images, images * 7 % 20]


PICKS = torch.tensor([3, 0, 3, 1])
BODIES = {
    "trained scales, one of them zero": lambda m, x: (m.first(x) * m.scale + m.scale).relu(),
    "a gain of zero": lambda m, x: m.linear(x.permute(0, 2, 3, 1)) * m.gain - m.gain,
    "a trained divisor": lambda m, x: m.first(x) / (m.scale + 3),
    "a detached scale": lambda m, x: m.first(x) * m.scale.detach(),
    "a scale on a detached layer": lambda m, x: m.first(x).detach() * m.scale,
    "a shift from the input": lambda m, x: m.first(x) - x.mean((0, 2, 3)).view(4, 1, 1),
    "a layer that is its own residual": lambda m, x: (y := m.first(x)) + y,
    "clamps in a row": lambda m, x: F.hardtanh((m.first(x) + m.second(x)).relu(), -1, 0.5),
    "clamps that leave one value": lambda m, x: F.hardtanh(m.first(x).relu(), -2, -1),
    "a detached sibling": lambda m, x: m.first(x) * m.second(x).detach(),
    "a sibling that only decides": lambda m, x: m.first(x) * (m.second(x) > 0),
    "a shared layer": lambda m, x: [m.first(level).relu() for level in (x, x[:, :, ::2], m.second(x))],
    "one formula with and without history": lambda m, x: m.first(x) * without_gradient(m.first, x) + x.detach().exp(),
    "ties that go different ways": lambda m, x: [f(x - x.detach()) for f in (F.relu, lambda y: y.maximum(y * 0))],
    "a permuted detach": lambda m, x: (y := m.first(x).permute(0, 3, 1, 2)).detach() * F.mish(y).amax(2, True),
    "gathered scores": lambda m, x: m.first(x).sigmoid().flatten()[PICKS],
    "gathered and detached": lambda m, x: m.first(x).exp().detach().flatten()[PICKS] * m.gain,
    "chosen filters": lambda m, x: one_channel_of_each(m.point(x).sigmoid()),
    "a threshold on scores": lambda m, x: (y := m.first(x).sigmoid())[y > 0.4],
    "clamped scores": lambda m, x: m.first(x).sigmoid().clamp(0.3, 0.6).log(),
    "a sort that is cut": lambda m, x: m.first(x).flatten(1).sort(descending=True).values[:, :3],
    "one piece of a concat": lambda m, x: torch.cat([m.first(x.detach()), m.point(x)], 1)[:, :4],
    "a piece beside an input": lambda m, x: torch.cat([m.scale.expand_as(x), x], 1)[:, :4],
    "overwritten": lambda m, x: overwritten(m.point(x)[:, :4], m.first(x)),
    "RoIs with a history": lambda m, x: ops.roi_align(m.first(x), [m.linear(torch.ones(2, 4)) + 1], 2),
}


@pytest.mark.parametrize("name", BODIES)
def test_rewritten_graphs(name):
    check_gradients(Head(BODIES[name]), (torch.randn(3, 4, 5, 6),), (torch.randn(2, 4, 2, 3),), tolerance=1e-4)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("used", [0, 1])
def test_a_merged_layer_whose_result_is_not_in_the_loss_gets_no_gradient(used, frozen):
    model, x = Head(lambda m, x: (m.first(x), m.second(x))), torch.randn(2, 4, 5, 5, requires_grad=True)
    model.first.requires_grad_(not frozen)
    sources = [x, *(parameter for parameter in model.parameters() if parameter.requires_grad)]

    def gradients(function):
        return torch.autograd.grad(function(x)[used].square().mean(), sources, allow_unused=True)

    assert_same(gradients(boxwright.compile(model, strict=True)), gradients(model))
