"""A compiled model's other methods run its network compiled."""

import copy
import pickle

import pytest
import torch
from torch import nn

import boxwright
from support import assert_same, compilations, ops_run_by_pytorch


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())
        self.weight = nn.Parameter(torch.rand(2, 4, 1, 1))

    def forward(self, x):
        return nn.functional.conv2d(self.body(x), self.weight)

    @torch.no_grad()
    def predict(self, array):
        return self(torch.from_numpy(array)).flatten().tolist()

    def through_forward(self, array):
        return self._logits(torch.from_numpy(array)).flatten().tolist()

    def _logits(self, x):
        return self.forward(x)

    def features(self, array):
        return self.body(torch.from_numpy(array)).flatten().tolist()

    def on_a_copy(self, array):
        if "twin" not in vars(self):
            vars(self)["twin"] = copy.deepcopy(self)
        return self.twin(torch.from_numpy(array)).flatten().tolist()

    def stream(self, x):
        try:
            while True:
                x = yield self(x)
        except KeyError:
            yield "caught"

    def traced(self, x):
        return torch.export.export(nn.Sequential(self), (x,)).module()

    def described(self):
        return f"{len(self.body)} layers"


@pytest.mark.parametrize("name", ["predict", "through_forward", "features", "on_a_copy"])
def test_a_method_runs_the_network_compiled(name):
    model = Network()
    fast = boxwright.compile(model, strict=True)
    for side in (5, 8):
        array = torch.rand(1, 3, side, side).numpy()
        with ops_run_by_pytorch() as ops:
            found = getattr(fast, name)(array)
        assert "convolution" not in ops
        assert found == pytest.approx(getattr(model, name)(array), abs=1e-5)
    assert compilations(fast) == 1


def test_a_method_shares_the_program_of_a_call():
    fast, x = boxwright.compile(Network(), strict=True), torch.rand(1, 3, 5, 5)
    with torch.no_grad():
        fast(x)
    fast.predict(x.numpy())
    assert (fast.described(), compilations(fast)) == ("2 layers", 1)
    fast.refresh()
    fast.predict(x.numpy())
    assert compilations(fast) == 2


def test_forward_alone_runs_no_hooks_and_is_eager_outside_the_method():
    model, x = Network(), torch.rand(1, 3, 5, 5)
    expected, fast = model.through_forward(x.numpy()), boxwright.compile(model, strict=True)
    with model.register_forward_hook(lambda *_: torch.zeros(1)):
        assert fast.through_forward(x.numpy()) == pytest.approx(expected, abs=1e-5)
        assert fast.predict(x.numpy()) == [0]
    with ops_run_by_pytorch() as ops:
        assert pickle.loads(pickle.dumps(model)).through_forward(x.numpy()) == expected
    assert "convolution" in ops


def test_a_subclass_whose_forward_calls_its_bases():
    class Doubling(Network):
        def forward(self, x):
            return 2 * super().forward(x)

    model, array = Doubling(), torch.rand(1, 3, 5, 5).numpy()
    boxwright.compile(Network()).through_forward(array)
    assert boxwright.compile(model).through_forward(array) == pytest.approx(model.through_forward(array), abs=1e-5)


def test_a_generator_is_compiled_only_while_it_runs():
    model, x = Network(), torch.rand(1, 3, 5, 5)
    fast = boxwright.compile(model, strict=True)
    frames = fast.stream(x)
    assert_same(next(frames), model(x))
    model(x[0])
    assert_same(frames.send(2 * x), model(2 * x))
    assert (frames.throw(KeyError()), list(frames), compilations(fast)) == ("caught", [], 1)


def test_an_obstacle_in_the_network_is_reported():
    model, array = Network(), torch.rand(1, 3, 5, 5).numpy()
    model.body.register_forward_hook(lambda _module, _args, result: result.add(1).lgamma())
    with pytest.raises(boxwright.UnsupportedError, match="lgamma"):
        boxwright.compile(model, strict=True).predict(array)
    with pytest.warns(boxwright.FallbackWarning, match="lgamma"):
        assert boxwright.compile(model).predict(array) == pytest.approx(model.predict(array), abs=1e-5)


def test_another_tracer_gets_the_network_itself():
    model = Network().requires_grad_(False)
    traced, x = boxwright.compile(model).traced(torch.rand(1, 3, 5, 5)), torch.rand(1, 3, 5, 5)
    assert_same(traced(x), model(x))


def test_an_object_that_is_no_module():
    class Service:
        def __init__(self):
            self.network = Network()

        def __call__(self, x):
            return self.network(x)

        def answer(self, x):
            return float(self.network(x).sum().detach())

    service, x = Service(), torch.rand(1, 3, 5, 5)
    fast = boxwright.compile(service, strict=True)
    assert (fast.answer(x), compilations(fast)) == (pytest.approx(service.answer(x), abs=1e-4), 1)
