import sys
import types

import pytest
import torch
from torch import nn

import boxwright
from support import assert_same, compilations, counting_programs, dynamo_graphs, through_dynamo


@torch.no_grad()
def test_a_registered_model_is_one_program_either_way():
    class Filter(nn.Module):
        def large_enough(self, boxes):
            return torch.from_numpy((boxes.numpy()[:, 2:] - boxes.numpy()[:, :2]).min(axis=1) >= 8)

        def forward(self, boxes):
            return boxes[self.large_enough(boxes)]

    def large_enough(self, boxes):
        return (boxes[:, 2:] - boxes[:, :2]).amin(dim=1) >= 8

    boxwright.register_adapter({(Filter, "large_enough"): large_enough}, models=[Filter])
    model, graphs = Filter(), dynamo_graphs()
    for fast in (boxwright.compile(model, strict=True), through_dynamo(model)):
        with counting_programs() as programs:
            for count in (50, 0, 1, 200):
                boxes = torch.rand(count, 4) * 10 + torch.tensor([0, 0, 10, 10])
                assert_same(fast(boxes), model(boxes))
        assert len(programs) == 1
    assert dynamo_graphs() == graphs


def test_a_replacement_reaches_compiled_models_and_never_eager(monkeypatch):
    library = types.ModuleType("library")
    library.activate = original = lambda x: x + 1
    monkeypatch.setitem(sys.modules, "library", library)
    fast, x = boxwright.compile(lambda x: library.activate(x), strict=True), torch.zeros(1)
    results = [fast(x).item()]
    for offset in (2, 3):
        boxwright.register_adapter({(library, "activate"): lambda x, offset=offset: x + offset})
        results += [fast(x).item(), fast(x).item()]
    assert results == [1, 2, 2, 3, 3]
    assert compilations(fast) == 3
    assert library.activate is original


class Base(nn.Module):
    def helper(self, x):
        return x

    @staticmethod
    def static(x):
        return x


class Derived(Base):
    pass


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"replacements": {"helper": abs}}, TypeError, r"\(class or module, name\), got 'helper'"),
        ({"replacements": {(Base(), "helper"): abs}}, TypeError, r"\(class or module, name\)"),
        ({"replacements": {(Base, "missing"): abs}}, ValueError, "Base does not itself define .* 'missing'"),
        ({"replacements": {(Derived, "helper"): abs}}, ValueError, "Derived does not itself define"),
        ({"replacements": {(Base, "static"): abs}}, ValueError, "plain function or method 'static'"),
        ({"replacements": {(Base, "helper"): 3}}, TypeError, "a function for Base.helper, got 3"),
        ({"replacements": {(Base, "helper"): abs}, "models": [Base()]}, TypeError, "subclasses of nn.Module"),
    ],
)
def test_a_bad_adapter_is_refused_whole(arguments, error, message):
    with pytest.raises(error, match=message):
        boxwright.register_adapter(**arguments)
    assert boxwright.compile(Base().helper, strict=True)(-torch.ones(1)).item() == -1
