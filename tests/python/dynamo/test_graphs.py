"""The backend on whatever graph Dynamo hands it."""

import gc
import subprocess
import sys
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import boxwright
from support import assert_same, counting_programs, dynamo_graphs, ops_run_by_pytorch, small_network, through_dynamo


def agree(function, *calls, **settings):
    fast = through_dynamo(function, **settings)
    with torch.no_grad(), counting_programs() as programs:
        for args in calls:
            assert_same(fast(*args), function(*args))
    assert programs
    return programs


def test_the_name_alone_finds_the_backend():
    script = "import torch; print(torch.compile(lambda x: x + 1, backend='boxwright')(torch.ones(1)).item())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2.0\n"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "reduce-overhead"}, r"one of \['default', 'max-autotune'\], got 'reduce-overhead'"),
        ({"options": {"fast": True}}, r"among \['codegen', 'lists', 'mode', 'strict', 'threads'\], got \['fast'\]"),
        ({"options": {"strict": "yes"}}, "expected True or False"),
    ],
)
def test_an_unknown_setting_lists_the_valid_ones(settings, message):
    with pytest.raises(Exception, match=message):
        torch.compile(lambda x: x + 1, backend="boxwright", **settings)(torch.ones(1))


@pytest.mark.parametrize(("dynamic", "graphs"), [(None, 2), (True, 1), (False, 3)])
def test_each_graph_is_one_program(dynamic, graphs):
    images = [(torch.rand(1, 3, side, side + 1),) for side in (8, 11, 14)]
    assert len(agree(small_network(), *images, dynamic=dynamic)) == dynamo_graphs() == graphs


@torch.no_grad()
def test_norms_are_folded_and_pytorch_computes_nothing():
    model, x = small_network(), torch.rand(1, 3, 8, 9)
    fast = through_dynamo(model, dynamic=True)
    with counting_programs() as programs:
        fast(x)
    assert programs[0].executable.steps == steps_when_compiled_directly(model, x)
    with ops_run_by_pytorch() as ops:
        fast(x)
    assert not ops & {"conv2d", "batch_norm", "relu"}


def steps_when_compiled_directly(model, x):
    with counting_programs() as programs:
        boxwright.compile(model)(x)
    return programs[0].executable.steps


def test_numbers_that_vary_stop_compiling():
    calls = [(torch.rand(9, 2), count, 0.5 + count) for count in (2, 3, 4, 5, 6, 7, 8)]
    assert len(agree(lambda x, count, gain: x[:count] * gain + count, *calls, dynamic=True)) == 2


def test_sizes_as_results():
    agree(lambda x: (x.flatten(), x.shape[0] * 2, x.shape), (torch.rand(3, 4),), (torch.rand(5, 6),), dynamic=True)


def test_sizes_that_depend_on_data():
    def kept(x):
        chosen = x[x > 0.5]
        return chosen * 2, x.new_ones(chosen.shape[0] + 1), x[: (x > 0.5).sum().item()]

    assert len(agree(kept, (torch.rand(9),), (torch.zeros(9),), (torch.ones(9),), fullgraph=True)) == 1


@torch.no_grad()
def test_layers_of_one_kind_share_a_program_and_keep_their_own_packed_weights():
    models, x = [small_network() for _ in range(3)], torch.rand(1, 3, 8, 8)
    fast = through_dynamo(lambda model, x: model(x))
    with counting_programs() as programs:
        for model in models:
            assert_same(fast(model, x), model(x))
    (program,) = programs
    packed = dict(program._prepared)
    models[1][0].weight.mul_(2)
    for model in models:
        assert_same(fast(model, x), model(x))
    assert [packed[key] is program._prepared[key] for key in packed] == [True, False, True]

    weight = weakref.ref(models[2][0].weight)
    del model, models[2]
    gc.collect()
    assert weight() is None
    assert len(program._prepared) == 2


@pytest.mark.parametrize("assign", [False, True])
@torch.no_grad()
def test_new_weights_take_effect(assign):
    model, x = small_network(), torch.rand(1, 3, 8, 8)
    fast = through_dynamo(model)
    fast(x)
    model.load_state_dict(small_network().state_dict(), assign=assign)
    assert_same(fast(x), model(x))


MUTATIONS = {
    "whole": lambda x, y: x.add_(y),
    "slice": lambda x, y: x[1:].mul_(y[1:]).sum(),
    "reshaped": lambda x, y: x.reshape(-1).add_(1)[:2],
    "setitem": lambda x, y: x.__setitem__(x > 0.5, 0),
    "both": lambda x, y: (x.copy_(y), y.zero_()),
    "out": lambda x, y: torch.add(y, 1, out=x),
}


