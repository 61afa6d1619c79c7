"""The passes that compute only what is read must leave results as they are, and must really save the work."""

import math

import pytest
import torch
from torch import nn

import boxwright
from support import check, steps_of


def tower(*tail):
    layers = [layer for _ in range(3) for layer in (nn.Conv2d(32, 32, 3, padding=1), nn.ReLU())]
    return nn.Sequential(*layers, *tail, nn.Conv2d(32, 12, 3, padding=1))


def rows_of(maps):
    """As a detection head lays them out: a row of four for each anchor of each pixel."""
    n, _, h, w = maps.shape
    return maps.view(n, -1, 4, h, w).permute(0, 3, 4, 1, 2).reshape(n, -1, 4)


@torch.no_grad()  # Backward would need every pixel.
def work_done(fast, *args):
    return sum(kernel.executed_flops for kernel in boxwright.profile(fast, *args).kernels)


@pytest.mark.parametrize(
    "tail", [(), (nn.Conv2d(32, 32, 1),), (nn.Conv2d(32, 32, 3, 2, 1),), (nn.Conv2d(32, 32, 5, groups=32, padding=2),)]
)
def test_a_tower_that_only_a_gather_reads(tail):
    head = tower(*tail)
    x = torch.randn(1, 32, 45, 62)
    rows = rows_of(head(x)).shape[1]
    picks = [torch.randint(-rows, rows, (count,)) for count in (3, 0, 1, 60, 20_000)] + [torch.tensor([0, -1])]
    check(lambda x, picked: rows_of(head(x))[0][picked], *((x, picked) for picked in picks), tolerance=1e-4)


def test_the_towers_work_follows_the_count():
    head, x = tower(), torch.randn(1, 32, 96, 96)
    everything = torch.arange(96 * 96 * 3)
    sparse = boxwright.compile(lambda x, picked: rows_of(head(x))[0][picked], strict=True)
    dense = work_done(boxwright.compile(head, strict=True), x)
    assert work_done(sparse, x, everything[:0]) == 0
    assert 0 < work_done(sparse, x, everything[5000:5003]) < dense / 20
    assert work_done(sparse, x, everything) == dense


def test_each_image_of_a_batch_has_its_own_pixels():
    head = tower()

    def function(a, b, picks):
        rows = rows_of(head(torch.stack([a, b])))
        return [rows[image][picked] for image, picked in enumerate(picks)]

    args = torch.randn(32, 60, 60), torch.randn(32, 60, 60), [torch.tensor([7, 4000]), torch.tensor([9000])]
    fast = check(function, args, tolerance=1e-4)
    assert work_done(fast, *args) < work_done(boxwright.compile(head), args[0][None]) / 4


def test_a_tower_with_another_reader_stays_dense():
    head = tower()
    check(
        lambda x, i: ((rows := rows_of(head(x))[0])[i], rows.mean(0)), (torch.randn(1, 32, 20, 20), torch.tensor([5]))
    )


def test_nan_reaches_a_picked_pixel_only_through_its_window():
    head, x = tower(), torch.randn(1, 32, 30, 30)
    x[0, 3, 15, 15] = math.nan
    along_a_row = (15 * 30 + torch.arange(0, 30, 2)) * 3
    check(lambda x, picked: rows_of(head(x))[0][picked], (x, along_a_row), tolerance=1e-4)


def test_an_index_out_of_range_is_still_an_error():
    head = tower()
    with pytest.raises(boxwright.InputError, match="out of range"):
        boxwright.compile(lambda x, i: rows_of(head(x))[0][i], strict=True)(
            torch.randn(1, 32, 4, 4), torch.tensor([48])
        )


def test_only_the_chosen_class_is_computed():
    logits = nn.Conv2d(24, 91, 1)

    def function(x, labels):
        return logits(x).sigmoid()[torch.arange(len(x)), labels]

    fast = check(function, *((torch.randn(n, 24, 5, 6), torch.randint(-91, 91, (n,))) for n in (7, 0, 1)))
    assert "conv" not in steps_of(fast)


@pytest.mark.parametrize("threshold", [0.05, 0.5, 0.9, 0.0, 1.0])
def test_comparing_logits_keeps_what_comparing_scores_keeps(threshold):
    def function(x):
        scores = x.sigmoid().flatten()
        return scores > threshold, scores >= threshold, scores < threshold, scores <= threshold

    near = torch.tensor(threshold).logit().nan_to_num(0, 0, 0) + torch.tensor([-1e-5, 1e-5])
    check(
        function,
        (torch.cat([torch.randn(500) * 5, near, torch.tensor([0, -200, 200, math.nan, math.inf, -math.inf])]),),
    )


@pytest.mark.parametrize("dim", [0, 1])
def test_a_sort_that_is_cut_short(dim):
    def best(x, count):
        values, order = x.sort(dim=dim, descending=True, stable=True)
        kept = min(count.item(), x.shape[dim])
        return values.narrow(dim, 0, kept), order.narrow(dim, 0, kept)

    cases = (((90, 300), 5), ((3, 2), 5), ((4, 4), 0), ((0, 0), 1))
    check(best, *((torch.randn(shape).round(), torch.tensor(count)) for shape, count in cases))


def test_a_head_runs_once_over_all_levels():
    head = tower()
    levels = [torch.randn(2, 32, side, side + 1) for side in (17, 9, 1)]
    assert steps_of(check(lambda xs: [head(x) for x in xs], (levels,), tolerance=1e-4)).count("conv") == 4


def test_a_layer_applied_to_its_own_result():
    layer = nn.Conv2d(8, 8, 3, padding=1)
    check(lambda a, b: (layer(layer(a)), layer(layer(layer(b)))), (torch.randn(1, 8, 5, 5), torch.randn(1, 8, 7, 7)))
