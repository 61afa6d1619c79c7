import torch

from support import small_network
from tools.bench.guard_overhead import _loaded_in_each_way, medians


def test_both_checks_are_timed_inside_the_call_for_each_way_of_loading():
    found = {way: medians(model, torch.rand(1, 3, 8, 8), 1) for way, model in _loaded_in_each_way(small_network)}
    assert len(found) == 3
    assert all(guards > 0 and weights > 0 and guards + weights < call for guards, weights, call in found.values())
