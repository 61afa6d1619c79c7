"""A saved model runs its Python loops for as many items as each call has."""

import collections
import functools
import io
import itertools
import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map_only

import boxwright
from every_input import assert_takes_all, count_of, saved_graph

INPUTS = [torch.rand(size) for size in ((12, 9), (30, 4), (1, 6), (2, 20), (7, 7))] + [torch.zeros(4, 5)]


def chosen(x):
    return x[x[:, 0] > 0.3]


def stacked(x):
    return torch.stack([row.softmax(0) for row in chosen(x)], 1)


def by_position(x):
    starts = (x[0] > 0.2).nonzero()[:, 0]
    return torch.stack([x[:, start].mean() for start in starts])


def by_index(x):
    rows = []
    for index in range(1, len(x) + 1):
        rows.append(x[index - 1] * index)
    return torch.cat(rows)


def crops_of_varying_size(x):
    boxes = (chosen(x)[:, :4] * 2).long() + torch.tensor([0, 0, 2, 2])
    crops = [F.interpolate(x[None, None, :y2, x1:x2], (3, 3), mode="bilinear") for x1, _, x2, y2 in boxes.tolist()]
    return torch.cat(crops) if crops else x.new_zeros(0, 1, 3, 3)


def pieces_of_varying_size(x):
    return torch.cat([row[row > 0.5] for row in x])


def written_in_place(x):
    canvas = torch.zeros_like(x)
    for index, (row, first) in enumerate(zip(x, x[:, 0], strict=True)):
        canvas[index] = row * first + canvas[index - 1]
    return canvas


def rows_in_place(x):
    y = x.clone()
    for row in y:
        row -= row.mean()
    return y


def with_a_total(x):
    total = 0
    for row in chosen(x):
        total = total + row
    return x + total


def with_sum(x):
    some = list(row.min() for row in x if row[1] > 0.4)  # noqa: C400
    return x + sum(row.max() for row in chosen(x)) + sum(some)


def with_a_count(x):
    count, state = 0, x[0]
    for row in x.unbind(0):
        if row.mean() > 0.5:
            count += 1
            state = (state + row).tanh()
    return state, count


def only_some(x):
    kept, scores = [], []
    for index, row in enumerate(x):
        if row[0] < 0.5:
            continue
        kept.append(index)
        scores.append(row.sum())
    return x[torch.tensor(kept, dtype=torch.long)], torch.tensor(scores), len(kept)


def with_the_previous(x):
    steps, previous = [x[0]], None
    for row in x:
        if previous is not None:
            steps.append(row - previous)
        previous = row
    return torch.stack(steps)


def nested(x):
    return torch.stack([value * row[0] for row in chosen(x) for value in row if value > 0.2])


def within_a_plain_loop(x):
    return torch.cat([row[:2] * scale for scale in (1, 2) for row in x])


def over_a_filled_list(x):
    pairs = [(row[row > 0.3], index) for index, row in enumerate(x)]
    return torch.stack([part.sum() + index for part, index in reversed(pairs)]), pairs[-1][0]


def rows_of_numbers(x):
    return torch.tensor([[index, row[0] * 2, row[1] > 0.5] for index, row in enumerate(chosen(x).tolist())]).view(-1, 3)


def by_a_list_of_positions(x):
    kept = [index for index, first in enumerate(x[:, 0].tolist()) if math.sqrt(first) > 0.6]
    y = x.clone()
    y[kept, 0] = 0
    return x[kept], y


def asks_for_the_type(x):
    rows = [row + 1 for row in x]
    return torch.stack(rows) * (type(rows) is list) * isinstance(x.unbind(), tuple) * (type(range(len(x))) is range)


def the_last_one(x):
    for row in x:
        last = row * 2
    return last


CASES = [
    *(stacked, by_position, by_index, crops_of_varying_size, pieces_of_varying_size, written_in_place, rows_in_place),
    *(with_a_total, with_sum, with_a_count, only_some, with_the_previous, nested, within_a_plain_loop),
    *(over_a_filled_list, rows_of_numbers, by_a_list_of_positions, asks_for_the_type, the_last_one),
]


