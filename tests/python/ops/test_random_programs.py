"""The first programs of `./dev fuzz`, and that it notices faults."""

import os
import signal
import threading

import pytest
import torch

import boxwright
from tools.fuzz import cli
from tools.fuzz.comparison import Outcome, compare, shrunk
from tools.fuzz.generator import generate
from tools.fuzz.program import new_namespace

FORKS = pytest.mark.filterwarnings("ignore:This process.*fork")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("count", [300, pytest.param(3000, marks=pytest.mark.full)])
def test_against_eager(count):
    outcomes = [cli.judge(seed) for seed in range(count)]
    assert not (failures := [each.reason for each in outcomes if each.verdict == "failed"]), "\n\n".join(failures)
    assert sum(each.verdict == "refused" for each in outcomes) <= cli.MOST_REFUSED * count
    assert sum(each.gradients for each in outcomes) > count


@pytest.mark.parametrize("seed", [2225, 3644, 3722, 7277, 8865, 9333])
def test_programs_that_once_failed(seed):
    assert cli.judge(seed).verdict == "agreed"


def test_a_seed_gives_one_program_whose_text_runs():
    program = generate(1)
    assert str(program) == str(generate(1)) != str(generate(2))
    assert "./dev fuzz --seed 1" in str(program)
    exec(str(program), new_namespace())


def on_floats(change):
    return lambda function, args: [change(y) if y.is_floating_point() else y for y in function(*args)]


def refuse(function, args):
    raise boxwright.UnsupportedError("an undocumented limit")


FAULTS = {
    "a value": on_floats(lambda y: y + 0.01),
    "a dtype": on_floats(torch.Tensor.double),
    "a lost history": on_floats(torch.Tensor.detach),
    "a gradient": on_floats(lambda y: y.detach() + (y - y.detach()) * 1.01),
    "zeros for None": lambda function, args: on_floats(
        lambda y: y + sum(x.flatten()[:0].sum() for x in args).to(y.dtype) if y.requires_grad else y
    )(function, args),
    "a lost write": lambda function, args: function(*(x.clone() for x in args)),
    "a refusal": refuse,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found_and_shrunk(fault):
    def compiler(function, **_):
        return lambda *args: FAULTS[fault](function, args)

    failing = next(each for each in map(generate, range(50)) if compare(each, compiler).verdict == "failed")
    assert compare(failing, lambda function, **_: function).verdict == "agreed"
    least = shrunk(failing, compiler)
    assert compare(least, compiler).verdict == "failed"
    assert len(str(least)) < len(str(failing))


@FORKS
def test_a_crash_or_a_hang_costs_one_seed():
    def task(seed):
        if seed == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return Outcome("agreed")

    first, crashed, last = cli.outcomes(task, range(3), timeout=300)
    assert (first.verdict, crashed.verdict, last.verdict) == ("agreed", "failed", "agreed")
    assert crashed.reason.startswith("crashed with SIGKILL; ./dev fuzz --seed 1")
    (hung,) = cli.outcomes(lambda _: threading.Event().wait(), range(5, 6), timeout=0.1)
    assert hung.reason.startswith("no answer in 0.1 s; ./dev fuzz --seed 5")


@FORKS
@pytest.mark.parametrize(("verdict", "status"), [("agreed", 0), ("refused", 1), ("failed", 1)])
def test_the_command_cannot_pass_by_refusing(verdict, status, monkeypatch, capsys):
    monkeypatch.setattr(cli, "judge", lambda _: Outcome(verdict, "a reason"))
    assert cli.main(["--count", "20"]) == status
    assert f"20 {verdict}" in capsys.readouterr().out
