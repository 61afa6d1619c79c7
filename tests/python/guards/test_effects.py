"""What a program could not repeat is an obstacle. What it need not repeat is not."""

import collections
import contextlib
import contextvars
import datetime
import functools
import heapq
import io
import itertools
import logging
import math
import os
import pathlib
import queue
import random
import re
import threading
import time
import types
import warnings
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch
import tqdm
from torch import nn

import boxwright
from support import assert_same, check, compilations


class Iterable:
    def __init__(self):
        self.frames = itertools.count(1)

    def __iter__(self):
        return self.frames


class Dots(dict):
    __getattr__, __setattr__ = dict.get, dict.__setitem__


def filled(line):
    for number in range(1, 9):
        line.put(number)
    return line


def counting(state):
    state.count = getattr(state, "count", 0) + 1
    return state.count


def adding(array):
    array[:1] += 1
    return int(array[0])


# The cause, what makes the state, and what reads a number from it.
OBSTACLES = [
    ("iterator", lambda: itertools.count(1), next),
    ("iterator", lambda: iter(range(1, 9)), lambda frames: next(frame for frame in frames)),
    ("iterator", lambda: (frame for frame in range(1, 9)), lambda frames: frames.send(None)),
    ("iterator", Iterable, lambda frames: sum(itertools.islice(frames, 1))),
    ("queue", lambda: filled(queue.Queue()), lambda line: line.get()),
    ("queue", lambda: filled(queue.SimpleQueue()), lambda line: line.get()),
    ("random generator", lambda: np.random.default_rng(0), lambda generator: float(generator.uniform(1, 9))),
    ("random generator", lambda: random.Random(0), lambda generator: generator.uniform(1, 9)),
    ("random generator", list, lambda _: np.random.rand() < 2),
    ("random generator", list, lambda _: np.random.default_rng().random() < 2),
    ("random generator", list, lambda _: random.Random().random() < 2),
    ("changes Python state", threading.Lock, lambda lock: lock.acquire(blocking=False)),
    ("clock", list, lambda _: time.monotonic() > 0),
    ("clock", list, lambda _: datetime.datetime.now().year > 0),
    ("file", lambda: pathlib.Path(__file__), lambda path: len(path.read_text())),
    ("file", lambda: pathlib.Path(__file__), lambda path: path.exists()),
    ("file", lambda: io.StringIO("12345678"), lambda file: int(file.read(1))),
    ("state of its own", list, lambda _: os.times().elapsed > 0),
    ("changes Python state", types.SimpleNamespace, counting),
    ("changes Python state", threading.local, counting),
    ("changes Python state", lambda: Dots(count=0), counting),
    ("changes Python state", lambda: functools.lru_cache(1)(abs), lambda cached: cached(1) + cached(2)),
    ("changes Python state", lambda: type("Counts", (), {}), counting),
    ("changes Python state", lambda: type("Counts", (), {"__slots__": ("count",)})(), counting),
    ("changes Python state", lambda: collections.deque(range(9)), lambda frames: frames.popleft()),
    ("changes Python state", lambda: collections.deque([0], 2), lambda last: last.append(last[-1] + 1) or sum(last)),
    ("changes Python state", lambda: list(range(9)), heapq.heappop),
    ("changes Python state", lambda: [1, 2, 3], lambda frames: frames.reverse() or frames[0]),
    ("changes Python state", lambda: dict.fromkeys(range(9)), lambda frames: frames.popitem()[0]),
    ("changes Python state", lambda: dict.fromkeys(range(9), 0), lambda d: d.pop(first := next(iter(d))) + first),
    ("changes Python state", set, lambda seen: seen.add(len(seen)) or len(seen)),
    ("changes Python state", collections.Counter, lambda seen: seen.update("a") or seen["a"]),
    ("changes Python state", lambda: collections.defaultdict(int), lambda seen: seen[len(seen)] + len(seen)),
    ("changes Python state", lambda: contextvars.ContextVar("count"), lambda v: v.set(v.get(0) + 1) and v.get()),
    ("changes Python state", lambda: np.zeros(2), adding),
    ("changes Python state", lambda: np.zeros(2), lambda array: int(np.add(array, 1, array)[0])),
]


