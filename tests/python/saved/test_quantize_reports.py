"""What `quantize` says of the work that it cannot do in int8."""

import numpy as np
import pytest
import torch
from torch import nn

import boxwright
from boxwright._cli.main import main


@pytest.fixture
def examples(path):
    model = nn.Sequential(nn.Conv2d(16, 16, 2, 2), nn.ReLU(), nn.ConvTranspose2d(16, 16, 2, 2)).eval()
    boxwright.export(model, (torch.rand(1, 16, 8, 8),), path)
    return np.random.default_rng(0).random((8, 1, 16, 8, 8), np.float32)


def quantize(path, examples):
    return boxwright.quantize(path, zip(examples), path.with_name("small.bxw"), 1, threads=1, progress=False)


def test_steps_without_an_int8_form_are_named(path, examples):
    result = quantize(path, examples)
    assert result.int8_share == 0.5
    assert result.notes == ["of the multiply-adds, these have no int8 form: conv_transpose 50%"]


def test_examples_that_give_no_layer_a_range_are_refused(path, examples):
    examples[:, 0, 0, 0, 0] = np.nan
    with pytest.raises(boxwright.InputError, match=r"starting with 0\.weight: .* not finite; check them for NaN"):
        quantize(path, examples)
    assert not path.with_name("small.bxw").exists()


def test_a_missing_folder_is_a_mistake_in_the_command(path, examples, capsys):
    assert main(["quantize", str(path), str(path.with_name("absent")), "-o", str(path.with_name("small.bxw"))]) == 2
    assert "absent" in capsys.readouterr().err
