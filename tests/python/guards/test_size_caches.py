"""A cache that is keyed by a size costs no program. State that only looks like one gives eager's answers."""

import copy
import functools
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import boxwright
from support import assert_same, compilations

SIZES = (4, 7), (4, 7), (6, 7), (6, 3), (1, 1), (4, 7)


class Cached(nn.Module):
    """`lookup(self, x)` gives a grid for `x`."""

    size = grid = height = width = None

    def __init__(self, lookup):
        super().__init__()
        self.lookup, self.offset, self.table, self.grids = lookup, 0.5, {}, [torch.empty(0), torch.empty(0)]
        self.register_buffer("gain", torch.ones(()))
        self.register_buffer("buffer", None, persistent=False)
        self.memoised = functools.lru_cache(self.made)

    def __deepcopy__(self, _memo):
        assert self.size is self.grid is None
        return Cached(self.lookup)

    def made(self, height, width):
        return (torch.arange(height)[:, None] * self.gain + torch.arange(width) + self.offset).sin()

    def refill(self, x):
        self.size, self.grid = x.shape, self.made(*x.shape)

    def forward(self, x):
        if x.shape[0] == 99:  # A comparison of a size that is no key.
            raise ValueError("an unlucky height")
        return x * 2 + self.lookup(self, x)


def by_shape(self, x):
    if self.size != x.shape:
        self.size, self.grid = x.shape, self.made(*x.shape)
    return self.grid


def by_method(self, x):
    if self.size is None or self.size != x.shape:
        self.refill(x)
    return self.grid


def by_each_side(self, x):
    height, width = x.shape
    if height != self.height or width != self.width:
        self.height, self.width, self.grid = height, width, self.made(height, width)
    return self.grid


def by_own_shape(self, x):
    if self.buffer is None or self.buffer.shape[1:] != x.shape:
        self.buffer = self.made(*x.shape)[None]
    return self.buffer.view(x.shape)


def by_registering(self, x):
    if self.size != x.shape:
        self.size = x.shape
        self.register_buffer("buffer", self.made(*x.shape), persistent=False)
    return self.buffer


def by_key_with_dtype(self, x):
    key = int(x.shape[0]), int(x.shape[1]), x.dtype, x.device
    if getattr(self, "key", None) == key:
        return self.both[0].t() + self.both[1]
    self.key, self.both = key, (self.made(*x.shape).t(), x.shape[0] / 2)
    return self.both[0].t() + self.both[1]


def by_level(self, x):
    total = 0
    for level, part in enumerate((x, x[:, ::2])):
        if self.grids[level].shape != part.shape:
            self.grids[level] = self.made(*part.shape)
        total = total + self.grids[level].sum(1, keepdim=True)
    return total


def by_dict(self, x):
    if x.shape not in self.table:
        self.table[x.shape] = self.made(*x.shape)
    return self.table[x.shape]


def by_dict_for_each_side(self, x):
    def line(length):
        if (found := self.table.get(length)) is None:
            found = self.table[length] = self.made(1, length)
        return found

    return line(x.shape[0]).t() + line(x.shape[1])


def by_key_error(self, x):
    try:
        return self.table[tuple(x.shape)]
    except KeyError:
        return self.table.setdefault(tuple(x.shape), self.made(*x.shape))


def by_lru_cache(self, x):
    return self.memoised(x.shape[0], width=x.shape[1])


CACHES = [by_shape, by_method, by_each_side, by_own_shape, by_registering, by_key_with_dtype, by_level]
CACHES += [by_dict, by_dict_for_each_side, by_key_error, by_lru_cache]


def held_by(model):
    names = "size", "grid", "height", "width", "buffer", "key", "both", "grids", "table"
    return [getattr(model, name, None) for name in names], model.memoised.cache_info().currsize


