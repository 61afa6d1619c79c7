import sys

import pytest

from boxwright._capture.direct_calls import redirected

MANY_NAMES = "[" + ", ".join(f"name{i}" for i in range(300)) + "] if not x else "
MANY_CONSTANTS = "[" + ", ".join(f"x + {i}.5" for i in range(300)) + "] if not x else "


def result_of(expression, **names):
    function = eval(f"lambda x, f=lambda *a, **k: (a, k): {expression}", names)
    before = function(2.5)
    with redirected([function], {"int": lambda *args: "redirected"}):
        during = function(2.5)
    assert function(2.5) == before
    return before, during


@pytest.mark.parametrize(
    "expression",
    [
        "int(x)",
        "int(-x * 2 + x.real)",
        "int(abs(x))",
        "int(x if x else 0)",
        "int(x or 0)",
        "int(0 < x < 3)",
        "int(round(x, ndigits=1))",
        "int(sum([y for y in (x, x) if y]))",
        "int(sum(y for y in (x, x)))",
        "int('7', 8)",
        "f(int, int(x))[0][1]",
        "[int(y) for y in (x,)][0]",
        "(lambda: int(x))()",
        pytest.param(MANY_NAMES + "int(x)", id="many names"),
    ],
)
def test_a_call_is_redirected(expression):
    assert result_of(expression)[1] == "redirected"


@pytest.mark.parametrize(
    "expression",
    [
        "int",
        "f(int)",
        "f(int, x)",
        "f(int, abs(x))",
        "f(x, dtype=int)",
        "[int].count(int)",
        "type(1) is int",
        "(int, float)[0](x)",
        "(int, max(x, x))[0](x)",
        "{int: abs}[int](x)",
        "(int == x == x, int)",
        "int.from_bytes(*(b'a', 'big'))",
        "int.__call__(x)",
        "int('7', base=8)",
        "((kind := int)(x), kind)",
        "(int or abs)(x)",
        "int(*[x])",
    ],
)
def test_any_other_use_is_left_alone(expression):
    before, during = result_of(expression)
    assert during == before


def test_a_global_of_that_name_is_left_alone():
    assert result_of("int(x)", int=str) == ("2.5", "2.5")


def test_code_with_many_constants_still_runs():
    # Python 3.10 has no room for the longer load.
    assert result_of(MANY_CONSTANTS + "int(x)")[1] == ("redirected" if sys.version_info >= (3, 11) else 2)
