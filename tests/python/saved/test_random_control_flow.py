"""Export may refuse a random function with branches and loops, but a file must always give eager's result."""

from types import SimpleNamespace

import pytest
import torch

import boxwright
from every_input import assert_takes_all
from random_control_flow import source_for


def is_saved(seed, folder):
    source, names = source_for(seed), {"torch": torch, "SimpleNamespace": SimpleNamespace}
    exec(compile(source, f"seed_{seed}.py", "exec"), names)
    generator = torch.Generator().manual_seed(seed)
    shapes = torch.randint(1, 8, (16, 2), generator=generator).tolist()
    inputs = [torch.rand(shape, generator=generator, dtype=torch.float64) for shape in [(4, 6), *shapes]]
    try:
        assert_takes_all(names["function"], inputs[0], inputs, folder)
    except boxwright.UnsupportedError:
        return False
    except Exception as error:
        raise AssertionError(f"seed {seed}:\n{source}") from error
    return True


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 600), marks=pytest.mark.full)], ids=str)
def test_a_file_gives_eagers_result_on_every_input(seeds, tmp_path):
    saved = sum(is_saved(seed, tmp_path) for seed in seeds)
    assert saved >= 0.7 * len(seeds)
