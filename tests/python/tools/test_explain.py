"""explain tells what the compiled model really runs, and changes nothing."""

import json
import warnings

import pytest
import torch
from torch import nn

import boxwright
from boxwright._cli.main import main
from support import compiled_detector, narrow_detector, small_network, steps_of
from tools import workload

IMAGE = torch.randn(1, 3, 10, 12)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = small_network()

    def forward(self, x):
        if x.shape[2] > 16:
            x = x[:, :, :16]
        y = self.body(x)
        return y[y > 0]


class Printing(Branching):
    def forward(self, x):
        print(end="")
        return self.body(x)


def line_of(model):
    return f"test_explain.py:{type(model).forward.__code__.co_firstlineno + 1}"


def test_the_kernels_are_those_that_the_model_runs():
    model = small_network()
    found = boxwright.explain(model, (IMAGE,))
    assert (found.graphs, found.fallbacks, found.recompiles) == (1, [], [])
    fast = boxwright.compile(model)
    with torch.no_grad():
        fast(IMAGE)
    (program,) = found.programs
    assert [kernel.name for kernel in program.forward.kernels] == steps_of(fast)
    assert program.backward is None
    assert "3>48 3x3/1 on 1x10x12  @ 0" in found.text(full=True)
    assert "2 conv" in str(found)


def test_sizes_and_guards():
    model = Branching().eval()
    (program,) = boxwright.explain(model, (IMAGE,)).programs
    sizes = {size.source.partition(" at ")[0]: size for size in program.sizes}
    height = sizes["axis 2 of input 0"]
    assert height.value == 10
    assert sizes["nonzero"].value == len(model(IMAGE))
    (guard,) = program.guards
    assert height.name in guard.condition
    assert guard.origin == line_of(model)


def test_the_memory_plan():
    model = nn.Sequential(*(nn.Conv2d(16, 16, 3, padding=1) for _ in range(6))).eval()
    memory = boxwright.explain(model, (torch.randn(1, 16, 8, 8),)).programs[0].forward.memory
    one_map = 16 * 8 * 8 * 4
    assert (memory.arena, memory.temporaries, memory.outputs) == (2 * one_map, 7 * one_map, one_map)
    assert memory.constants == 4 * sum(weight.numel() for weight in model.parameters())
    assert len(memory.buffers) == 7
    for a in memory.buffers:
        for b in memory.buffers:
            assert a is b or a.offset != b.offset or a.last_step < b.first_step or b.last_step < a.first_step


def test_a_fallback_has_its_line_and_gives_no_warning():
    model = Printing().eval()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found = boxwright.explain(model, (IMAGE,))
    (fallback,) = found.fallbacks
    assert "print()" in fallback
    assert line_of(model) in fallback
    assert [program.module for program in found.programs] == ["body"]
    assert line_of(model) in str(found)


def test_several_calls_say_why_they_recompiled():
    model = Branching().eval()
    found = boxwright.explain(model, (IMAGE,), (torch.randn(2, 3, 9, 9),), (torch.randn(1, 3, 20, 9),))
    assert found.graphs == len(found.programs) == 2
    (recompile,) = found.recompiles
    assert (recompile.origin, recompile.arguments) == (line_of(model), "x: float32[1, 3, 20, 9]")


def test_a_compiled_model_tells_its_history_and_keeps_it():
    fast = boxwright.compile(lambda x, gain: x * gain)
    for gain in (2, 3):
        fast(IMAGE, gain)
    alone = boxwright.explain(fast)
    assert (alone.graphs, alone.programs) == (2, [])
    assert [each.reason for each in alone.recompiles] == ["args[1] was 2, and is 3"]
    called = boxwright.explain(fast, (IMAGE,), kwargs={"gain": 4})
    assert (called.graphs, called.recompiles) == (1, alone.recompiles)
    assert boxwright.stats(fast).compilations == 2


def test_training_has_a_backward_and_changes_nothing():
    model = nn.Sequential(nn.ReLU(inplace=True), small_network(), nn.Dropout()).train()
    image, state = IMAGE.clone(), {name: each.clone() for name, each in model.state_dict().items()}
    generator = torch.get_rng_state()
    found = boxwright.explain(model, (image,))
    (program,) = found.programs
    assert [kernel.name for kernel in program.backward.kernels].count("conv_weight_gradient") == 2
    assert 0 < program.forward.memory.kept_for_backward <= program.forward.memory.arena
    assert "conv_weight_gradient" in found.ir("differentiate", backward=True)
    assert "conv_weight_gradient" not in found.ir()
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(image, IMAGE)
    assert torch.equal(torch.get_rng_state(), generator)
    assert all(weight.grad is None for weight in model.parameters())


def test_the_ir_after_a_pass():
    found = boxwright.explain(small_network(), (IMAGE,))
    assert found.ir("capture").count("permute(") > found.ir("fold_norms").count("permute(")
    assert "maximum(" in found.ir("fold_norms")
    assert "maximum(" not in found.ir("fuse_epilogues")
    assert "clamp=[0.0, inf]" in found.ir()
    with pytest.raises(ValueError, match="expected one of capture, .*fold_norms"):
        found.ir("fold")
    with pytest.raises(ValueError, match="under 1"):
        found.ir(graph=1)
    with pytest.raises(ValueError, match="no backward"):
        found.ir(backward=True)


def test_mistakes():
    with pytest.raises(TypeError, match="a tuple of arguments"):
        boxwright.explain(small_network())
    with pytest.raises(TypeError, match="nn.Module"):
        boxwright.explain(Branching, (IMAGE,))
    with pytest.raises(boxwright.InputError, match="channels"):
        boxwright.explain(small_network(), (IMAGE[:, :2],))


def test_a_detector_is_one_graph_for_every_size():
    name = "maskrcnn_resnet50_fpn"
    calls = [([workload.photo(size=size)],) for size in ((120, 160), (200, 90))]
    found = boxwright.explain(narrow_detector(name), *calls)
    assert (found.graphs, found.fallbacks) == (1, [])
    with torch.no_grad():
        profile = boxwright.profile(compiled_detector(name), *calls[0])
    assert [each.name for each in found.programs[0].forward.kernels] == [each.name for each in profile.kernels]


def test_the_command(capsys):
    def run(model, *flags):
        return main(["explain", f"{__file__}:{model}", "--shape", "1x3x9x9", *flags]), capsys.readouterr()

    status, printed = run("Branching", "--shape", "1x3x20x9", "--json")
    assert (status, json.loads(printed.out)["graphs"]) == (0, 2)
    assert run("Branching", "--shape", "1x3x20x9", "--max-graphs", "1")[0] == 1
    status, printed = run("Printing")
    assert (status, printed.out.splitlines()[0]) == (1, "1 graph, 1 fallback, 0 recompiles")
    assert "conv_weight_gradient" in run("Branching", "--train", "--ir", "--backward")[1].out
    status, printed = run("Branching", "--ir", "nothing")
    assert status == 2
    assert "expected one of capture" in printed.err
