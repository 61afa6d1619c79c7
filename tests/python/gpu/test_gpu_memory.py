"""A program's temporaries on a GPU share one arena."""

from unittest import mock

import pytest
import torch
from on_gpu import check, counting
from torch import nn

from boxwright._engine.cuda import libraries
from boxwright._engine.cuda.host import Host


def running_sums(x):
    for _ in range(8):
        x = x.cumsum(0) / len(x)
    return x


@torch.no_grad()
def test_a_call_allocates_its_arena_and_its_result_and_keeps_only_the_result(device):
    x = torch.randn(4096)
    fast, x = check(running_sums, (x,)), x.cuda()
    with mock.patch.object(Host, "allocate", autospec=True, side_effect=Host.allocate) as allocate:
        with counting(device) as growth:
            result = fast(x)
        assert allocate.call_count == 2
    assert growth.bytes == result.nbytes
    assert growth.peak_bytes < 3.1 * x.nbytes  # Fifteen temporaries take the room of two.


@pytest.mark.usefixtures("device")
@torch.no_grad()
def test_a_buffer_is_aligned_and_the_sanitizer_knows_its_end():
    from emulation import is_guarded

    model = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Tanh(), nn.Linear(64, 64))))
    x, lent, linear = torch.randn(3, 64), [], libraries.FUNCTIONS["linear"]
    fast = check(model, (x,))

    def inspecting(operand, *others):
        start, end = operand.data_ptr(), operand.data_ptr() + operand.nbytes
        assert start % 256 == 0
        assert [is_guarded(at) for at in (start, end - 1, end)] == [False, False, True]
        lent.append(start)
        return linear(operand, *others)

    with mock.patch.dict(libraries.FUNCTIONS, linear=inspecting):
        fast(x.cuda())
    assert len(lent) == 4 > len(set(lent))