@pytest.mark.parametrize("function", CASES)
def test_a_loop_is_saved_for_any_count(function, tmp_path):
    assert_takes_all(function, INPUTS[0], INPUTS, tmp_path)
    assert count_of("map", saved_graph(tmp_path)) >= 1


def test_a_body_is_saved_once_with_its_weights(tmp_path):
    head = torch.nn.Linear(4, 3)
    assert_takes_all(lambda x: torch.stack([head(row[:4]).relu() for row in x]), INPUTS[0], INPUTS, tmp_path)
    assert count_of("linear", saved_graph(tmp_path)) == 1


def test_the_best_so_far_may_start_as_a_constant(tmp_path):
    def model(boxes):
        best, score = torch.zeros(4), 0.0
        for box in boxes:
            if (area := (box[2] * box[3]).item()) > score:
                best, score = box, area
        return best

    inputs = [torch.rand(count, 4) for count in (6, 0, 1, 30)]
    assert_takes_all(model, inputs[0], inputs, tmp_path)


def test_a_variable_that_changes_its_type_is_named(tmp_path):
    def model(x):
        most = 0
        for value in x[0].tolist():
            most = max(most, value)
        return most

    with pytest.raises(boxwright.UnsupportedError, match="'most' differs in type"):
        boxwright.export(model, (INPUTS[0],), tmp_path / "model.bxw")


def ends_early(x):
    total = x[0]
    for row in x:
        if row[0] > 0.9:
            break
        total = total + row
    return total


def stays_a_number_for_long(x):
    return x + sum(row.max() for row in x if row[1] > 0.4)


def grows(x):
    whole = x[0]
    for row in x:
        whole = torch.cat([whole, row])
    return whole


def reads_what_it_fills(x):
    rows = []
    for row in x:
        rows.append(row * len(rows))
    return torch.stack(rows)


def keeps_what_it_overwrites(x):
    scratch, rows = torch.zeros_like(x[0]), []
    for row in x:
        scratch += row
        rows.append(scratch)
    return torch.stack(rows)


def overwrites_what_it_kept(x):
    y = x.clone()
    rows = [row for row in y]  # noqa: C416
    y += 1
    return torch.stack(rows)


def maps_a_tree(x):
    return torch.stack(tree_map_only(torch.Tensor, torch.neg, [row * 2 for row in x]))


def returns_the_list(x):
    return [row * 2 for row in x]


def doubling():
    scale = 1
    while True:
        yield (scale := scale * 2)


HIDDEN_STATE = {
    "range": lambda: iter(range(100)).__next__,
    "count": lambda: itertools.count().__next__,
    "cycle": lambda: itertools.cycle((1, 2, 3)).__next__,
    "chain": lambda: itertools.chain((1, 2), range(100)).__next__,
    "generator": lambda: doubling().__next__,
    "deque": lambda: collections.deque(range(100)).popleft,
    "list": lambda: list(range(100)).pop,
    "dict": lambda: iter(dict.fromkeys(range(100))).__next__,
    "random": lambda: random.Random(0).random,
    "numpy": lambda: np.random.default_rng(0).random,
    "text": lambda: functools.partial(lambda text: text.write("a") + text.tell(), io.StringIO()),
}


@pytest.mark.parametrize("name", HIDDEN_STATE)
def test_a_loop_that_advances_some_other_state_is_refused(name, tmp_path):
    def model(x):
        next_scale = HIDDEN_STATE[name]()
        return torch.stack([row * next_scale() for row in x])

    with pytest.raises(boxwright.UnsupportedError):
        boxwright.export(model, (INPUTS[0],), tmp_path / "model.bxw")


@pytest.mark.parametrize(
    "function",
    [
        *(ends_early, grows, reads_what_it_fills, keeps_what_it_overwrites, overwrites_what_it_kept, returns_the_list),
        *(stays_a_number_for_long, maps_a_tree),
    ],
)
def test_a_loop_that_is_no_map_is_refused(function, tmp_path):
    with pytest.raises(boxwright.UnsupportedError, match="assume_example"):
        boxwright.export(function, (INPUTS[0],), tmp_path / "model.bxw")
    assert_takes_all(function, INPUTS[0], INPUTS[:1], tmp_path, assume_example=True)
