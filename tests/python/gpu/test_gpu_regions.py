"""Branches and loops on a GPU. Each region is a program with a mailbox of its own."""

import pytest
import torch

import boxwright
from boxwright._engine.cuda.host import host_for
from boxwright._tools.graphs.running import run_whole
from region_graphs import ARGUMENT, GRAPHS, assert_as_the_reference, bound_graph


@pytest.fixture
def host():
    return host_for(torch.device("cuda", 0))


@pytest.mark.parametrize("name", GRAPHS)
def test_results(name, host):
    for rows in (0, 1, 7):
        assert_as_the_reference(GRAPHS[name], rows, host=host)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "a branch in a loop" else pytest.mark.full) for name in GRAPHS]
)
def test_gradients(name, host):
    for rows in (0, 1, 7):
        assert_as_the_reference(GRAPHS[name], rows, (0, 1, 2), host)


def test_of_faults_before_and_within_a_region_the_first_is_raised(host):
    text = f"""
        %three = iota() {{size=3}}
        %first = gather(%x, %three) @ "before"
        region ^body {{
          {ARGUMENT}
          %five = iota() {{size=5}}
          %more = gather(%a, %five) @ "within"
          %first = argument() {{dtype="float32", index=1, shape=[3, 4]}}
          return %more, %first
        }}
        %y, %z = map(%x, %first) {{body=^body, carried=0, count=2, defines=[]}}
        return %y, %z"""
    for rows, origin in ((2, "before"), (4, "within")):
        with pytest.raises(boxwright.InputError, match=f"(?s)out of range.*{origin}"):
            run_whole(bound_graph(text, rows, host=host), 1, host)
    assert_as_the_reference(text, 5, host=host)