@pytest.mark.parametrize(("cause", "make", "read"), OBSTACLES)
def test_an_obstacle_is_reported_and_gives_eagers_answers(cause, make, read):
    ours, theirs, x = make(), make(), torch.ones(1)

    def function(x):
        return x * read(ours)

    with pytest.raises(boxwright.UnsupportedError, match=rf"{cause}.*\n  at test_effects.py:\d+"):
        boxwright.compile(function, strict=True)(x)
    fast = boxwright.compile(function)
    with pytest.warns(boxwright.FallbackWarning, match=cause):
        found = [fast(x) for _ in range(5)]
    assert_same(found, [x * read(theirs) for _ in range(5)])


def test_the_error_names_the_line_that_wrote():
    class Counting(nn.Module):
        def forward(self, x):
            y = x + 1
            self.calls = getattr(self, "calls", 0) + 1
            return y * 2

    line = Counting.forward.__code__.co_firstlineno + 2
    model = nn.Sequential(Counting())
    with pytest.raises(boxwright.UnsupportedError, match=rf"\('calls'\).*\n  at 0 \(test_effects.py:{line}\)"):
        boxwright.compile(model, strict=True)(torch.ones(1))
    assert not hasattr(model[0], "calls")


@pytest.fixture
def log():
    """A logger, whose `lines` are those that it has given."""
    logger = logging.Logger("effects")
    logger.lines = []
    logger.addHandler(type("Kept", (logging.Handler,), {"emit": lambda _, record: logger.lines.append(record)})())
    return logger


def test_a_log_line_on_every_call_is_given_once_for_each(log):
    fast = boxwright.compile(lambda x: log.warning("called") or x * 2)
    with pytest.warns(boxwright.FallbackWarning, match="log line"):
        assert [fast(torch.ones(1)).item() for _ in range(4)] == [2] * 4
    assert len(log.lines) == 4


def test_a_log_line_is_an_obstacle_only_while_its_level_is_on():
    log = logging.getLogger("effects.levels")
    fast = check(lambda x: log.debug("called") or x * 2, (torch.ones(1),))
    log.setLevel(logging.DEBUG)
    with pytest.raises(boxwright.UnsupportedError, match="log line"):
        fast(torch.ones(1))


