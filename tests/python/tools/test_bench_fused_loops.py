import pytest
import torch

from tools.bench import fused_loops
from tools.bench.measure import Settings


@pytest.mark.parametrize(
    ("inductor", "agrees", "verdict"), [(2.5, True, "met"), (1.5, True, "MISSED"), (9, False, "FAILED")]
)
def test_our_better_path_is_set_against_inductor(inductor, agrees, verdict):
    timing = fused_loops.Timing(
        "sum", {fused_loops.VM: 3.0, fused_loops.NATIVE: 2.0, fused_loops.INDUCTOR: inductor}, agrees
    )
    assert timing.target.measured == inductor / 2
    assert verdict in fused_loops.as_markdown([timing]).splitlines()[-1]


@pytest.mark.full
def test_each_result_is_checked(tmp_path):
    cases = {
        "steady": (lambda x: x.exp() + 1, lambda: (torch.rand(99),)),
        "drawn": (torch.rand_like, lambda: (torch.rand(99),)),
    }
    timings = fused_loops.measure_loops(Settings(1, 1, False, 600, tmp_path), cases)
    assert [(each.name, each.agrees, len(each.seconds)) for each in timings] == [
        ("steady", True, 3),
        ("drawn", False, 3),
    ]
