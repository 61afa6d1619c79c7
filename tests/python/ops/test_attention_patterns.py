"""Attention that a model spells out, deformable attention, and heads of which a few rows are picked."""

import pytest
import torch
import torch.nn.functional as F
from gradients import check_gradients
from torch import nn

import boxwright
from support import check

HEADS, POINTS = 2, 3


def kernels_of(function, *args):
    with torch.no_grad():
        return boxwright.profile(boxwright.compile(function, strict=True), *args).kernels


def names_of(function, *args):
    return {kernel.name for kernel in kernels_of(function, *args)}


def tokens_as_rows(x):
    query, key, value = x.flatten(2).mT.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
    hidden = torch.where(key[:, :1, None, :, 0] > 1, -torch.inf, 0.0)
    return (query @ key.mT / 2 + hidden).softmax(-1) @ value


def tokens_as_columns(x):
    query, key, value = x.flatten(2).unflatten(1, (HEADS, 12)).split([3, 3, 6], 2)
    return value @ ((query * 0.5).mT @ key).softmax(-1).mT


@pytest.mark.parametrize("function", [tokens_as_rows, tokens_as_columns])
def test_written_attention_is_one_kernel(function):
    calls = [(torch.randn(shape),) for shape in [(2, 24, 5, 7), (1, 24, 13, 11), (3, 24, 2, 2)]]
    check(function, *calls)
    assert names_of(function, *calls[0]) == {"attention", "loop"}


class Deformable(nn.Module):
    def __init__(self, projects, stacks):
        super().__init__()
        self.values = nn.Linear(16, 16) if projects else nn.Identity()
        self.stacks = stacks

    def forward(self, fine, coarse, queries):
        maps = fine, coarse
        tokens = self.values(torch.cat([each.flatten(2).mT for each in maps], 1))
        by_head = tokens.unflatten(2, (HEADS, -1)).permute(0, 2, 3, 1).flatten(0, 1)
        asked = queries.view(len(queries), 5, HEADS, 2, POINTS, 3).transpose(1, 2).flatten(0, 1)
        levels = by_head.split([each.shape[2] * each.shape[3] for each in maps], 2)
        samples = [
            F.grid_sample(level.unflatten(2, each.shape[2:]), asked[:, :, at, :, :2], align_corners=False)
            for at, (level, each) in enumerate(zip(levels, maps, strict=True))
        ]
        joint = torch.stack(samples, -2).flatten(-2) if self.stacks else torch.cat(samples, -1)
        return (joint * asked[..., 2].flatten(2).softmax(2)[:, None]).sum(-1).view(len(queries), 16, 5).mT


def levels_and_queries(batch, height, width):
    maps = [torch.randn(batch, 16, height * scale, width * scale) for scale in (2, 1)]
    return *maps, torch.randn(batch, 5 * HEADS * 2 * POINTS * 3)


@pytest.mark.parametrize("stacks", [False, True])
@pytest.mark.parametrize("projects", [False, True])
def test_deformable_attention_stores_no_samples(projects, stacks):
    model = Deformable(projects, stacks).eval()
    calls = [levels_and_queries(*sizes) for sizes in [(2, 3, 4), (1, 9, 7), (3, 1, 1)]]
    check(model, *calls)
    names = names_of(model, *calls[0])
    assert "sum_samples" in names
    assert not names & {"sample_points", "linear"}


def test_deformable_attention_trains():
    check_gradients(Deformable(projects=True, stacks=True), levels_and_queries(2, 3, 4))


class Proposals(nn.Module):
    def __init__(self):
        super().__init__()
        self.boxes = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.LayerNorm(16), nn.Linear(16, 4))

    def forward(self, tokens):
        best = tokens[..., 0].topk(3).indices
        return self.boxes(tokens).gather(1, best[..., None].repeat(1, 1, 4))


def test_layers_run_on_the_best_tokens_alone():
    model, tokens = Proposals().eval(), torch.randn(2, 50, 8)
    check(model, (tokens,), (torch.randn(1, 3, 8),))
    assert [each.detail for each in kernels_of(model, tokens) if each.name == "linear"] == ["6x8x16", "6x16x4"]


def test_picked_rows_are_still_checked():
    layer = nn.Linear(4, 4)

    def picked(x, rows):
        return layer(torch.cat([layer(x.view(2, 4)), layer(-x.view(2, 4))]))[rows.view(3)]

    x = torch.randn(8)
    check(picked, (x, torch.tensor([-4, 3, -2])))
    for outside in (4, -5):
        with torch.no_grad(), pytest.raises(boxwright.InputError, match="index"):
            boxwright.compile(picked, strict=True)(x, torch.tensor([0, outside, 1]))
