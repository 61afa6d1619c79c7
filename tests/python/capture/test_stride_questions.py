"""`is_contiguous` and `stride` give eager's answers."""

import pytest
import torch
from torchvision.transforms import v2

import boxwright
from support import assert_same, check

SHAPES = (2, 3, 4, 5), (3, 2, 6, 7), (1, 3, 4, 5), (2, 1, 4, 5), (2, 3, 1, 1), (1, 1, 1, 1), (2, 3, 0, 5)
STEPS = {
    "itself": lambda x: x,
    "computed": lambda x: x * 2,
    "permuted": lambda x: x.permute(0, 3, 1, 2),
    "permuted and computed": lambda x: x.permute(0, 3, 1, 2) + 1,
    "transposed twice": lambda x: x.transpose(1, -1).transpose(3, 1),
    "made contiguous": lambda x: x.transpose(1, 2).contiguous(),
    "made channels-last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "cut in front": lambda x: x[1:],
    "cut behind": lambda x: x[..., :5],
    "every other": lambda x: x[:, ::2],
    "one of each, and a new axis": lambda x: x[:, 0, None],
    "expanded": lambda x: x[0, :1].expand(1, 3, -1, -1),
    "flattened": lambda x: x.flatten(2),
    "a piece": lambda x: x.split([1, x.shape[1] - 1], 1)[0],
    "resized by torchvision": lambda x: v2.functional.resize(x[0].permute(2, 0, 1), [3, 2])[None] if x.numel() else x,
}


def answers(x):
    strides = (x.stride(), x.stride(-1)) if x.numel() else None
    return x.is_contiguous(), x.is_contiguous(memory_format=torch.channels_last), strides


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_the_answers_are_eagers(step, memory_format):
    fast = boxwright.compile(lambda x: answers(step(x)), strict=True)
    for shape in SHAPES:
        x = torch.empty(shape, memory_format=memory_format).zero_()
        assert_same(fast(x), answers(step(x)))


def test_one_program_gives_the_strides_of_every_size():
    check(lambda x: (x.permute(2, 0, 1)[:, ::2].stride(), (x + 1).stride()), *((torch.ones(s[1:]),) for s in SHAPES))


def test_an_argument_compiles_again_only_when_the_answer_changes():
    x = torch.rand(6, 8)
    check(lambda x: x + x.is_contiguous(), (x,), (x.t(),), (x[:1],), (x[:, ::2],), (x[1:, 2:],), graphs=2)


def test_a_weight_that_changes_its_layout():
    weight = torch.rand(3, 3)
    fast = check(lambda x: x + weight.is_contiguous(), (torch.zeros(()),))
    weight.t_()
    assert fast(torch.zeros(())) == 0


def test_the_gaps_in_an_argument_are_refused():
    with pytest.raises(boxwright.UnsupportedError, match="tensor that has gaps"):
        boxwright.compile(lambda x: x.stride(), strict=True)(torch.ones(4, 6)[:, :3])


def test_a_saved_model_answers_as_for_contiguous_inputs_of_every_size(tmp_path):
    def scaled(x):
        return (x if x.is_contiguous() else -x) * (x + 1).stride(0) + x.t().is_contiguous()

    boxwright.export(scaled, (torch.rand(4, 3).t(),), tmp_path / "model.bxw")
    loaded = boxwright.load(tmp_path / "model.bxw")
    for x in torch.rand(5, 2), torch.rand(1, 6), torch.rand(0, 3), torch.rand(2, 5).t():
        assert_same(loaded(x), scaled(x.contiguous()))
