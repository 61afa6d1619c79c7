"""Graphs with `if` and `map`, for each back end to run. Each takes rows of 4, and the weight and bias of a layer."""

import torch

from boxwright import _native
from boxwright._tools.graphs.bound_graph import BoundGraph
from boxwright._tools.graphs.running import run_whole
from boxwright._tools.reference.evaluation import results_of
from support import assert_same

ROWS = 'size s0\n%x = input() {dtype="float32", index=0, shape=[s0, 4]}\n'
ARGUMENT = '%a = argument() {dtype="float32", index=0, shape=[s0, 4]}'
LAYER = """
%w = parameter() {dtype="float32", index=0, shape=[4, 4]}
%b = parameter() {dtype="float32", index=1, shape=[4]}
"""

GRAPHS = {
    "padding between layers": f"""{LAYER}
        %h = linear(%x, %w, %b)
        region ^even {{
          {ARGUMENT}
          return %a
        }}
        region ^odd {{
          {ARGUMENT}
          %last = slice(%a) {{axis=0, start=s0 - 1, step=1, size=1}}
          %padded = concat(%a, %last) {{axis=0}}
          return %padded
        }}
        %p = if(%h) {{condition=equal(2*floor_div(s0, 2), s0), defines=[], then=^even, otherwise=^odd}}
        %y = linear(%p, %w, %b)
        return %y""",
    "counts before, within and after a branch": f"""
        %sums = reduce_sum(%x) {{axes=[1]}}
        %negated = neg(%sums)
        %is_positive = lt(%negated, %sums)
        size s1 <= s0
        %positive = nonzero(%is_positive) {{defines=s1}}
        region ^few {{
          {ARGUMENT}{LAYER}
          %h = linear(%a, %w, %b)
          return %h, %a
        }}
        region ^many {{
          {ARGUMENT}
          %flat = reshape(%a) {{shape=[4*s0]}}
          %first = slice(%flat) {{axis=0, start=0, step=4, size=s0}}
          %second = slice(%flat) {{axis=0, start=1, step=4, size=s0}}
          %rises = lt(%first, %second)
          size s2 <= s0
          %rising = nonzero(%rises) {{defines=s2}}
          %rows = gather(%a, %rising)
          %waves = sin(%rows)
          return %rows, %waves
        }}
        size s3
        %u, %v = if(%x) {{condition=less_equal(s1, 1), defines=[s3], then=^few, otherwise=^many}}
        %y = mul(%u, %v)
        %are_above = lt(%u, %v)
        size s4 <= 4*s3
        %above = nonzero(%are_above) {{defines=s4}}
        return %y, %u, %above, %positive""",
    "a loop that carries, patches and collects": f"""
        region ^body {{
          size s1 <= s0 - 1
          iteration() {{defines=s1}}
          {ARGUMENT}{LAYER}
          %state = argument() {{dtype="float32", index=1, shape=[s0, 4]}}
          %row = slice(%state) {{axis=0, start=s1, step=1, size=1}}
          %mapped = linear(%row, %w, %b)
          %half = slice(%mapped) {{axis=1, start=0, step=1, size=2}}
          %patched = overwrite(%a, %half) {{starts=[s1, 1], steps=[1, 2]}}
          %next = sin(%state)
          %is_larger = lt(%row, %mapped)
          size s2 <= 4
          %places = nonzero(%is_larger) {{defines=s2}}
          %flat = reshape(%mapped) {{shape=[4]}}
          %larger = gather(%flat, %places)
          return %patched, %next, %mapped, %larger
        }}
        size s3
        %filled, %last, %rows, %picked = map(%x, %x) {{body=^body, carried=2, count=s0, defines=[s3]}}
        return %filled, %last, %rows, %picked""",
    "a branch in a loop": f"""
        region ^body {{
          size s1 <= s0 - 1
          iteration() {{defines=s1}}
          {ARGUMENT}
          region ^first {{
            {ARGUMENT}
            return %a
          }}
          region ^later {{
            {ARGUMENT}{LAYER}
            %earlier = slice(%a) {{axis=0, start=0, step=1, size=floor_div(s0, s1)}}
            %h = linear(%earlier, %w, %b)
            return %h
          }}
          %piece = if(%a) {{condition=equal(s1, 0), defines=[], then=^first, otherwise=^later}}
          return %piece
        }}
        size s2
        %y = map(%x) {{body=^body, carried=0, count=s0, defines=[s2]}}
        return %y""",
}


def bound_graph(text, rows, wanted=(), host=None):
    generator = torch.Generator().manual_seed(rows)
    x, weight, bias = (torch.randn(shape, generator=generator) for shape in ((rows, 4), (4, 4), (4,)))
    return BoundGraph(_native.parse_graph(ROWS + text), [x], [weight, bias], wanted, gpu=host and host.device)


def assert_as_the_reference(text, rows, wanted=(), host=None):
    bound = bound_graph(text, rows, wanted, host)
    expected, ran = results_of(bound), run_whole(bound, 1, host)
    assert_same(ran.forward.results, expected.outputs, 1e-5)
    assert set(ran.gradients) == set(wanted)
    for source, gradient in ran.gradients.items():
        assert_same(gradient, expected.gradients.get(source, torch.zeros_like(gradient)), 1e-5)
