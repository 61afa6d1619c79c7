"""A saved model takes both sides of its Python branches."""

import contextlib
import dataclasses
import inspect
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import boxwright
from every_input import assert_takes_all, count_of, saved_graph


def grids(*sizes):
    return [torch.rand(size) for size in sizes]


ORDINARY = grids((40, 70), (66, 45), (49, 49), (7, 14), (3, 1), (1, 2))
BLANK = [torch.zeros(5, 6), torch.ones(6, 5)]


def pad_if_needed(x):
    return F.pad(x, (0, -x.shape[1] % 7)) if x.shape[1] % 7 else x


def best_if_any(x):
    found = x[x > 0.99]
    return found.sort(descending=True).values[:3] if len(found) else x.new_zeros(0)


def short_side_to_32(x):
    h, w = x.shape
    return F.interpolate(x[None, None], (32, int(32 * w / h)) if h < w else (int(32 * h / w), 32), mode="bilinear")


def on_a_value(x):
    if x.mean() > 0.7:
        x = x - 1
    elif x.mean() < 0.2:
        x = x * 2 + 3
    return x.sum(0)


def early_returns(x):
    if x.shape[0] < 4:
        return x.t()
    y = x.exp()
    if y.shape[1] > 50 and y.shape[0] < 45:
        return y[:, ::2]
    return y + 1


def written_on_one_side(x):
    y = x.clone()
    row = y[0]
    if x.shape[0] > x.shape[1]:
        y[0] += 5
    return y, row * 2


def numbers_and_flags(x):
    step, is_tall, gain = 1, False, 0.5
    if x.shape[0] > 40:
        step, is_tall, gain = 2, True, 1.5
    y = x[::step] * gain
    return (y.t() if is_tall is True else y), step


def text_that_differs(x):
    mode = "sum" if x.shape[1] % 2 else "amax"
    return getattr(x, mode)(1) + 1


def ranks_that_differ(x):
    y = x[None] if x.shape[0] % 2 else x
    return y.flatten()


def none_on_one_side(x):
    mask = None
    if x.shape[1] > 20:
        mask = x > 0.5
    y = x + 1
    if mask is not None:
        y = y * mask
    return y


@dataclasses.dataclass
class Found:
    scores: torch.Tensor
    extra: dict


def _rescore(found, parts):
    if found.scores.shape[0] > 10:
        found.scores = found.scores[:10]
        found.extra["cut"] = 1
    if found.scores.shape[1] % 2:
        parts.append(found.scores.sum())


def objects_of_the_caller(x):
    found, parts = Found(x, {"cut": 0}), [x.sum()]
    _rescore(found, parts)
    return found.scores * found.extra["cut"], torch.stack(parts)


def within_blocks(x):
    with torch.no_grad(), contextlib.nullcontext():
        try:
            if x.shape[0] > 45:
                raise KeyError
            y = x + 1
        except KeyError:
            y = x - 1
        finally:
            z = x * 2
    return y + z


def in_a_comprehension(x):
    return [part * 2 if part.shape[0] % 2 else part.t() for part in (x, x[1:], x[:, 1:])]


def with_a_break(x):
    for limit, _ in itertools.product((60, 45, 5), "a"):
        if x.shape[0] > limit:
            break
        x = x + limit
    return x


def in_a_generator(x):
    def parts():
        yield x
        if x.shape[0] > 45:
            yield x * 2
        yield x + 1

    return sum(parts())


def by_comparing_shapes(x):
    return x @ x if x.shape == x.t().shape else x


def by_a_size_of_the_data(x):
    kept = x[x[:, 0] > 0.5]
    count = len(kept)
    if count > 8:
        kept, count = kept[kept[:, -1] > 0.1], -1
    return kept, count


def with_few_values(x):
    return torch.stack([x.sum() * each for each in range(1 + x.shape[1] % 3)])


def divided_by_a_count(x):
    found = x[x > 0.9]
    try:
        mean = found.sum().item() / len(found)
    except ZeroDivisionError:
        mean = 0.0
    return x * mean


