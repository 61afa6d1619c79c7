"""Allocations that fail, and loops that must not grow."""

import collections
import ctypes
import gc
import os
import subprocess
import sys

import pytest
import torch
from torch import nn

import boxwright
from boxwright._capture.session import Session
from saving import tiny_mask_rcnn
from support import assert_same, small_network
from tools.bench.without_torch import bytes_in
from tools.workload import photo


def test_every_allocation_may_fail_and_the_model_still_trains():
    script = """
import resource, torch, boxwright
from support import small_network
from tools.bench.without_torch import bytes_in

def within(room, action):
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (bytes_in("VmSize") + room, before[1]))
    try:
        return action()
    except boxwright.OutOfMemoryError:
        return None
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)

def trainer():
    fast = boxwright.compile(lambda x: model(x).square().mean(), strict=True, options={"threads": 2})
    backward(fast(x[..., :8, :8]))
    return fast

def backward(loss):
    return torch.autograd.grad(loss, list(model.parameters()))

model, x = small_network(), torch.rand(1, 3, 150, 150)
expected, failed = backward(trainer()(x)), set()
for megabytes in range(1, 40, 3):
    fast = trainer()  # With no arena from earlier calls.
    if (loss := within(megabytes << 20, lambda: fast(x))) is None:
        failed.add("forward")
        loss = fast(x)
    if (found := within(megabytes << 20, lambda: backward(loss))) is None:
        failed.add("backward")
        found = backward(fast(x))
    assert all(map(torch.equal, found, expected))
    del fast, loss
print(*sorted(failed))
"""
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout) == (0, "backward forward\n"), result.stderr


def test_running_out_of_memory_in_a_capture_is_not_remembered_as_an_obstacle(monkeypatch):
    def exhausted(*_):
        raise MemoryError

    fast, x = boxwright.compile(torch.sin), torch.rand(3)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):  # noqa: PT012
        patch.setattr(Session, "call", exhausted)
        fast(x)
    assert_same(fast(x), x.sin())
    assert (boxwright.stats(fast).compilations, boxwright.stats(fast).fallbacks) == (1, [])


class MallocInfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in (
            "arena",
            "ordblks",
            "smblks",
            "hblks",
            "hblkhd",
            "usmblks",
            "fsmblks",
            "uordblks",
            "fordblks",
            "keep",
        )
    ]


def holdings():
    """Counts that, unlike resident memory, do not depend on what the allocators keep for later."""
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    heap = mallinfo()
    return {
        "objects": len(gc.get_objects()),
        "heap bytes": heap.uordblks,
        "mapped bytes": bytes_in("VmData") - heap.arena,
        "threads": len(os.listdir("/proc/self/task")),
        "files": len(os.listdir("/proc/self/fd")),
    }


ROUNDS = 12
# What a round may add: less than one object, small block, thread or file, and far less than one of its buffers.
ALLOWED = {"objects": 1, "heap bytes": 2048, "mapped bytes": 256 << 10, "threads": 0.1, "files": 0.1}


def growing(action):
    """What goes on growing. Caches fill and tables double now and then, so it must do so in each of three spells."""
    growth = collections.defaultdict(list)
    action()
    for _ in range(3):
        before = holdings()
        for _ in range(ROUNDS):
            action()
        for name, count in holdings().items():
            growth[name].append((count - before[name]) / ROUNDS)
        if not (found := {name: each for name, each in growth.items() if min(each) >= ALLOWED[name]}):
            break
    return found


def image():
    return torch.rand(1, 3, 64, 64 + torch.randint(32, ()).item())


def test_a_leak_is_noticed():
    kept, fast = [], boxwright.compile(small_network(), strict=True)
    assert growing(lambda: kept.append(fast(image()))).keys() == {"objects", "heap bytes", "mapped bytes"}


def compiled(model):
    return boxwright.compile(model, strict=True, options={"threads": 2})


def refused_call(model):
    with pytest.raises(boxwright.InputError):
        model(torch.rand(1, 4, 8, 8))


class Stubborn(nn.Module):
    def forward(self, x):
        return torch.fft.rfft(x).abs()


LIFETIMES = {
    "inference": lambda: torch.no_grad()(compiled(small_network()))(image()),
    "training": lambda: compiled(small_network().train())(image()).sum().backward(),
    "no backward": lambda: compiled(small_network())(image()),
    "an error": lambda: refused_call(compiled(small_network())),
    "in parts": lambda: boxwright.compile(nn.Sequential(small_network(), Stubborn()))(image()),
    "a detector": lambda: torch.no_grad()(compiled(tiny_mask_rcnn()))([photo(size=(40, 60))]),
}


@pytest.mark.filterwarnings("ignore::boxwright.FallbackWarning")
@pytest.mark.parametrize("lifetime", LIFETIMES)
def test_models_are_compiled_and_dropped_without_growth(lifetime):
    assert growing(LIFETIMES[lifetime]) == {}


def test_models_are_loaded_and_dropped_without_growth(tmp_path):
    boxwright.export(small_network(), (image(),), tmp_path / "model.bxw")
    assert growing(lambda: boxwright.load(tmp_path / "model.bxw", threads=2)(image())) == {}


def step(fast):
    fast(image()).sum().backward()
    torch.optim.SGD(fast.parameters(), 1e-9).step()


def new_weights(fast):
    fast.load_state_dict(small_network().state_dict(), assign=True)
    with torch.no_grad():
        fast(image())


CALLS = {
    "no backward": lambda fast: fast(image()),
    "a retained graph": lambda fast: fast(image()).sum().backward(retain_graph=True),
    "optimiser steps": step,
    "new weights": new_weights,
    "errors": refused_call,
}


@pytest.mark.parametrize("call", CALLS)
def test_one_model_is_called_without_growth(call):
    fast = compiled(small_network())
    assert growing(lambda: CALLS[call](fast)) == {}
