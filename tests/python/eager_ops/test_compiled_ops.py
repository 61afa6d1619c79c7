"""boxwright.ops inside compiled and exported code."""

import pytest
import torch

import boxwright
from boxwright import ops
from support import assert_same, check, dynamo_graphs, random_boxes, steps_of, through_dynamo

COMPILERS = {
    "boxwright": lambda function: boxwright.compile(function, strict=True),
    "backend": lambda function: through_dynamo(function, fullgraph=True),
    "aot_eager": lambda function: torch.compile(function, backend="aot_eager", fullgraph=True),
}


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


def pool_the_best(x, boxes, scores, classes):
    kept = ops.batched_nms(boxes, scores, classes, 0.3)
    best = boxes[kept][ops.nms(boxes[kept], scores[kept], 0.5)]
    return ops.roi_align(x, [best, boxes], (3, 2), 0.2, aligned=True)


def arguments_for(count, side, dtype=torch.float32):
    x = torch.randn(2, 5, side, side + 3, dtype=dtype)
    return x, random_boxes(count), torch.rand(count), torch.randint(3, (count,))


def test_one_program_serves_every_count():
    fast = check(pool_the_best, arguments_for(40, 20), arguments_for(0, 7), arguments_for(1, 1))
    assert [step for step in steps_of(fast) if step != "loop"] == ["nms", "nms", "roi_align"]


def test_half_types_under_autocast():
    with torch.autocast("cpu"):
        check(pool_the_best, arguments_for(40, 20, torch.bfloat16), tolerance=0)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_values_and_gradients(compiler):
    def run(function, x, *others):
        x = x.clone().requires_grad_()
        pooled = function(x, *others)
        return pooled.detach(), torch.autograd.grad(pooled.square().sum(), x)

    fast = COMPILERS[compiler](pool_the_best)
    for arguments in (arguments_for(40, 20), arguments_for(9, 11)):
        assert_same(run(fast, *arguments), run(pool_the_best, *arguments))


def test_dynamo_does_not_trace_a_kernel_after_a_graph_break():
    @torch.compiler.disable(recursive=False)
    def suppress(boxes, scores):
        return torch.ops.boxwright.nms(boxes, scores, 0.3)

    boxes, scores, before = random_boxes(20).half(), torch.rand(20), dynamo_graphs()
    assert_same(torch.compile(lambda *args: suppress(*args), backend="eager")(boxes, scores), suppress(boxes, scores))
    assert dynamo_graphs() == before


def test_a_saved_model(tmp_path):
    boxwright.export(pool_the_best, arguments_for(40, 20), tmp_path / "model.bxw")
    arguments = arguments_for(15, 9)
    assert_same(boxwright.load(tmp_path / "model.bxw")(*arguments), pool_the_best(*arguments))