def by_square_roots(x):
    return x * math.sqrt(x.numel()) / math.sqrt(x.square().mean().item() + 1)


def with_a_long_jump(x):
    if x.shape[0] % 3 == 0 or not x.shape[1] % 2:
        for _ in (1, 2):
            x = x.sin() + x.cos() + x.tanh() + x.sigmoid() + x.abs() + x.neg() + x.square() + x.relu() + x.clone()
            x = x.sin() - x.cos() - x.tanh() - x.sigmoid() - x.abs() - x.neg() - x.square() - x.relu() - x.clone()
    return x


def squeezed(x):
    return x[:, 1:].squeeze().flatten()


def halved_until_small(x):
    while x.shape[0] > 40 and x.shape[0] < 300:
        x = x[::2]
    return x


def two_tensors_that_are_one(x):
    a = b = x + 1 if x.shape[0] > 45 else x * 2
    a += 1
    return b


CASES = [
    *(pad_if_needed, best_if_any, short_side_to_32, on_a_value, early_returns, written_on_one_side, numbers_and_flags),
    *(text_that_differs, ranks_that_differ, none_on_one_side, objects_of_the_caller, within_blocks, in_a_comprehension),
    *(with_a_break, in_a_generator, by_comparing_shapes, by_a_size_of_the_data, with_few_values, squeezed),
    *(halved_until_small, divided_by_a_count, by_square_roots, with_a_long_jump, two_tensors_that_are_one),
]


@pytest.mark.parametrize("example", [0, 1], ids=["wide", "tall"])
@pytest.mark.parametrize("function", CASES)
def test_both_sides_are_saved(function, example, tmp_path):
    assert_takes_all(function, ORDINARY[example], ORDINARY + BLANK, tmp_path)


def test_independent_branches_add_up_and_do_not_multiply(tmp_path):
    def model(x):
        for divisor in range(2, 22):
            if x.shape[0] % divisor:
                x = x.sin()
            if x.shape[1] % divisor:
                x = F.pad(x, (0, 1))
        return x

    assert_takes_all(model, ORDINARY[0], ORDINARY, tmp_path)
    graph = saved_graph(tmp_path)
    assert count_of("sin", graph) == 20


