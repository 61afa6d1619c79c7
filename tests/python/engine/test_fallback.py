"""What cannot be compiled is an error under strict=True, and otherwise runs in PyTorch and is reported once."""

import functools
import random
import types
import warnings

import pytest
import torch
from torch import nn

import boxwright
from support import assert_same, small_network


def swallowing(x):
    try:
        return torch.linalg.inv(x)
    except RuntimeError:
        return x


OBSTACLES = {
    "is not supported": lambda x: torch.fft.rfft(x).real,
    "reducing by a product": lambda x: x.scatter_reduce(0, x.argsort(0), x, "prod"),
    "linalg_inv": swallowing,
    "Tensor.numpy": lambda x: torch.from_numpy(x.numpy() * 2),
    "Tensor.storage_offset": lambda x: x + x.storage_offset(),
    "print": lambda x: print(end="") or x + 1,
    "text that was made from a size": lambda x: f"{x.shape[0]} rows",
    "random generator": lambda x: x * (random.random() < 2),
    "default generator": lambda x: x * (torch.rand((), generator=torch.Generator()) < 2),
    "TypeError while tracing": lambda x: x * {x.shape[0]: 2}[x.shape[0]],
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_obstacle(reason):
    function, x = OBSTACLES[reason], torch.rand(3, 3)
    with pytest.raises(boxwright.UnsupportedError, match=reason):
        boxwright.compile(function, strict=True)(x)

    fast = boxwright.compile(function)
    with pytest.warns(boxwright.FallbackWarning, match=reason) as caught:
        results = [fast(x), fast(x)]
    assert_same(results, [function(x)] * 2)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert len(boxwright.stats(fast).fallbacks) == 1


def test_the_report_names_the_module_and_the_line():
    class Spectrum(nn.Module):
        def forward(self, x):
            return torch.linalg.eigvalsh(x)

    line = Spectrum.forward.__code__.co_firstlineno + 1
    with pytest.raises(boxwright.UnsupportedError, match=rf"\n  at 1.0 \(test_fallback.py:{line}\)"):
        boxwright.compile(nn.Sequential(nn.ReLU(), nn.Sequential(Spectrum())), strict=True)(torch.eye(2))


@torch.no_grad()
def test_a_hook_with_side_effects_runs_once_for_each_call():
    model, x, seen = small_network(), torch.rand(1, 3, 6, 6), []
    fast = boxwright.compile(model)
    fast(x)
    with model[0].register_forward_hook(lambda module, args, out: seen.append(out)):
        with pytest.raises(boxwright.UnsupportedError, match="changes Python state \\('seen'\\)"):
            boxwright.compile(model, strict=True)(x)
        assert seen == []
        with pytest.warns(boxwright.FallbackWarning):
            fast(x)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            fast(x)
    assert_same(seen, [model[0](x)] * 2)


def test_a_counter_in_the_model_keeps_counting():
    class Counting(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    fast = boxwright.compile(Counting())
    with pytest.warns(boxwright.FallbackWarning):
        assert [fast(torch.ones(1)).item() for _ in range(3)] == [1, 2, 3]


def test_a_memoised_tensor_is_compiled_and_leaves_the_cache_usable():
    table = functools.cache(lambda size: torch.arange(size))
    assert boxwright.compile(lambda x: x + table(3), strict=True)(torch.ones(3)).tolist() == [1, 2, 3]
    assert table(3).tolist() == [0, 1, 2]


def test_a_lazy_import_is_no_side_effect_and_what_it_brings_is_watched():
    library = types.ModuleType("library")
    library.__getattr__ = lambda name: vars(library).setdefault(name, types.SimpleNamespace(gain=2))
    fast = boxwright.compile(lambda x: x * library.options.gain, strict=True)
    assert fast(torch.ones(1)).item() == 2
    library.options = types.SimpleNamespace(gain=3)
    assert fast(torch.ones(1)).item() == 3


def test_a_changed_list_argument():
    items = [torch.ones(1)]
    with pytest.warns(boxwright.FallbackWarning, match="changes a list"):
        boxwright.compile(lambda xs: xs.append(xs[0] + 1))(items)
    assert_same(items, [torch.ones(1), torch.full((1,), 2.0)])


def test_another_device():
    with pytest.warns(boxwright.FallbackWarning, match="only CPU and CUDA tensors"):
        assert boxwright.compile(torch.relu)(torch.empty(2, device="meta")).is_meta


def test_a_capture_leaves_no_patch_behind():
    before = dict(globals()), torch.is_grad_enabled
    with pytest.raises(boxwright.UnsupportedError):
        boxwright.compile(OBSTACLES["print"], strict=True)(torch.ones(1))
    assert (dict(globals()), torch.is_grad_enabled) == before
