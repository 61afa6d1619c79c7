"""How many steps a graph becomes."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models.resnet import Bottleneck
from torchvision.ops import FrozenBatchNorm2d

import boxwright
from support import check, steps_of


def steps(function, *shapes):
    return steps_of(check(function, tuple(torch.randn(shape) for shape in shapes), tolerance=1e-4))


def test_pointwise_ops_and_views_are_one_loop():
    assert steps(lambda x, y: (x.t()[1:] * 2 + y[:, None]).sigmoid().clamp(max=0.9), (6, 5), (4,)) == ["loop"]


def test_a_reduction_takes_its_producers():
    assert steps(lambda x: (x * x + 1).sum(1), (6, 5)) == ["loop"]


def test_a_gather_computes_only_what_it_picks():
    assert steps(lambda x: (x.exp() + 1)[torch.tensor([3, 0])], (6, 5)) == ["loop"]


def test_a_value_with_two_readers_is_computed_once():
    assert steps(lambda x: ((y := x.exp()).sum(0), y.sum(1)), (6, 5)) == ["loop"] * 3


def test_a_kernel_reads_a_contiguous_view_in_place():
    assert steps(lambda x: x[1:].flatten(1).softmax(1), (4, 3, 5)) == ["softmax"]


def test_splitting_what_was_joined_copies_nothing():
    assert steps(lambda x: torch.cat([-x, x]).split([len(x), len(x)])[1].softmax(1), (2, 5)) == ["softmax"]


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, FrozenBatchNorm2d])
def test_residual_blocks_are_only_convolutions(norm):
    blocks = nn.Sequential(*(Bottleneck(32, 8, norm_layer=norm) for _ in range(2))).eval()
    for name, buffer in blocks.named_buffers():
        if "running" in name:
            buffer.uniform_(0.5, 1.5)
    # One loop changes the layout on the way in, and one on the way out. The 1x1 layers in the middle are one chain.
    assert steps(blocks, (2, 32, 60, 70)) == ["loop", *["conv"] * 5, "loop"]


@pytest.mark.parametrize("activation", [F.relu6, F.hardswish, F.silu, lambda x: x.clamp(max=-0.2).relu()])
def test_activations_join_their_layer(activation):
    layer = nn.Linear(8, 24)
    assert steps(lambda x: activation(layer(x * 5)), (7, 8)) == ["loop", "linear"]


def test_a_layer_with_two_readers_keeps_its_plain_result():
    layer = nn.Linear(8, 8)
    assert steps(lambda x: ((y := layer(x)).relu(), y * 2), (7, 8)) == ["linear", "loop", "loop"]


def test_flattening_for_a_linear_layer_moves_no_data():
    model = nn.Sequential(nn.Conv2d(3, 8, 1), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(72, 5))
    assert steps(model, (2, 3, 6, 6)) == ["conv", "adaptive_avg_pool", "linear"]


def test_work_on_parameters_alone_is_done_ahead():
    weight = torch.randn(5, 5)
    assert steps(lambda x: x @ (weight @ weight).softmax(0), (3, 5)) == ["linear"]


def test_a_cheap_outer_product_is_computed_again():
    assert steps(lambda x, y: ((z := x[:, None] * y + 1).sum(0), z.amax(1)), (6,), (5,)) == ["loop"] * 2


def test_a_sum_of_an_outer_product_runs_inside_the_reductions_that_read_it():
    def function(a, b, c):
        z = (a[:, None, None] * b[None, :, None] * c[None, None]).sum(3)
        return z.amax(0), z.sum((1, 2))

    calls = [tuple(torch.randn(n, depth) for n in (rows, 5, 33)) for rows, depth in [(4, 9), (2, 0), (90, 20)]]
    assert steps_of(check(function, *calls, tolerance=1e-4)) == ["loop"] * 2


@pytest.mark.parametrize("accumulate", [False, True])
def test_a_scatter_with_a_counted_index_keeps_the_order_of_its_writes(accumulate):
    def function(x, values):
        columns = torch.arange(values.shape[1]).expand(values.shape)
        return x.index_put((columns,), values, accumulate), x.index_put((columns.t(),), values.t(), accumulate)

    # Eager leaves the winner among duplicates open, so the reference is spelled out.
    x, values = torch.randn(400), torch.randn(300, 390)
    expected = x.clone()
    for row in values:
        expected[:390] = expected[:390] + row if accumulate else row
    for found in boxwright.compile(function, strict=True, options={"threads": 3})(x, values):
        assert torch.equal(found, expected)


def test_a_counted_index_past_the_end_is_refused():
    fast = boxwright.compile(lambda x, y: x[torch.arange(len(y))], strict=True)
    x = torch.randn(4, 20)
    assert torch.equal(fast(x, x[:3]), x[:3])
    with pytest.raises(boxwright.InputError, match="4 is out of range for a dimension of size 4"):
        fast(x, torch.zeros(5, 20))