def test_weights_on_either_side_are_saved_once(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.wide, self.tall = nn.Conv2d(1, 4, 3, padding=1), nn.Conv2d(1, 4, 1)

        def forward(self, x):
            x = x[None, None]
            layer = self.wide if x.shape[3] > x.shape[2] else self.tall
            return layer(x).relu() + self.tall(x)

    assert_takes_all(Model().eval(), ORDINARY[0], ORDINARY, tmp_path)


def test_a_swin_backbone_takes_every_size(tmp_path):
    swin = torchvision.models.SwinTransformer([4, 4], 8, [2, 2], [1, 2], [7, 7]).features.eval()
    images = grids((1, 3, 112, 112), (1, 3, 20, 130), (2, 3, 61, 27), (1, 3, 8, 8), (1, 3, 57, 90))
    assert_takes_all(swin, images[0], images, tmp_path)


def test_a_side_that_raises_is_an_input_error_with_the_models_message(tmp_path):
    def model(x):
        if x.shape[1] % 7:
            raise ValueError(f"the width {x.shape[1]} is no multiple of 7")
        a, b, c = x[:, :2].t().t().unbind(0)
        return a + b + c

    loaded = assert_takes_all(model, torch.rand(3, 14), grids((3, 7)), tmp_path)
    assert count_of("if", saved_graph(tmp_path)) == 0
    with pytest.raises(boxwright.InputError, match=r"ValueError: the width \? is no multiple of 7"):
        loaded(torch.rand(3, 8))
    with pytest.raises(boxwright.InputError, match=r"expected float32\[3, \?\]"):
        loaded(torch.rand(4, 7))


def test_a_message_that_cannot_be_traced_still_makes_an_input_error(tmp_path):
    def model(x):
        assert x.shape[1] % 7 == 0  # pytest looks into the text of the sizes.
        if x.shape[0] > 50:
            raise ValueError(f"too many rows: {x}")
        return x + 1

    loaded = assert_takes_all(model, torch.rand(3, 14), grids((50, 7)), tmp_path)
    for shape in ((3, 8), (51, 7)):
        with pytest.raises(boxwright.InputError, match="the model raises an exception"):
            loaded(torch.rand(shape))


def result_of_another_form(x):
    if x.shape[0] > 45:  # Here.
        return None
    return x + 1


def unsupported_on_the_other_side(x):
    if x.shape[0] > 45:  # Here.
        x = torch.lgamma(x)
    return x + 1


def a_size_as_a_plain_number(x):
    return x * len([0] * x.shape[0])  # Here.


def a_value_as_a_plain_number(x):
    return x * math.log(x.mean().item())  # Here.


def never_ending(x):
    total = x.sum()
    while total > 2000:  # Here.
        total = total / 2
    return total if x.shape[0] < 45 else x[0].view(-1, 1)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (result_of_another_form, "differ in the form of the result"),
        (unsupported_on_the_other_side, r"\(as for \[46, 70\]\): aten.lgamma"),
        (a_size_as_a_plain_number, "as a plain Python number"),
        (a_value_as_a_plain_number, "as a plain Python number"),
        (never_ending, "nest more than"),
    ],
)
def test_what_cannot_be_followed_names_its_line_unless_the_example_is_assumed(function, cause, tmp_path):
    lines, first = inspect.getsourcelines(function)
    line = first + next(place for place, text in enumerate(lines) if "# Here." in text)
    path, example = tmp_path / "model.bxw", ORDINARY[0]
    with pytest.raises(boxwright.UnsupportedError, match=rf"(?s){cause}.*assume_example=True.*branches.py:{line}\b"):
        boxwright.export(function, (example,), path)
    assert not path.exists()

    boxwright.export(function, (example,), path, assume_example=True)
    loaded = boxwright.load(path)
    torch.testing.assert_close(loaded(example), function(example))
    with pytest.raises(boxwright.InputError, match=r"branches.py|expected float32\[40, "):
        loaded(ORDINARY[1])


def test_assuming_the_example_changes_nothing_where_the_branches_can_be_followed(tmp_path):
    assert_takes_all(pad_if_needed, ORDINARY[0], ORDINARY, tmp_path, assume_example=True)


class Counting(nn.Module):
    tall_images = 0

    def forward(self, x):
        if x.shape[0] > x.shape[1]:
            self.tall_images += 1
        return x + 1


def written_through_a_choice(x):
    y = x + 1
    z = y if x.shape[0] > 45 else y * 2
    z += 1
    return y


def asks_which_it_is(x):
    y = x + 1
    z = y if x.shape[0] > 45 else y * 2
    return z + (z is y)


def reshaped_through_a_choice(x):
    y = x + 1
    z = y if x.shape[0] > 45 else y * 2
    z.t_()
    return y


def draws_on_the_other_side(x):
    return x + torch.rand_like(x) if x.shape[0] > 45 else x + 1


def test_a_random_draw_is_refused_on_either_side(tmp_path):
    with pytest.raises(boxwright.UnsupportedError, match="draws random numbers"):
        boxwright.export(draws_on_the_other_side, (ORDINARY[0],), tmp_path / "model.bxw")


@pytest.mark.parametrize(
    "model", [Counting().eval(), written_through_a_choice, asks_which_it_is, reshaped_through_a_choice]
)
def test_what_one_graph_could_get_wrong_is_refused(model, tmp_path):
    with pytest.raises(boxwright.UnsupportedError, match="assume_example"):
        boxwright.export(model, (ORDINARY[0],), tmp_path / "model.bxw")
    assert getattr(model, "tall_images", 0) == 0
