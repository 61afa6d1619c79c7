"""This version of Python's bytecode is understood."""

import argparse
import configparser
import contextlib
import dis
import inspect
import sys
import types

import pytest
import torch

import boxwright
from boxwright._guards import bytecode, instructions
from support import check

# Only asynchronous code and `from module import *` have these.
UNKNOWN = {"GET_AITER", "GET_ANEXT", "GET_AWAITABLE", "BEFORE_ASYNC_WITH", "SETUP_ASYNC_WITH", "IMPORT_STAR"}
# No function's code has these.
NEVER_RUN = ("INSTRUMENTED", "RESERVED", "INTERPRETER_EXIT", "ENTER_EXECUTOR", "PRINT_EXPR")


def codes_in(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


def test_every_instruction_has_a_meaning():
    code = (lambda: dis).__code__
    names = [name for name, number in dis.opmap.items() if number < 256 and not name.startswith(NEVER_RUN)]
    hooks = {name: instructions._hook_for(code, name, 0, ()) for name in names}
    unknown = {name for name, hook in hooks.items() if hook and hook.handler is instructions.Observer.unknown}
    assert unknown == UNKNOWN & set(names)


@pytest.mark.parametrize("module", [argparse, configparser, contextlib, inspect])
def test_decoding_agrees_with_dis(module):
    for code in codes_in(compile(inspect.getsource(module), "", "exec")):
        ours = bytecode.instructions_of(code)
        theirs = [each for each in dis.get_instructions(code) if each.opname not in ("EXTENDED_ARG", "NOP")]
        pairs = zip([each for each in ours if each.name != "NOP"], theirs, strict=True)
        assert all(a.name == b.opname and (b.arg is None or a.arg == b.arg) for a, b in pairs)
        if bytecode.IS_MONITORED:
            depths = bytecode.stack_depths(code, ours)
            assert all(0 <= depth <= code.co_stacksize for depth in depths.values())
            assert all(hook.operands <= depths.get(offset, 99) for offset, hook in instructions.hooks_of(code).items())


def test_a_function_with_many_names_and_constants():
    unused = ", ".join(f"name{i}.attribute{i} + {i}.5" for i in range(300))
    names = {"settings": types.SimpleNamespace(gain=2)}
    function = eval(f"lambda x: [{unused}] if x is None else x * settings.gain * int(x.shape[0])", names)
    fast = check(function, (torch.ones(2),), (torch.ones(3),))
    names["settings"].gain = 3
    assert fast(torch.ones(1)).item() == 3


@pytest.mark.parametrize(
    "expression",
    [
        "int(*[n])",
        "(int, float)[0](n)",
        "(kind := int)(n)",
        "sum(map(int, [n]))",
        "functools.reduce(max, [n, 2])",
        "sum(map(len, [x]))",
        "n * (type(n) is int) * int('7', base=8)",
        "torch.ones(1, dtype=int).sum() * n",
    ],
)
def test_a_builtin_keeps_a_size_symbolic_however_it_is_called(expression):
    names = {"torch": torch, "functools": __import__("functools")}
    function = eval(f"lambda x: (lambda n: x * ({expression}))(x.shape[0])", names)
    check(function, (torch.ones(3),), (torch.ones(5),))


def test_a_tracer_that_was_there_is_put_back():
    def tracer(_frame, _event, _argument):
        return None

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        boxwright.compile(lambda x: x + 1, strict=True)(torch.ones(1))
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
