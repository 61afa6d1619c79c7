"""Branches and loops on the CPU, against the reference and its autograd, and as the tools show them."""

import pytest

from boxwright import _native
from boxwright._tools.explain.programs import program_of
from boxwright._tools.minify.compiler_stages import PIPELINE, failure_of, suspects
from region_graphs import GRAPHS, assert_as_the_reference, bound_graph

LOOP = GRAPHS["a loop that carries, patches and collects"]


@pytest.mark.parametrize("wanted", [(), (0, 1, 2), (1,)])
@pytest.mark.parametrize("name", GRAPHS)
def test_results_and_gradients(name, wanted):
    for rows in (0, 1, 2, 7):
        assert_as_the_reference(GRAPHS[name], rows, wanted)


@pytest.mark.parametrize("name", GRAPHS)
def test_minify_finds_no_fault_in_any_stage(name):
    bound = bound_graph(GRAPHS[name], 5, wanted=(0, 1))
    assert failure_of(PIPELINE, bound, 1) is None
    for stage, given, _ in suspects(bound):
        assert failure_of(stage, given, 1) is None, stage


def test_explain_lists_the_steps_that_ran_and_the_size_that_a_loop_found():
    program = program_of(bound_graph(LOOP, 3), 1)
    names = [kernel.name for kernel in program.forward.kernels]
    assert (names.count("map"), names.count("linear")) == (1, 3)
    assert [size.source for size in program.sizes] == ["axis 0 of input 0", "map"]


def test_a_program_names_the_steps_of_its_regions():
    steps = _native.Executable(bound_graph(GRAPHS["a branch in a loop"], 1).graph).steps
    assert steps[:2] == ["map", "if"]
    assert "linear" in steps
