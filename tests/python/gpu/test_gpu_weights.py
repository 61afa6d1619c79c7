"""A write to a weight on the GPU is seen, however small, and whether or not PyTorch counts it."""

import pytest
import torch
from on_gpu import counting, network
from torch import nn

import boxwright
from support import assert_same, compilations

SHARE = 32 << 10  # The bytes that one block hashes.


@torch.no_grad()
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_writes_to_weights_are_noticed_even_if_pytorch_does_not_count_them(layout):
    model, x = network()
    fast = boxwright.compile(model.to(memory_format=layout), strict=True)
    for write in (lambda: None, model[0].weight.neg_, model[3].weight.data.neg_, model[1].running_var.data[5:6].exp_):
        write()
        assert_same(fast(x), model(x), 1e-4)
    assert compilations(fast) == 1


class Folded(nn.Module):
    """Its result is made from a constant, and shows every element of every weight."""

    def __init__(self, *weights):
        super().__init__()
        self.weights = nn.ParameterList(nn.Parameter(each, each.is_floating_point()) for each in weights)

    def forward(self, x):
        return [x + 2 * each.float() for each in self.weights]


def compiled_and_checked(model):
    """Gives a function that compares the two after a write. A weight that is read in place would prove nothing."""
    fast, x = boxwright.compile(model, strict=True), torch.zeros(()).cuda()

    @torch.no_grad()
    def check():
        folding = boxwright.stats(fast).prepare_seconds
        assert_same(fast(x), model(x), 0)
        assert boxwright.stats(fast).prepare_seconds > folding
        assert compilations(fast) == 1

    check()
    return check


def by_a_fused_optimiser(kind):
    def write(weight, place):
        weight.grad = torch.zeros_like(weight)
        weight.grad[place] = 1
        kind([weight], lr=0.5, fused=True).step()

    return write


WRITES = {
    "data": lambda weight, place: weight.data[place].add_(1),
    "dlpack": lambda weight, place: torch.from_dlpack(weight.detach())[place].add_(1),
    "inference mode": torch.inference_mode()(lambda weight, place: weight.data[place].add_(1)),
    "fused SGD": by_a_fused_optimiser(torch.optim.SGD),
    "fused Adam": by_a_fused_optimiser(torch.optim.Adam),
}


@pytest.mark.parametrize("way", WRITES)
def test_one_element_of_a_large_weight(way):
    model = Folded(torch.randn(3 * SHARE // 4 + 5).cuda())
    check, (weight,) = compiled_and_checked(model), model.weights
    for place in (0, SHARE // 4 - 1, SHARE // 4, 12_345, -1):
        before = weight.detach().clone()
        WRITES[way](weight, place)
        assert (weight != before).sum().item() == 1
        check()


def test_through_a_view_that_is_older_than_the_program():
    model = Folded(torch.randn(SHARE).cuda())
    view = torch.from_dlpack(model.weights[0].detach())
    check = compiled_and_checked(model)
    view[20_001] = 7
    check()


@pytest.mark.parametrize(("start", "size"), [(1, 3), (3, 37), (13, SHARE + 9)])
def test_each_byte_at_the_edges_of_a_weight_that_is_not_aligned(start, size):
    model = Folded(torch.zeros(start + size, dtype=torch.uint8).cuda()[start:])
    check = compiled_and_checked(model)
    for place in {*range(size)[:18], *range(size)[-18:]}:
        model.weights[0].data[place] = 1
        check()


@pytest.mark.parametrize(
    "view",
    [torch.t, lambda x: x[3:, 5:150:3], lambda x: x[:, 7], lambda x: x[2:3].expand(4, -1)],
    ids=["transposed", "sliced", "column", "expanded"],
)
def test_weights_that_are_not_contiguous(view):
    model = Folded(view(torch.randn(130, 170).cuda()))
    check, (weight,) = compiled_and_checked(model), model.weights
    for share in (0, 0.37, 1):
        weight.data[tuple(int(share * (size - 1)) for size in weight.shape)] += 1
        check()


def test_writes_that_a_plain_sum_would_miss():
    model = Folded(*(torch.randn(64, dtype=torch.float64).cuda() for _ in range(2)))
    check, (first, second) = compiled_and_checked(model), (each.data for each in model.weights)
    for write in (
        lambda: first.copy_(first.roll(2)),
        lambda: first[:2].neg_(),
        lambda: (kept := first.clone(), first.copy_(second), second.copy_(kept)),
    ):
        write()
        check()


class Stacked(Folded):
    def forward(self, x):
        return [x + 2 * torch.cat(list(self.weights))]


def test_more_weights_than_one_launch_takes():
    model = Stacked(*(torch.randn(3).cuda() for _ in range(175)))
    check = compiled_and_checked(model)
    for index in (0, 168, 169, 174):
        model.weights[index].data[1] += 1
        check()


@torch.no_grad()
def test_unchanged_weights_cost_one_wait_and_no_folding(device):
    whole = torch.randn(SHARE).cuda()
    fast, x = boxwright.compile(Folded(whole[1:-1]), strict=True), torch.zeros(()).cuda()
    fast(x)
    whole.data[0] = whole.data[-1] = 5
    with counting(device) as growth:
        fast(x)
    assert (growth.synchronisations, growth.launches) == (1, 3)  # The mailbox's zeros, the hash and the sum.
