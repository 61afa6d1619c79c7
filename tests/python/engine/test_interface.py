import collections
import copy
import dataclasses
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn

import boxwright
from support import assert_same, check, compilations, small_network

Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Record:
    value: torch.Tensor
    name: str


def test_the_result_has_the_originals_structure():
    def function(inputs, *, scale=1):
        x = inputs["x"] * scale
        return {
            "pair": Pair(x.min(), x.max()),
            "rest": [None, "text", (x.shape, 3)],
            "ordered": collections.OrderedDict(b=x),
        }

    fast = boxwright.compile(function, strict=True)
    for x in (torch.rand(2, 3), torch.rand(4, 1)):
        assert_same(fast({"x": x}, scale=2), function({"x": x}, scale=2))
    assert compilations(fast) == 1


def test_plain_objects_are_arguments_and_results():
    result = boxwright.compile(lambda record: Record(record.value + 1, record.name * 2), strict=True)(
        Record(torch.zeros(1), "a")
    )
    assert (type(result), result.value.tolist(), result.name) == (Record, [1], "aa")


def test_arguments_that_compare_equal_are_told_apart():
    check(lambda x, k: x * k, *((torch.arange(3), k) for k in (1, 1.0, True, 1)), graphs=3)


def test_a_function_without_tensor_arguments():
    check(lambda n: torch.arange(n) * 2, (3,))


def test_attributes_and_state_are_the_originals():
    model = small_network()
    model.note = "mine"
    fast = boxwright.compile(model)
    assert isinstance(fast, nn.Module)
    assert list(fast.state_dict()) == list(model.state_dict())
    assert all(a is b for a, b in zip(fast.parameters(), model.parameters(), strict=True))
    assert (fast.note, fast[0], len(fast), list(fast)) == ("mine", model[0], 4, list(model))
    fast.note = "ours"
    assert model.note == "ours"
    assert fast.train() is fast
    assert model[1].training
    with pytest.raises(AttributeError, match="'Sequential' object has no attribute 'absent'"):
        _ = fast.absent


def test_a_compiled_module_inside_another():
    inner = small_network()
    outer = nn.Sequential(boxwright.compile(inner, strict=True), nn.Flatten()).eval()
    assert list(outer.state_dict()) == [f"0.{key}" for key in inner.state_dict()]
    outer.load_state_dict(outer.state_dict())
    check(outer, (torch.rand(1, 3, 6, 6),))


def test_a_decorated_method_sees_its_instance():
    class Scaler(nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        @boxwright.compile
        def forward(self, x):
            return x * self.factor

    two, three = Scaler(2), Scaler(3)
    assert [module(torch.ones(1)).item() for module in (two, three, two)] == [2, 3, 2]
    clone = copy.deepcopy(two)
    clone.factor = 5
    assert clone(torch.ones(1)).item() == 5
    assert boxwright.stats(two.forward).fallbacks == []


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda fast: pickle.loads(pickle.dumps(fast))])
@torch.no_grad()
def test_a_copy_is_compiled_and_has_weights_of_its_own(duplicate):
    fast, x = boxwright.compile(small_network(), strict=True), torch.rand(1, 3, 6, 6)
    expected = fast(x)
    other = duplicate(fast)
    fast[0].weight.zero_()
    assert_same(other(x), expected)
    assert compilations(other) == 1


def test_dropping_a_compiled_model_frees_the_original():
    model = small_network()
    check(model, (torch.rand(1, 3, 6, 6),))
    watched = weakref.ref(model), weakref.ref(model[0].weight)
    del model
    gc.collect()
    assert [reference() for reference in watched] == [None, None]


@pytest.mark.parametrize(
    ("model", "settings", "error", "message"),
    [
        (3, {}, TypeError, "model: expected an nn.Module or a function, got 3"),
        (nn.ReLU, {}, TypeError, "model: expected"),
        (torch.relu, {"strict": "yes"}, TypeError, "strict: expected True or False"),
        (torch.relu, {"mode": "fastest"}, ValueError, r"mode: expected one of \['default'.*got 'fastest'"),
        (torch.relu, {"options": {"thread": 2}}, ValueError, r"options: expected keys among \['codegen', 'lists', "),
        (torch.relu, {"options": {"threads": 0}}, ValueError, r"options\['threads'\]: expected an integer"),
    ],
)
def test_bad_settings(model, settings, error, message):
    with pytest.raises(error, match=message):
        boxwright.compile(model, **settings)


def test_a_compiled_call_runs_no_pytorch_op():
    fast, x = boxwright.compile(small_network(), strict=True), torch.rand(1, 3, 9, 9)
    with torch.no_grad():
        fast(x)
        with torch.profiler.profile() as profile:
            fast(x).relu()
    assert [event.name for event in profile.events()] == ["aten::relu", "aten::clamp_min"]


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2),
        lambda x: x[:, :, 2:-1, 1::2],
        lambda x: x[:, :1].expand(-1, 3, -1, -1),
    ],
)
def test_any_input_layout(view):
    x = torch.rand(2, 3, 12, 14)
    fast = check(small_network(), (x,), (view(x),))
    assert torch.equal(fast(view(x)), fast(view(x).contiguous()))