@pytest.mark.parametrize("warmed_at", [None, (4, 7), (2, 9)])
@pytest.mark.parametrize("lookup", CACHES)
def test_one_program_serves_every_size_and_leaves_what_eager_leaves(lookup, warmed_at):
    model, twin = Cached(lookup), Cached(lookup)
    fast = boxwright.compile(model, strict=True)
    for each in (model, twin) if warmed_at else ():
        each(torch.rand(warmed_at))
    for call, size in enumerate(SIZES * 2):
        x = torch.rand(size)
        assert_same((model if call % 5 == 2 else fast)(x), twin(x))
        assert_same(held_by(model), held_by(twin))
    assert compilations(fast) == 1


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("lookup", CACHES)
def test_a_saved_model_serves_every_size(lookup, is_warm, tmp_path):
    model, x = Cached(lookup), torch.rand(4, 7)
    if is_warm:
        model(x)
    before = held_by(model)
    boxwright.export(model, (x,), tmp_path / "model.bxw")
    assert_same(held_by(model), before)
    loaded = boxwright.load(tmp_path / "model.bxw")
    for x in map(torch.rand, SIZES):
        assert_same(loaded(x), model(x))


def held_tensor(model, x):
    return model.lookup(model, x)


CHANGES = {
    "the cached tensor is edited": lambda model, x: held_tensor(model, x)[0].add_(1),
    "a setting that the key leaves out": lambda model, _: setattr(model, "offset", 2.0),
    "a weight that the key leaves out": lambda model, _: model.gain.mul_(3),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("lookup", [by_shape, by_own_shape, by_dict, by_lru_cache])
def test_a_cache_that_is_out_of_date_is_used_as_eager_uses_it(lookup, change):
    model, twin, x = Cached(lookup), Cached(lookup), torch.rand(4, 7)
    fast = boxwright.compile(model)
    assert_same(fast(x), twin(x))
    for each in (model, twin):
        change(each, x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", boxwright.FallbackWarning)
        for x in map(torch.rand, SIZES):
            assert_same(fast(x), twin(x))


def test_a_cache_that_was_edited_before_the_first_call(tmp_path):
    model, x = Cached(by_shape), torch.rand(4, 7)
    model(x)
    model.grid += 1
    assert_same(boxwright.compile(model, strict=True)(x), model(x))
    with pytest.raises(boxwright.UnsupportedError):
        boxwright.export(model, (x,), tmp_path / "model.bxw")


def first_frame(self, x):
    if self.size != x.shape:
        self.size, self.grid = x.shape, x.clone()
    return self.grid


def previous_frame(self, x):
    earlier = self.grid if self.size == x.shape else torch.zeros(x.shape)
    self.size, self.grid = x.shape, x.clone()
    return earlier


def key_without_the_height(self, x):
    if self.width != x.shape[1]:
        self.width, self.grid = x.shape[1], self.made(1, x.shape[1]) * x.shape[0]
    return self.grid


def dict_key_without_the_height(self, x):
    if x.shape[1] not in self.table:
        self.table[x.shape[1]] = self.made(1, x.shape[1]) * x.shape[0]
    return self.table[x.shape[1]]


def refilled_only_if_both_differ(self, x):
    if self.height != x.shape[0] and self.width != x.shape[1]:
        (self.height, self.width), self.grid = x.shape, self.made(*x.shape).sum()
    return self.grid


def miss_that_shows(self, x):
    gain = 1
    if self.size != x.shape:
        self.size, self.grid, gain = x.shape, self.made(*x.shape), 2
    return self.grid * gain


def blend_with_the_last_size(self, x):
    if self.size != x.shape:
        earlier = self.grid.mean() if isinstance(self.grid, torch.Tensor) else 0
        self.size, self.grid = x.shape, self.made(*x.shape) + earlier
    return self.grid


def only_growing(self, x):
    if self.width is None or self.width < x.shape[1]:
        self.width, self.grid = x.shape[1], torch.linspace(0, 1, x.shape[1])
    return self.grid[: x.shape[1]]


def written_in_place(self, x):
    return by_shape(self, x).add_(1)


def memoised_and_written_in_place(self, x):
    return by_lru_cache(self, x).add_(1)


def counting_its_sizes(self, x):
    return by_dict(self, x) * len(self.table)


def drawn_once(self, x):
    if self.size != x.shape:
        self.size, self.grid = x.shape, torch.rand(x.shape)
    return self.grid


@pytest.mark.parametrize(
    "lookup",
    [
        *(first_frame, previous_frame, key_without_the_height, dict_key_without_the_height, miss_that_shows),
        *(refilled_only_if_both_differ, blend_with_the_last_size, only_growing, written_in_place),
        *(memoised_and_written_in_place, counting_its_sizes, drawn_once),
    ],
)
def test_state_that_is_no_cache_gives_eagers_answers_and_is_not_saved(lookup, tmp_path):
    model, inputs = Cached(lookup), [torch.rand(size) for size in SIZES]
    twin, fast = copy.deepcopy(model), boxwright.compile(model)
    with pytest.raises(boxwright.UnsupportedError):
        boxwright.export(model, (inputs[0],), tmp_path / "model.bxw")
    torch.manual_seed(1)
    expected = [twin(x) for x in inputs]
    torch.manual_seed(1)
    with pytest.warns(boxwright.FallbackWarning):
        assert_same([fast(x) for x in inputs], expected)


def test_a_view_of_a_weight_stays_one():
    def lookup(self, x):
        if self.size != x.shape:
            self.size, self.grid = x.shape, self.gain.expand(x.shape)
        return self.grid

    model, x = Cached(lookup), torch.zeros(2, 3)
    with pytest.warns(boxwright.FallbackWarning, match="size"):
        boxwright.compile(model)(x)
    model.gain.fill_(5)
    assert model(x).unique().tolist() == [5]


def test_a_table_of_sizes_is_no_cache():
    gains = {3: 2.0, 4: 5.0}
    fast = boxwright.compile(lambda x: x * gains.get(int(x.shape[0]), 1.0), strict=True)
    assert [fast(torch.ones(size))[0].item() for size in (3, 4, 5)] == [2, 5, 1]
    assert list(gains) == [3, 4]


@pytest.mark.parametrize("lookup", [by_shape, by_dict, by_lru_cache])
def test_a_saved_model_with_a_cache_and_a_branch(lookup, tmp_path):
    model = Cached(lookup)

    def function(x):
        return model(x) + 1 if x.shape[0] < x.shape[1] else model(x) * 2

    boxwright.export(function, (torch.rand(4, 7),), tmp_path / "model.bxw")
    loaded = boxwright.load(tmp_path / "model.bxw")
    for x in map(torch.rand, SIZES):
        assert_same(loaded(x), function(x))


def test_a_global():
    code = "def shifted(x):\n global key, line\n if key != len(x): key, line = len(x), arange(len(x))\n return x + line"
    exec(code, names := {"key": 0, "arange": torch.arange})
    fast = boxwright.compile(names["shifted"], strict=True)
    assert [fast(torch.zeros(size)).tolist() for size in (2, 2, 3)] == [[0, 1], [0, 1], [0, 1, 2]]
    assert (names["key"], compilations(fast)) == (3, 1)


def test_threads_with_sizes_of_their_own():
    model, inputs = Cached(by_shape), [torch.rand(size) for size in SIZES * 20]
    fast = boxwright.compile(model, strict=True)
    fast(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(fast, inputs)), list(map(Cached(by_shape), inputs)))
    assert compilations(fast) == 1


def test_gradients_pass_a_cache():
    model = nn.Sequential(Cached(by_shape), nn.PReLU())
    twin, fast = copy.deepcopy(model), boxwright.compile(model, strict=True)
    for x in map(torch.randn, SIZES):
        fast(x).sum().backward()
        twin(x).sum().backward()
    assert_same(model[1].weight.grad, twin[1].weight.grad)
    assert compilations(fast) == 1
    assert not model[0].grid.requires_grad