@pytest.mark.parametrize("name", MUTATIONS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_mutated_input(name, dynamic):
    theirs = torch.rand(2, 3, 4)
    ours = theirs.clone()  # Two parts of one storage.
    assert_same(through_dynamo(MUTATIONS[name], dynamic=dynamic)(*ours), MUTATIONS[name](*theirs))
    assert_same(ours, theirs)


def test_a_mutated_buffer():
    class Running(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            self.total += x
            return self.total * 2

    fast = through_dynamo(Running())
    assert [fast(torch.ones(2)).tolist() for _ in range(3)] == [[2, 2], [4, 4], [6, 6]]


def two_views(x):
    y = x * 2
    return y[1:], y.t(), y


ALIASES = {
    "view": lambda x: (x.view(-1), x + 1),
    "reshape": lambda x: (x.flatten()[1::2], x + 1),
    "copying reshape": lambda x: (x.t().reshape(-1), x + 1),
    "chain": lambda x: (x.t()[1:, x.shape[0] - 1, None].expand(-1, 3), x + 1),
    "pieces": lambda x: (*x.split(2, 1), *x.unbind(), x + 1),
    "detach": lambda x: (x.detach(), x.float(), x.double(), x.contiguous()),
    "written": lambda x: (x[0].zero_(),),
    "each other": two_views,
    "pieces of a result": lambda x: (x + 1).chunk(2),
}


@pytest.mark.parametrize("name", ALIASES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_results_share_memory_as_in_eager(name, dynamic):
    def run(function):
        x = torch.arange(12.0).view(3, 4).clone()
        tensors = [x, *function(x)]
        storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
        return tensors, [
            (storages.index(s), t.stride(), t.storage_offset()) for s, t in zip(storages, tensors, strict=True)
        ]

    assert_same(run(through_dynamo(ALIASES[name], dynamic=dynamic)), run(ALIASES[name]))


@torch.no_grad()
def test_results_have_the_strides_of_eager():
    model, x = small_network(), torch.rand(2, 3, 8, 9).contiguous(memory_format=torch.channels_last)

    def both(x):
        return model(x), (x.contiguous() + 1).transpose(0, 2)

    found, expected = through_dynamo(both)(x), both(x)
    assert_same(found, expected)
    assert [tensor.stride() for tensor in found] == [tensor.stride() for tensor in expected]


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 3


def without_gradient(x):
    with torch.no_grad():
        y = x.sin()
    return y * x


HIGHER_ORDER = {
    "cond": lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
    "checkpoint": lambda x: checkpoint(torch.sin, x, use_reentrant=False),
    "function": lambda x: Doubled.apply(x) + 1,
    "no_grad": without_gradient,
    "in place": lambda x: F.relu(break_graph(x * 2), inplace=True) * x,
}


def break_graph(x):
    torch._dynamo.graph_break()
    return x


@pytest.mark.parametrize("name", HIGHER_ORDER)
@pytest.mark.filterwarnings("ignore:boxwright. the backward of an autograd.Function")
def test_control_flow_and_gradients(name):
    function = HIGHER_ORDER[name]
    fast = torch.compile(function, backend="boxwright")
    for sign in (1, -1):
        x = (sign * (torch.rand(5) - 0.2)).requires_grad_()
        found, expected = fast(x), function(x)
        assert_same(found, expected)
        assert_same(torch.autograd.grad(found.sum(), x), torch.autograd.grad(expected.sum(), x))


def test_a_change_of_grad_mode_outlasts_the_call():
    def switch_off(x):
        torch.set_grad_enabled(False)
        return x + 1

    fast = through_dynamo(switch_off)
    for _ in range(2):
        with torch.enable_grad():
            fast(torch.ones(1))
            assert not torch.is_grad_enabled()


@torch.no_grad()
def test_an_unknown_op_runs_in_pytorch_and_the_rest_does_not():
    class Spectral(nn.Module):
        def __init__(self):
            super().__init__()
            self.before, self.after = small_network(), nn.Conv2d(48, 2, 1)

        def forward(self, x):
            y = self.before(x)
            with torch.autocast("cpu", enabled=False):
                for _ in range(2):
                    y = torch.lgamma(y.abs() + 1)
            sign, size = torch.linalg.slogdet(y[0, 0, :2, :2])
            return self.after(y) * sign, size.exp(), x.shape[3]

    model, line = Spectral(), Spectral.forward.__code__.co_firstlineno + 4
    with pytest.raises(boxwright.UnsupportedError, match="lgamma"):
        through_dynamo(model)(torch.rand(1, 3, 8, 9))

    fast = torch.compile(model, backend="boxwright", dynamic=True)
    with pytest.warns(boxwright.FallbackWarning) as caught:  # noqa: PT031
        for width in (9, 10, 11):
            x = torch.rand(1, 3, 8, width)
            assert_same(fast(x), model(x))
    assert len(caught) == 2
    assert f"test_graphs.py:{line}" in str(caught[0].message)
    assert "To compile it" in str(caught[0].message)
    with ops_run_by_pytorch() as ops:
        fast(x)
    assert "lgamma" in ops
    assert not ops & {"conv2d", "exp"}


def test_a_transform_inside_the_graph():
    def rows(x):
        return torch.vmap(lambda row: torch.lgamma(row) * row.sum())(x) + 1

    x = torch.rand(3, 4)
    with pytest.warns(boxwright.FallbackWarning):
        assert_same(torch.compile(rows, backend="boxwright")(x), rows(x))


def test_training_updates_statistics_once():
    model, twin, x = small_network().train(), small_network().train(), torch.rand(2, 3, 6, 6)
    twin.load_state_dict(model.state_dict())
    through_dynamo(model)(x).square().sum().backward()
    twin(x).square().sum().backward()
    assert_same(dict(model.state_dict()), dict(twin.state_dict()))
    assert_same(model[0].weight.grad, twin[0].weight.grad)
