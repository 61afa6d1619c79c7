"""Threads that share a model."""

import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import boxwright
from saving import tiny_mask_rcnn
from support import assert_same, compilations, small_network, through_dynamo
from tools.workload import photo

pytestmark = pytest.mark.usefixtures("_two_threads")

SIZES = [(60, 200), (200, 60), (96, 96), (41, 57)]


def at_once(task, inputs, repeats=5):
    """Each input on a thread of its own, several times. The first calls start together."""
    start = threading.Barrier(len(inputs))

    def work(each):
        start.wait()
        return [task(each) for _ in range(repeats)]

    with ThreadPoolExecutor(len(inputs)) as pool:
        return list(pool.map(work, inputs))


def check_against_serial(make_task, inputs, repeats=5):
    serial = list(map(make_task(), inputs))
    assert_same(at_once(make_task(), inputs, repeats), [[each] * repeats for each in serial], tolerance=0)
    return serial


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
def test_four_threads_give_a_detector_a_size_each(mode):
    def make_task():
        compiled.append(fast := boxwright.compile(tiny_mask_rcnn(), strict=True, options={"threads": 2}))
        return mode()(lambda image: fast([image])[0])

    compiled = []
    serial = check_against_serial(make_task, [photo(size=size) for size in SIZES])
    assert all(len(found["boxes"]) for found in serial)
    assert list(map(compilations, compiled)) == [1, 1]


def test_threads_run_forward_and_backward():
    def make_task():
        fast = boxwright.compile(model, strict=True, options={"threads": 2})
        return lambda x: torch.autograd.grad(fast(x).square().mean(), [x, *model.parameters()])

    model = small_network()
    check_against_serial(make_task, [torch.rand(1, 3, *size, requires_grad=True) for size in SIZES])


def test_calls_wait_for_backward_in_any_order_and_on_any_thread():
    def gradients(y):
        return torch.autograd.grad(y.square().mean(), list(model.parameters()), retain_graph=True)

    model, inputs = small_network(), [torch.rand(1, 3, *size) for size in SIZES]
    fast = boxwright.compile(model, strict=True)
    serial = [gradients(fast(x)) for x in inputs]
    pending = list(map(fast, inputs))
    assert_same(at_once(gradients, pending * 2, 2), [[each] * 2 for each in serial * 2], tolerance=0)


def test_threads_that_need_different_programs():
    def function(x):
        return x.sin() if x.sum() > 0 else x[x > -1] * 2

    def make_task():
        return boxwright.compile(function, strict=True)

    check_against_serial(make_task, [torch.rand(5), -2 * torch.rand(7), torch.rand(2, 3), torch.rand(4).double()], 20)


def test_threads_share_a_model_of_the_backend():
    model, inputs = small_network(), [torch.rand(1, 3, *size) for size in SIZES]
    fast = torch.no_grad()(through_dynamo(model, dynamic=True))
    assert_same(at_once(fast, inputs, 2), [[fast(x)] * 2 for x in inputs], tolerance=0)


@pytest.fixture
def _only_voluntary_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    yield
    sys.setswitchinterval(before)


@pytest.mark.usefixtures("_only_voluntary_switches")
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_another_thread_runs_during_the_kernels(direction, monkeypatch):
    def watched(*arguments):
        before = len(ticks)
        results = run(*arguments)
        progress.append(len(ticks) > before)
        return results

    def tick():
        while not done.wait(0.0001):
            ticks.append(None)

    fast, x = boxwright.compile(lambda x: (x[:, None] * x).sin().sum(), strict=True), torch.rand(2000).requires_grad_()
    loss, run, ticks, progress, done = fast(x), boxwright._native.Executable.run, [], [], threading.Event()
    monkeypatch.setattr(boxwright._native.Executable, "run", watched)
    # Off the main thread, a call never takes the GIL to look for signals.
    with ThreadPoolExecutor(2) as pool:
        pool.submit(tick)
        try:
            while len(progress) < 100 and not any(progress):
                pool.submit(lambda: fast(x) if direction == "forward" else loss.backward(retain_graph=True)).result()
        finally:
            done.set()
    assert any(progress)


def in_another_thread(action):
    thread = threading.Thread(target=action)
    thread.start()
    thread.join()


@pytest.fixture
def _idle_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        yield


@pytest.mark.usefixtures("_idle_thread")
def test_only_the_models_own_draws_keep_it_from_compiling():
    def bystander(x):
        boxwright._native.run_untraced(in_another_thread, random.random)  # Starting it is no part of the model.
        return x + 1

    assert boxwright.compile(bystander, strict=True)(torch.zeros(1)).item() == 1
    for draw in (random.random, lambda: random.randrange(5)):
        with pytest.raises(boxwright.UnsupportedError, match="draws from a random generator of Python's"):
            boxwright.compile(lambda x, draw=draw: x + draw(), strict=True)(torch.zeros(1))


def test_compiling_does_not_rewind_the_draws_of_other_threads(monkeypatch):
    def run_beside_a_draw(*arguments):
        in_another_thread(lambda: draws.append(torch.rand(()).item()))
        return run(*arguments)

    draws, run = [], boxwright._native.Executable.run
    monkeypatch.setattr(boxwright._native.Executable, "run", run_beside_a_draw)
    boxwright.compile(lambda x: x + 1 if x.sum() > 0 else x, strict=True)(torch.ones(1))
    assert len(set(draws)) == len(draws) > 1
