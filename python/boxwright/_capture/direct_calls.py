"""Redirects the calls of a builtin in a function's bytecode, and leaves every other use of its name alone.

A global named `int` would also change `dtype=int` and `type(x) is int`. Here the load of the callee becomes the load of
a constant, in the same number of bytes. So jumps, line numbers and exception tables stay right, and the new code needs
nothing else to be in place: a closure or another thread may go on running it for as long as it likes.
"""

from __future__ import annotations

import contextlib
import dis
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

Replacements = Mapping[str, Callable[..., Any]]

_KNOWN_BYTECODE = sys.implementation.name == "cpython" and sys.version_info < (3, 15)
# From 3.11 on, a callee has a null beside it on the stack, which LOAD_GLOBAL pushes if its lowest bit is set.
_CALLEE_SLOTS = 1 if sys.version_info < (3, 11) else 2
_CALL = next(
    name for name in ("CALL_FUNCTION", "PRECALL", "CALL") if name in dis.opmap
)  # The one that takes the arguments.
_LOADS_FROM_THE_STACK = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "LOAD_SPECIAL", "LOAD_FROM_DICT_OR_")
_ONLY_POPS = ("POP_JUMP", "JUMP_IF", "POP_TOP")


@contextlib.contextmanager
def redirected(functions: Iterable[FunctionType], replacements: Replacements) -> Iterator[None]:
    """Within this, `name(a, ...)` in `functions` calls `replacements[name]`, unless `name` is a global of theirs."""
    with contextlib.ExitStack() as undo:
        for function in functions if _KNOWN_BYTECODE else ():
            builtins = {name: callee for name, callee in replacements.items() if name not in function.__globals__}
            code = _rewritten(function.__code__, builtins)
            if code is not function.__code__:
                undo.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = code
        yield


def _rewritten(code: CodeType, replacements: Replacements) -> CodeType:
    constants: list[Any] = [_rewritten(c, replacements) if isinstance(c, CodeType) else c for c in code.co_consts]
    data = bytearray(code.co_code)
    instructions = [] if replacements.keys().isdisjoint(code.co_names) else list(dis.get_instructions(code))
    for place, load in enumerate(instructions):
        if load.opname == "LOAD_GLOBAL" and load.argval in replacements and _is_callee(instructions, place):
            start = load.offset - (2 if instructions[place - 1].opname == "EXTENDED_ARG" else 0)
            room = instructions[place + 1].offset - start
            new = _load_of_constant(len(constants))
            if len(new) <= room:
                data[start : start + room] = new + bytes((dis.opmap["NOP"], 0)) * ((room - len(new)) // 2)
                constants.append(replacements[load.argval])
    if data == code.co_code and all(new is old for new, old in zip(constants, code.co_consts, strict=True)):
        return code
    return code.replace(co_code=bytes(data), co_consts=tuple(constants))


def _load_of_constant(index: int) -> bytes:
    *high, low = index.to_bytes(max(1, (index.bit_length() + 7) // 8), "big")
    load = b"".join(bytes((dis.EXTENDED_ARG, byte)) for byte in high) + bytes((dis.opmap["LOAD_CONST"], low))
    null = bytes((dis.opmap["PUSH_NULL"], 0)) if _CALLEE_SLOTS == 2 else b""
    return null + load if sys.version_info < (3, 13) else load + null


def _is_callee(instructions: list[dis.Instruction], place: int) -> bool:
    """Whether the first thing to touch the global that is loaded at `place` is a call of it, by position only.

    Every path to an instruction leaves the stack equally deep, so it is enough to follow one.
    """
    if _effect(instructions[place], jump=False) != _CALLEE_SLOTS:
        return False
    above = 0  # How many values lie on top of the global.
    resume_at = 0
    previous = ""
    for instruction in instructions[place + 1 :]:
        name = instruction.opname
        if instruction.offset < resume_at or name in ("EXTENDED_ARG", "NOP", "NOT_TAKEN"):
            continue
        if name == _CALL and instruction.arg == above:
            return above > 0 and previous != "KW_NAMES"
        previous = name
        if not above and not _only_pushes(name):
            return False
        jump = name in ("JUMP_FORWARD", "FOR_ITER")
        resume_at = instruction.argval if jump else 0
        above += _effect(instruction, jump)
        if above < 0 or (above == 0 and not name.startswith(_ONLY_POPS)):
            return False
    return False


def _only_pushes(name: str) -> bool:
    return name == "PUSH_NULL" or (name.startswith("LOAD_") and not name.startswith(_LOADS_FROM_THE_STACK))


def _effect(instruction: dis.Instruction, jump: bool) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)
