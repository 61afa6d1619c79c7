"""Convolutions read their slices of a tensor in place, and write their own pieces of a concatenation."""

import random

import pytest
import torch
from gradients import check_gradients
from torch import nn
from torch.nn import functional

import boxwright


class RandomBlock(nn.Module):
    """Each step takes some of the earlier maps, which all have one size, and adds its results to them."""

    def __init__(self, seed):
        super().__init__()
        choose, widths = random.Random(seed), [32]
        self.layers, self.steps = nn.ModuleList([nn.Conv2d(3, 32, 3, padding=1)]), []
        for _ in range(12):
            kind = choose.choice(["conv", "conv", "conv", "split", "join", "join", "add", "pool", "scale"])
            picks = [choose.randrange(max(len(widths) - 4, 0), len(widths)) for _ in range(choose.randint(2, 3))]
            width = widths[picks[0]]
            if kind == "conv":
                kernel, out = choose.choice([1, 1, 3]), choose.choice([8, 16, 20, width])
                groups = choose.choice([1, width]) if out == width else 1
                self.layers.append(nn.Conv2d(width, out, kernel, padding=kernel // 2, groups=groups))
                widths.append(out)
            elif kind == "split":
                widths += [width // 2, width - width // 2]
            elif kind == "add":
                picks[1] = choose.choice([i for i, each in enumerate(widths) if each == width])
                widths.append(width)
            else:
                widths.append(sum(widths[i] for i in picks) if kind == "join" else width)
            self.steps.append((kind, picks))
        self.returned = [len(widths) - 1, choose.randrange(len(widths))]

    def forward(self, image):
        layers = iter(self.layers)
        maps = [functional.silu(next(layers)(image))]
        for kind, picks in self.steps:
            x = maps[picks[0]]
            if kind == "conv":
                maps.append(functional.silu(next(layers)(x)))
            elif kind == "split":
                maps += [x[:, : x.shape[1] // 2], x[:, x.shape[1] // 2 :]]
            elif kind == "join":
                maps.append(torch.cat([maps[i] for i in picks], 1))
            elif kind == "add":
                maps.append(x + maps[picks[1]])
            else:
                maps.append(functional.avg_pool2d(x, 3, 1, 1) if kind == "pool" else 2 * x.tanh())
        return [maps[i] for i in self.returned]


@pytest.mark.parametrize("seed", range(60))
def test_a_random_block(seed):
    torch.manual_seed(seed)
    model = RandomBlock(seed).eval()
    fast = boxwright.compile(model, strict=True)
    with torch.no_grad():
        for shape in [(1, 3, 23, 19), (2, 3, 1, 7), (0, 3, 4, 4)]:
            x = torch.randn(shape)
            torch.testing.assert_close(fast(x), model(x), atol=2e-5, rtol=2e-5)


@pytest.mark.parametrize("seed", range(12))
def test_its_gradients(seed):
    torch.manual_seed(seed)
    check_gradients(RandomBlock(seed), (torch.randn(2, 3, 9, 7),))


class Neck(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.down = nn.Conv2d(3, 32, 3, 2, 1), nn.Conv2d(32, 32, 3, 2, 1)
        self.mix, self.inner, self.last = nn.Conv2d(64, 32, 1), nn.Conv2d(16, 16, 3, 1, 1), nn.Conv2d(48, 8, 1)

    def forward(self, photo):
        fine = functional.silu(self.stem(photo / 255))
        coarse = functional.interpolate(functional.silu(self.down(fine)), scale_factor=2)
        kept, changed = functional.silu(self.mix(torch.cat([coarse, fine], 1))).chunk(2, 1)
        return self.last(torch.cat([kept, changed, changed + functional.silu(self.inner(changed))], 1)).movedim(1, 3)


def test_a_neck_on_bytes_has_no_loop_over_its_maps():
    model, photo = Neck().eval(), torch.randint(256, (1, 3, 32, 48), dtype=torch.uint8)
    fast = boxwright.compile(model, strict=True)
    with torch.no_grad():
        torch.testing.assert_close(fast(photo), model(photo))
        steps = [kernel.name for kernel in boxwright.profile(fast, photo).kernels]
    assert [name for name in steps if name != "conv"] == ["resize_nearest"]
