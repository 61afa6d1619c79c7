"""float16, bfloat16 and autocast through torch.compile."""

import pytest
import torch
from torch import nn
from torchvision import ops

from support import assert_same, small_network, through_dynamo

pytestmark = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["float16", "bfloat16"])


def test_a_cast_inside_a_graph(dtype):
    def function(x):
        low = x.to(dtype)
        return low, low * 2, low.float()

    x = torch.randn(3, 4)
    assert_same(through_dynamo(function, fullgraph=True)(x), function(x), tolerance=0)


def test_nms_computes_areas_in_float32(dtype):
    """These areas, and the offsets that would keep 300 classes apart, are past float16's largest value."""
    boxes = torch.tensor([[0, 0, 400, 400], [8, 8, 400, 400], [200, 200, 600, 600], [0, 0, 400, 400]]).to(dtype)
    scores, classes = torch.tensor([0.9, 0.8, 0.7, 0.6]).to(dtype), torch.tensor([300, 300, 300, 298])
    fast = through_dynamo(lambda b, s, c: (ops.nms(b, s, 0.5), ops.batched_nms(b, s, c, 0.5)), fullgraph=True)
    assert [kept.tolist() for kept in fast(boxes, scores, classes)] == [[0, 2], [0, 2, 3]]


def test_one_model_with_and_without_autocast_and_then_cast(dtype):
    model, x = small_network(), torch.randn(2, 3, 9, 11)
    fast, tolerance = through_dynamo(model, fullgraph=True), 4 * torch.finfo(dtype).eps
    with torch.no_grad():
        with torch.autocast("cpu", dtype):
            assert_same(fast(x), model(x), tolerance)
        assert_same(fast(x), model(x), 1e-4)
        model.to(dtype)
        assert_same(fast(x.to(dtype)), model(x.to(dtype)), tolerance)


def test_autocast_inside_a_graph(dtype):
    layer, x = nn.Linear(4, 4), torch.randn(3, 4)

    def function(x):
        with torch.autocast("cpu", dtype):
            low = layer(x)
        return low, layer(x)

    found, expected = through_dynamo(function, fullgraph=True)(x), function(x)
    assert_same(found[0], expected[0], 4 * torch.finfo(dtype).eps)
    assert_same(found[1], expected[1])
