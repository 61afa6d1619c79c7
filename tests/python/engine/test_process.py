"""Threads, forks, signals and memory."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import boxwright
from support import assert_same, compilations, small_network

pytestmark = pytest.mark.usefixtures("_two_threads")


def test_threads_share_a_model_from_its_first_call():
    model = small_network().requires_grad_(False)
    images = [torch.rand(1, 3, 20 + 7 * i, 50 - 5 * i) for i in range(4)]
    fast = boxwright.compile(model, strict=True)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fast, images * 10))
    assert_same(results, [fast(image) for image in images] * 10, tolerance=0)
    assert_same(results[:4], [model(image) for image in images], 1e-4)
    assert compilations(fast) == 1


def test_results_do_not_depend_on_the_thread_count():
    model, x = small_network(), torch.rand(2, 3, 70, 90)
    results = [boxwright.compile(model, options={"threads": threads})(x) for threads in (1, 2, 5)]
    assert_same(results, [results[0]] * 3, tolerance=0)


def test_the_thread_count_follows_torch_unless_it_is_set():
    script = """
import os, torch, boxwright
x = torch.ones(3)
def started(fast):
    fast(x)
    return len(os.listdir("/proc/self/task"))
torch.set_num_threads(3)
following, fixed = boxwright.compile(torch.relu), boxwright.compile(torch.relu, options={"threads": 7})
base = started(following)
print(started(fixed) - base, end=" ")
torch.set_num_threads(1)
base = started(fixed)
print(started(following) - base)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "4 -6\n"


@pytest.mark.filterwarnings("ignore:This process.*fork")
@torch.no_grad()
def test_a_forked_child_can_call_and_compile():
    model, x = small_network(), torch.rand(1, 3, 40, 40)
    fast = boxwright.compile(model, strict=True, options={"threads": 3})
    expected = fast(x).numpy().tobytes()
    child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.alarm(120)
            status = int(any(f(x).numpy().tobytes() != expected for f in (fast, boxwright.compile(model, strict=True))))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert fast(x).numpy().tobytes() == expected


@pytest.fixture
def _interruptible():
    """A shell's background job starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("_interruptible")
@torch.no_grad()
def test_ctrl_c_stops_a_long_call():
    # One step of 10^13 terms: the test would not end if only the gaps between steps were checked.
    fast = boxwright.compile(lambda x: (x[:, None] * x).sin().sum(), strict=True)
    small = torch.rand(5)
    expected = fast(small)
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    large = torch.rand(3_000_000)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        fast(large)
    assert torch.equal(fast(small), expected)


@pytest.mark.parametrize("side", [300_000, 2**31])
@torch.no_grad()
def test_a_size_that_cannot_be_allocated(side):
    model, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3)), torch.rand(1, 3, 8, 8)
    fast = boxwright.compile(model, strict=True)
    huge = torch.zeros(()).expand(1, 3, side, side // 4)
    for _ in range(2):
        with pytest.raises(boxwright.Error, match=rf"(out of memory|overflows).*\n.*input: float32\[1, 3, {side}"):
            fast(huge)
        assert_same(fast(x), model(x))


def test_running_out_of_memory_partway_is_a_memory_error():
    fast = boxwright.compile(lambda x: x[x > 0][:, None] + x[x > 0], strict=True)
    with pytest.raises(MemoryError, match="out of memory"):
        fast(torch.ones(2_000_000))
    assert fast(torch.ones(2)).tolist() == [[2, 2], [2, 2]]
