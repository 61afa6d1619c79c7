import dataclasses

import pytest
import torch
from torch import nn

from tools.bench import training_steps
from tools.bench.options import parse
from tools.bench.training_steps import Case, Steps, measure_steps

GOOD = Steps("net", 2.0, 0.1, 0.2, 1e-5, 0)


@pytest.mark.parametrize(
    ("change", "verdict", "agrees"),
    [
        ({}, "met", True),
        ({"speedup": 1.4}, "missed", True),
        ({"gradient_error": float("nan")}, "missed", False),
        ({"late_compilations": 1}, "missed", False),
    ],
)
def test_each_target_can_be_missed(change, verdict, agrees):
    steps = dataclasses.replace(GOOD, **change)
    assert (steps.as_row().endswith(f"| {verdict} |"), steps.agrees) == (True, agrees)


def test_a_late_compilation_is_counted(monkeypatch, capsys):
    batches = [torch.rand(2, 3), torch.rand(4, 3), torch.rand(2, 2, 3)]
    case = Case(nn.Linear(3, 2), batches, lambda call, batch: call(batch).square().sum())
    monkeypatch.setitem(training_steps.CASES, "linear", lambda _side: case)
    options = parse(["--training-steps", "linear", "--rounds", "2", "--threads", str(torch.get_num_threads())])
    assert training_steps.main(options) == 1
    assert capsys.readouterr().out.endswith("| 1 | missed |\n")


@pytest.mark.full
@pytest.mark.parametrize("name", training_steps.CASES)
def test_a_small_run(name):
    assert measure_steps(name, rounds=1, side=192).agrees