def test_messages_that_are_given_once(log, capsys):
    said = set()

    def function(x):
        if "first" not in said:
            said.add("first")
            log.warning(f"shape {tuple(x.shape)}")
            print("printed")
        cached_warning("cached")
        warnings.warn("warned", stacklevel=1)
        return x * 2

    cached_warning = functools.cache(lambda message: log.warning(message))
    fast = boxwright.compile(function, strict=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        assert [fast(torch.ones(size)).sum().item() for size in (1, 2, 3)] == [2, 4, 6]
    assert sorted(line.getMessage() for line in log.lines) == ["cached", "shape (1,)"]
    assert {line.filename for line in log.lines} == {"test_effects.py"}
    assert capsys.readouterr().out == "printed\n"
    assert [str(each.message) for each in caught] == ["warned"]
    assert compilations(fast) == 1


def test_a_filter_that_drops_repeated_lines(log):
    seen = set()
    log.addFilter(lambda record: record.msg not in seen and not seen.add(record.msg))
    check(lambda x: log.warning("once") or x * 2, (torch.ones(1),), (torch.ones(2),))
    assert len(log.lines) == 1


def test_a_hook_that_the_call_adds_and_removes():
    layer = nn.Linear(2, 2)

    def function(x):
        with layer.register_forward_hook(lambda _module, _args, result: result * 2):
            return layer(x)

    check(function, (torch.ones(2),), (torch.rand(2),))


@pytest.mark.parametrize(
    "read",
    [
        lambda n: {"size 2": 5}.get(f"size {n}", 0),
        lambda n: str(n) == "2",
        lambda n: f"{n}" in ["2"],
        lambda n: hasattr(math, f"log{n}"),
        lambda n: len(f"{n}"),
        lambda n: f"{n}".startswith("2"),
        lambda n: bool(re.fullmatch("2", f"{n}")),
    ],
)
def test_code_that_looks_into_text_made_from_a_size(read):
    fast = boxwright.compile(lambda x: x * read(x.shape[0]))
    with pytest.warns(boxwright.FallbackWarning, match="text that was made from a size"):
        assert [fast(torch.ones(n))[0].item() for n in (2, 3)] == [read(2), read(3)]
    check(lambda x: x * read(int(x.shape[0])), (torch.ones(2),), (torch.ones(3),), graphs=2)


def test_a_size_has_the_class_of_a_number():
    by_class = functools.singledispatch(lambda _: 1)
    by_class.register(int, lambda _: 2)
    check(lambda x: x * by_class(x.shape[0]) * np.isscalar(x.shape[0]), (torch.ones(2),))


def test_an_error_that_the_model_catches():
    def best(scores):
        try:
            return scores[scores > 0.5].max()
        except RuntimeError:
            return torch.tensor(0.0)

    fast = boxwright.compile(best)
    assert fast(torch.ones(2)).item() == 1
    with pytest.warns(boxwright.FallbackWarning, match="max"):
        assert fast(torch.zeros(2)).item() == 0
    assert (fast(torch.ones(3)).item(), compilations(fast)) == (1, 1)


@pytest.mark.parametrize("is_locked", [False, True])
def test_a_count_that_another_thread_collects_is_a_side_effect_all_the_same(is_locked):
    state, lock = types.SimpleNamespace(count=0, total=0), threading.Lock() if is_locked else contextlib.nullcontext()

    def collect():
        state.total, state.count = state.total + state.count, 0

    meanwhile = on_another_thread(collect)

    def function(x):
        with lock:
            state.count += 1
        return meanwhile() or x * 2

    with pytest.raises(boxwright.UnsupportedError, match="count"):
        boxwright.compile(function, strict=True)(torch.ones(1))
    assert state.count == 0
    assert not (is_locked and state.total)


def test_a_first_call_that_differs_from_the_later_ones():
    state = types.SimpleNamespace(is_first=True)

    def function(x):
        gain, state.is_first = 2 if state.is_first else 3, False
        return x * gain

    fast = boxwright.compile(function)
    with pytest.warns(boxwright.FallbackWarning, match="is_first"):
        assert [fast(torch.ones(1)).item() for _ in range(3)] == [2, 3, 3]
    assert compilations(fast) == 1


def test_a_write_that_the_caller_keeps_undoing_is_made_each_time():
    state = types.SimpleNamespace(stage="idle")
    fast = boxwright.compile(lambda x: setattr(state, "stage", "ran") or x * 2)
    with pytest.warns(boxwright.FallbackWarning, match="stage"):  # noqa: PT031
        for _ in range(6):
            state.stage = "idle"
            assert fast(torch.ones(1)).item() == 2
            assert state.stage == "ran"
    assert compilations(fast) == 1


def test_objects_that_are_made_within_the_call():
    def function(x):
        frames, line, text = itertools.count(2), queue.SimpleQueue(), io.StringIO()
        line.put(next(frames))
        text.write(str(line.get()))
        array = np.random.default_rng(0).random(2)
        array[0] = random.Random(0).random()
        made = collections.namedtuple("Made", "gain")(sum(array))
        return x * int(text.getvalue()) * made.gain

    check(function, (torch.ones(1),), (torch.ones(2),))


def test_writes_that_the_call_restores():
    state = types.SimpleNamespace(gain=2, stack=[], sizes=[1, 2], lock=threading.Lock())
    variable = contextvars.ContextVar("scale")

    @contextlib.contextmanager
    def changed(x):
        token, gain, state.gain, state.kept = variable.set(5), state.gain, 3, x
        state.stack.append(x)
        state.sizes = [1, 2]
        os.environ["BOXWRIGHT_TEST_RESTORED"] = "7"
        state.lock.acquire()
        yield
        state.lock.release()
        del os.environ["BOXWRIGHT_TEST_RESTORED"], state.kept
        state.stack.pop()
        state.gain = gain
        variable.reset(token)

    def function(x):
        with changed(x), torch.backends.mkldnn.flags(enabled=False):
            y = state.stack[-1] * state.gain * variable.get() * int(os.environ["BOXWRIGHT_TEST_RESTORED"])
        with state.lock:
            return y * state.gain

    fast = check(function, (torch.ones(1),), (torch.ones(2),))
    state.gain = 4
    assert fast(torch.ones(1)).item() == 3 * 5 * 7 * 4


def test_a_cached_function_is_called_as_eager_would_call_it(tmp_path):
    path = tmp_path / "gain"
    path.write_text("2")
    gain = functools.cache(lambda: int(path.read_text()))
    fast = boxwright.compile(lambda x: x * gain(), strict=True)
    assert fast(torch.ones(1)).item() == 2
    path.write_text("3")
    assert fast(torch.ones(1)).item() == 2
    gain.cache_clear()
    assert fast(torch.ones(1)).item() == 3


def on_another_thread(action):
    """Gives a function that has another thread do `action`, in the middle of the capture that first calls it."""

    @functools.cache
    def meanwhile():
        thread = threading.Thread(target=action)
        thread.start()
        thread.join()

    return meanwhile


def test_a_first_call_keeps_what_another_thread_writes():
    model = nn.Linear(2, 2)
    model.requests = {}
    meanwhile = on_another_thread(lambda: (model.requests.update(first=1), setattr(model, "frame", 1)))
    check(lambda x: meanwhile() or model(x), (torch.ones(2),))
    assert (model.requests, model.frame) == ({"first": 1}, 1)


def test_undoing_a_capture_keeps_what_another_thread_wrote_to_the_same_objects():
    lines, table, seen = ["old"], {"old": 0, "kept": 0}, set()
    meanwhile = on_another_thread(lambda: (lines.append("theirs"), table.update(theirs=1), seen.add("theirs")))

    def function(x):
        lines.append(x)
        table["ours"] = table.pop("old")
        seen.add("ours")
        return meanwhile() or x

    with pytest.raises(boxwright.UnsupportedError, match="changes Python state"):
        boxwright.compile(function, strict=True)(torch.ones(1))
    assert (lines, seen) == (["old", "theirs"], {"theirs"})
    assert list(table.items()) == [("old", 0), ("kept", 0), ("theirs", 1)]


def test_a_setting_that_another_thread_changes_during_the_capture():
    state = types.SimpleNamespace(gain=2)
    meanwhile = on_another_thread(lambda: setattr(state, "gain", 3))
    fast = boxwright.compile(lambda x: (x * state.gain, meanwhile())[0], strict=True)
    assert [fast(torch.ones(1)).item() for _ in range(2)] == [3, 3]
    assert compilations(fast) == 1


def test_a_program_holds_the_lock_that_the_model_holds_while_it_computes():
    layer, lock, brief = nn.Linear(2, 2), threading.Lock(), threading.Lock()

    def function(x):
        with brief:
            gain = 2
        with lock:
            return layer(x) * gain

    fast, x = check(function, (torch.ones(2),)), torch.ones(2)
    with ThreadPoolExecutor(1) as pool, torch.no_grad(), brief:
        with lock:
            layer.weight.mul_(2)
            result = pool.submit(torch.no_grad()(fast), x)
            assert not wait([result], timeout=0.2).done
            layer.bias.add_(1)
        assert_same(result.result(), layer(x) * 2)


def test_export_beside_a_progress_bar_and_another_threads_draws(tmp_path):
    for _ in tqdm.tqdm(range(2), file=io.StringIO()):
        pass
    meanwhile = on_another_thread(lambda: (random.random(), np.random.rand()))
    boxwright.export(lambda x: meanwhile() or x * 2, (torch.ones(2),), tmp_path / "model.bxw")
    assert boxwright.load(tmp_path / "model.bxw")(np.ones(3, np.float32)).tolist() == [2] * 3
