"""Forks, DataLoader workers, pickles and copies."""

import copy
import io
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import boxwright
from support import assert_same, compilations, small_network

pytestmark = [
    pytest.mark.filterwarnings("ignore:This process.*fork", "ignore:This DataLoader will create"),
    pytest.mark.usefixtures("_two_threads"),
]


def holds_in_a_fork(condition):
    def check():
        torch.set_num_threads(1)  # PyTorch's own threads do not survive a fork.
        assert condition()

    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(300)
    child.kill()
    return child.exitcode == 0


def backward_on_both_sides_of_a_fork():
    def gradient(y):
        return torch.autograd.grad(y.sum(), model[0].weight)[0]

    model, x = small_network(), torch.rand(1, 3, 40, 40)
    fast = boxwright.compile(model, strict=True, options={"threads": 3})
    pending = fast(x)
    assert holds_in_a_fork(lambda: torch.equal(gradient(pending), gradient(fast(x))))
    assert_same(gradient(pending), gradient(model(x)), tolerance=1e-4)


def test_a_forked_child_finishes_a_pending_backward_and_trains_on():
    """In a new process: PyTorch refuses any backward in the child of one that has run one."""
    parent = multiprocessing.get_context("spawn").Process(target=backward_on_both_sides_of_a_fork)
    parent.start()
    parent.join(300)
    assert parent.exitcode == 0


def test_a_fork_while_other_threads_call_and_compile():
    def keep_busy(make):
        while not done.is_set():
            make()(x)

    def fresh():
        return boxwright.compile(model, strict=True, options={"threads": 2})

    model, x, done = small_network().requires_grad_(False), torch.rand(1, 3, 40, 40), threading.Event()
    fast = fresh()
    expected = fast(x)
    with ThreadPoolExecutor(2) as pool:
        busy = [pool.submit(keep_busy, make) for make in (fresh, lambda: fast)]
        try:
            for _ in range(5):
                assert holds_in_a_fork(lambda: all(torch.equal(each(x), expected) for each in (fast, fresh())))
        finally:
            done.set()
    assert [each.result() for each in busy] == [None, None]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_dataloader_workers_use_a_model_that_has_been_called(start):
    fast = boxwright.compile(small_network().requires_grad_(False), strict=True, options={"threads": 2})
    images = [torch.rand(1, 3, 20 + i, 30) for i in range(4)]
    expected = list(map(fast, images))
    workers = 2 if start == "fork" else 1
    loader = DataLoader(images, None, num_workers=workers, collate_fn=fast, multiprocessing_context=start, timeout=300)
    assert_same(list(loader), expected, tolerance=0)
    assert_same(list(map(fast, images)), expected, tolerance=0)


def through_torch_save(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


DUPLICATES = [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value)), through_torch_save]


@boxwright.compile
def decorated(x):
    return x * 2


def plain(x):
    return x * 2


@pytest.mark.parametrize("duplicate", DUPLICATES)
@pytest.mark.parametrize("fast", [decorated, boxwright.compile(plain)])
def test_a_copy_of_a_function(fast, duplicate):
    other = duplicate(fast)
    assert other(torch.ones(1)).item() == 2
    assert compilations(other) == 1


@pytest.mark.parametrize("duplicate", DUPLICATES[:2])
def test_a_copy_is_compiled_though_the_model_has_its_own_way_to_copy(duplicate):
    model, x = nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)), torch.rand(4, 3)
    other = duplicate(boxwright.compile(model, strict=True))
    assert_same(other(x), model(x))
    assert compilations(other) == 1


@pytest.mark.parametrize("duplicate", DUPLICATES[1:])
def test_a_copy_of_a_training_model_with_a_compiled_part_learns_apart(duplicate):
    model, x = nn.Sequential(boxwright.compile(small_network().train(), strict=True), nn.ReLU()), torch.rand(2, 3, 9, 9)
    pending = model(x).sum()
    other = duplicate(model)
    other(x).sum().backward()
    assert all(parameter.grad is None for parameter in model.parameters())
    assert [each[0][1].num_batches_tracked.item() for each in (model, other)] == [1, 2]
    pending.backward()
    assert_same([p.grad for p in other.parameters()], [p.grad for p in model.parameters()], tolerance=0)
    assert compilations(other[0]) == 1
